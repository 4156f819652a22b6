"""Within-subject effects of conditions and trial-level predictors, as additional parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..models.parameter_set import ParameterSet
from ..models.parameters import LINKS, Derived, Parameter, Prior
from ..tasks.context import ParameterValues
from ..utils.types import FloatArray


@dataclass(frozen=True)
class Slope:
    """An effect on the unconstrained `parameter`, which is the value at the mean `predictor`."""

    parameter: str
    predictor: str
    size: float = 1.0  # the change in the predictor to whose effect the prior applies
    factor: str = ""  # the column, for a main effect of conditions
    levels: Sequence[str] = ()  # all levels of `factor`

    @property
    def name(self) -> str:
        return f"{self.parameter}[{self.predictor}]"

    def to_parameter(self, target: Parameter) -> Parameter:
        """Return the slope as a free parameter, with a prior scaled from that of `target`."""
        scale = "" if target.link == "identity" else f", on the {target.link} scale"
        prior = Prior(0, target.prior.sd / self.size, target.prior.spread / self.size)
        return Parameter(self.name, "identity", f"effect on {target.name}{scale}", prior)


def group_by_factor(slopes: Sequence[Slope]) -> dict[tuple[str, str], list[Slope]]:
    """Return those of `slopes` that are main effects of conditions, by (parameter, factor)."""
    grouped: dict[tuple[str, str], list[Slope]] = {}
    for slope in slopes:
        if slope.factor:
            grouped.setdefault((slope.parameter, slope.factor), []).append(slope)
    return grouped


def make_level_codes(level_count: int) -> FloatArray:
    """Return centred treatment codes, of shape (level_count, level_count - 1)."""
    return np.eye(level_count)[:, 1:] - 1 / level_count


@dataclass(frozen=True, eq=False)
class ShiftedParameterSet(ParameterSet):
    """The quantities of a model at given values of the trial-level predictors."""

    codes: Mapping[str, Mapping[str, float]]  # each slope's centred predictor, by parameter

    @classmethod
    def from_codes(
        cls, quantities: ParameterSet, codes: Mapping[str, Mapping[str, float]]
    ) -> ShiftedParameterSet:
        return cls(quantities.free, quantities.derived, quantities.fixed_values, codes)

    def evaluate_quantity(self, name: str, get_column: Callable[[int], Any]) -> FloatArray:
        def get_shifted_column(index: int) -> object:
            shifts = (
                code * get_column(self.names.index(x)) for x, code in self.codes[name].items()
            )
            return sum(shifts, get_column(index))

        # A derived quantity calls this method again for each parameter that it reads.
        return super().evaluate_quantity(
            name, get_shifted_column if name in self.codes else get_column
        )


def derive_level_value(
    quantities: ShiftedParameterSet, quantity: Parameter | Derived, suffix: str
) -> Derived:
    """Return `quantity` of the shifted `quantities`, with `suffix` after its name."""

    def compute_value(p: ParameterValues) -> FloatArray:
        def get_column(index: int) -> FloatArray:
            parameter = quantities.free[index]
            return LINKS[parameter.link].to_unconstrained(getattr(p, parameter.name))

        return quantities.evaluate_quantity(quantity.name, get_column)

    derived = Derived(quantity.name + suffix, compute_value, quantity.meaning, unit=quantity.unit)
    return replace(derived, symbol=(quantity.symbol or quantity.name) + suffix)


def derive_level_values(quantities: ParameterSet, slopes: Sequence[Slope]) -> list[Derived]:
    """Return each parameter and derived quantity at each level of the factors that affect it.

    `quantities` has a free parameter for each of `slopes`.
    """
    codes_by_suffix: dict[str, dict[str, dict[str, float]]] = {}
    parameter_values = []
    for (name, factor), factor_slopes in group_by_factor(slopes).items():
        levels = factor_slopes[0].levels
        for level, level_codes in zip(levels, make_level_codes(len(levels)), strict=True):
            suffix = f"[{factor} = {level}]"
            codes = dict(zip((slope.name for slope in factor_slopes), level_codes, strict=True))
            codes_by_suffix.setdefault(suffix, {})[name] = codes
            shifted = ShiftedParameterSet.from_codes(quantities, {name: codes})
            parameter = quantities.free[quantities.names.index(name)]
            parameter_values.append(derive_level_value(shifted, parameter, suffix))
    return parameter_values + [
        derive_level_value(ShiftedParameterSet.from_codes(quantities, codes), quantity, suffix)
        for quantity in quantities.derived
        for suffix, codes in codes_by_suffix.items()
        if any(quantities.names[i] in codes for i in quantities.find_dependencies(quantity))
    ]
