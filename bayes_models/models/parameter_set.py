"""The free parameters and derived quantities of one model, or of several combined."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from ..errors import ModelError
from ..tasks.context import ParameterValues
from ..utils.messages import format_unknown_name
from ..utils.types import FloatArray
from .dependence import is_provably_constant
from .parameters import LINKS, Derived, DerivedFunction, Parameter


def to_constrained(parameters: tuple[Parameter, ...], unconstrained: FloatArray) -> FloatArray:
    """Apply the inverse links to `unconstrained`, of shape (..., parameter_count).

    An additional last column, which holds a mixture's component index, is copied unchanged.
    """
    constrained = np.array(unconstrained, dtype=float)
    for column, parameter in enumerate(parameters):
        constrained[..., column] = LINKS[parameter.link].to_constrained(unconstrained[..., column])
    return constrained


class LazyNamespace:
    """The `p` of a derived quantity, which evaluates a parameter only when it is accessed."""

    def __init__(self, get_value: Callable[[str], object]) -> None:
        self._get_value = get_value

    def __getattr__(self, name: str) -> object:
        return self._get_value(name)


def call_derived(function: DerivedFunction, get_value: Callable[[str], object]) -> FloatArray:
    """Call `function` with a `p` that looks up each attribute with `get_value`."""
    return cast(FloatArray, function(cast(ParameterValues, LazyNamespace(get_value))))


@dataclass(frozen=True, eq=False)
class ParameterSet:
    """The free parameters, derived quantities and fixed values of a model."""

    free: tuple[Parameter, ...]
    derived: tuple[Derived, ...]
    fixed_values: Mapping[str, float]  # This includes the model's constants.

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.free]

    @property
    def prior_medians(self) -> FloatArray:
        """The constrained values at the prior means, of shape (parameter_count,)."""
        return to_constrained(
            self.free, np.array([parameter.prior.mean for parameter in self.free], float)
        )

    @cached_property
    def reported_derived(self) -> list[Derived]:
        """The derived quantities that fixing parameters has not made constant."""
        return [quantity for quantity in self.derived if self.find_dependencies(quantity)]

    @property
    def reported_quantities(self) -> dict[str, Parameter | Derived]:
        """The free parameters and the reported derived quantities, by name."""
        return {quantity.name: quantity for quantity in self.free} | {
            quantity.name: quantity for quantity in self.reported_derived
        }

    def evaluate_quantity(self, name: str, get_column: Callable[[int], object]) -> FloatArray:
        """Return the constrained values of the parameter or derived quantity `name`.

        `get_column` returns the unconstrained values of the free parameter at an index. A fixed
        value is returned as a NumPy scalar.
        """
        if name in self.fixed_values:
            return cast(FloatArray, np.float64(self.fixed_values[name]))
        if name in self.names:
            column = self.names.index(name)
            return LINKS[self.free[column].link].to_constrained(get_column(column))
        for quantity in self.derived:
            if quantity.name == name:
                return call_derived(
                    quantity.function, lambda other: self.evaluate_quantity(other, get_column)
                )
        raise ModelError(
            f"A derived quantity: {format_unknown_name('parameter', name, self.names)}"
        )

    def find_dependencies(self, quantity: Parameter | Derived) -> list[int]:
        """Return the indices of the free parameters that a non-constant `quantity` reads."""
        if is_provably_constant(
            lambda symbol: self.evaluate_quantity(quantity.name, lambda column: symbol)
        ):
            return []
        read_columns: set[int] = set()

        def read_column(column: int) -> FloatArray:
            read_columns.add(column)
            return np.full(2, float(self.free[column].prior.mean))

        with np.errstate(all="ignore"):
            self.evaluate_quantity(quantity.name, read_column)
        return sorted(read_columns)

    def evaluate_derived(self, unconstrained: FloatArray) -> FloatArray:
        """Map `unconstrained`, of shape (..., parameter_count), to the reported quantities."""
        values = np.empty((*unconstrained.shape[:-1], len(self.reported_derived)))
        for index, quantity in enumerate(self.reported_derived):
            values[..., index] = self.evaluate_quantity(
                quantity.name, lambda column: unconstrained[..., column]
            )
        return values


def qualify_shared_names(names: Mapping[str, Iterable[str]]) -> dict[str, dict[str, str]]:
    """Map each model's `names` to "label.name" if another model has them, or else to themselves."""
    stems = {
        label: {name: name.partition("[")[0] for name in model_names}
        for label, model_names in names.items()
    }
    counts = Counter(stem for model_stems in stems.values() for stem in set(model_stems.values()))
    return {
        label: {
            name: f"{label}.{name}" if counts[stem] > 1 else name
            for name, stem in model_stems.items()
        }
        for label, model_stems in stems.items()
    }


def qualify_names(members: Mapping[str, ParameterSet]) -> dict[str, dict[str, str]]:
    """Map all names of each of `members` to their names in the concatenated set."""
    return qualify_shared_names(
        {
            label: [
                *member.names,
                *(quantity.name for quantity in member.derived),
                *member.fixed_values,
            ]
            for label, member in members.items()
        }
    )


def rename_quantity[Quantity: (Parameter, Derived)](
    quantity: Quantity, names: Mapping[str, str], label: str
) -> Quantity:
    """Rename `quantity` by `names`. If its name changes, append `label` to its symbol."""
    is_shared = names[quantity.name] != quantity.name
    symbol = f"{quantity.symbol} ({label})" if is_shared and quantity.symbol else quantity.symbol
    return replace(quantity, name=names[quantity.name], symbol=symbol)


def rename_inputs(function: DerivedFunction, names: Mapping[str, str]) -> DerivedFunction:
    """Wrap `function` so that it reads each parameter under its qualified name in `names`."""
    return lambda p: call_derived(function, lambda name: getattr(p, names.get(name, name)))


def concatenate_parameter_sets(members: Mapping[str, ParameterSet]) -> ParameterSet:
    """Concatenate the parameter sets in `members`, and qualify the names that they share."""
    free: list[Parameter] = []
    derived: list[Derived] = []
    fixed_values: dict[str, float] = {}
    for label, names in qualify_names(members).items():
        member = members[label]
        free += [rename_quantity(parameter, names, label) for parameter in member.free]
        for quantity in member.derived:
            function = rename_inputs(quantity.function, names)
            derived.append(replace(rename_quantity(quantity, names, label), function=function))
        fixed_values |= {names[name]: value for name, value in member.fixed_values.items()}
    return ParameterSet(tuple(free), tuple(derived), fixed_values)


def compute_column_slices(members: Iterable[ParameterSet]) -> list[slice]:
    """Return the columns of each of `members` among the concatenated free parameters."""
    offsets = np.cumsum([0, *(len(member.free) for member in members)]).tolist()
    return list(map(slice, offsets[:-1], offsets[1:], strict=True))
