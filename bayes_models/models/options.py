"""The keywords `fixed`, `tied` and `lapse`, which every model takes."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from ..errors import ModelError
from ..utils.messages import format_unknown_name
from .parameters import Derived, Parameter, Prior

if TYPE_CHECKING:
    from .base import Model

LAPSE = Parameter("lapse", "logit", "share of choices made at random", Prior(-3, 1.5, 1))
LAPSE_REMARK = "On a lapse, every option is equally likely, and learning continues as usual."


@dataclass(frozen=True)
class ModelOptions:
    """The meaning of a model's `fixed`, `tied` and `lapse`."""

    fixed: Mapping[str, float]  # This includes a fixed lapse rate, and ties to fixed parameters.
    tied: Mapping[str, str]  # This maps each other tied parameter to its free source.
    has_lapses: bool

    def extend_parameters(self, parameters: Sequence[Parameter]) -> tuple[Parameter, ...]:
        """Return the model's own `parameters`, followed by the lapse rate if it has one."""
        return (*parameters, LAPSE) if self.has_lapses else tuple(parameters)

    def select_free(self, parameters: Sequence[Parameter]) -> tuple[Parameter, ...]:
        """Return the free ones of the extended `parameters`.

        A source takes the position of the first parameter that is tied to it, if that is earlier.
        A narrow table therefore still depends on the first four free parameters only.
        """
        by_name = {parameter.name: parameter for parameter in parameters}
        names = dict.fromkeys(self.tied.get(name, name) for name in by_name)
        return tuple(by_name[name] for name in names if name not in self.fixed)

    def derive_tied(self, parameters: Sequence[Parameter]) -> tuple[Derived, ...]:
        """Return a derived quantity for each of `parameters` that is tied to a free one."""
        return tuple(
            Derived(
                x.name,
                attrgetter(self.tied[x.name]),
                x.meaning,
                symbol=x.symbol,
                unit=x.unit,
                headline=x.headline,
            )
            for x in parameters
            if x.name in self.tied
        )

    def describe_options(self) -> list[str]:
        """Return the sentences on ties and lapses that accompany the results."""
        sentences = [f"Each person's {x} equals their {source}." for x, source in self.tied.items()]
        return [*sentences, LAPSE_REMARK] if self.has_lapses else sentences


def is_redefined(model: Model, keyword: str) -> bool:
    """Return whether a subclass of `Model` declares its own setting with the name `keyword`."""
    return sum(keyword in inspect.get_annotations(base) for base in type(model).__mro__) > 1


def get_ties(model: Model) -> Mapping[str, str]:
    """Return the keyword `tied` of `model`, after validating its type."""
    tied = {} if is_redefined(model, "tied") else model.tied
    if not isinstance(tied, Mapping) or not all(isinstance(x, str) for x in tied.values()):
        raise ModelError(
            'tied= maps a parameter to the one that it equals, as in {"beta2": "beta1"}; '
            f"got {tied!r:.60}."
        )
    return tied


def resolve_options(model: Model) -> ModelOptions:
    """Return the options of `model`, or raise a ModelError if one has an invalid type."""
    lapse = False if is_redefined(model, "lapse") else model.lapse
    fixed = dict(model.fixed)
    is_flag = isinstance(lapse, bool | np.bool_)
    if not is_flag:
        if not (isinstance(lapse, Real) and 0 <= lapse < 1):
            raise ModelError(
                "lapse= must be True to estimate the rate, or a number of at least 0 and below 1 "
                f"to fix it; got {lapse!r:.60}."
            )
        if fixed.setdefault(LAPSE.name, lapse) != lapse:
            raise ModelError(f"lapse={lapse} contradicts fixed={model.fixed}. Give one of them.")
    ties = get_ties(model)
    return ModelOptions(
        fixed={name: fixed[source] for name, source in ties.items() if source in fixed} | fixed,
        tied={name: source for name, source in ties.items() if source not in fixed},
        has_lapses=not is_flag or bool(lapse),
    )


def validate_ties(model: Model, parameters: Mapping[str, Parameter]) -> None:
    """Raise a ModelError unless each tie of `model` joins two of `parameters` with one link."""
    ties = get_ties(model)
    for name, source in ties.items():
        for tied_name in (name, source):
            if tied_name not in parameters:
                raise ModelError(
                    f"tied=: {format_unknown_name('parameter', tied_name, parameters)}"
                )
        if source in ties:
            raise ModelError(
                f"tied=: {name} is tied to {source}, which is itself tied. Tie each parameter "
                "directly to one that is not tied."
            )
        if name in model.fixed:
            raise ModelError(f"{name} is in both fixed= and tied=. Remove it from one of them.")
        if parameters[name].link != parameters[source].link:
            raise ModelError(
                f"tied=: {name} has the {parameters[name].link} link and {source} the "
                f"{parameters[source].link} link, so their ranges differ."
            )


def add_lapses(model: Model, lapse: bool | float = True) -> Model:
    """Return a copy of `model` with the keyword `lapse`, unless it has lapses already."""
    if is_redefined(model, "lapse"):
        raise ModelError(f"{type(model).__name__} has its own setting `lapse`.")
    return model if resolve_options(model).has_lapses else replace(model, lapse=lapse)
