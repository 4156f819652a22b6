"""Discounting models of the choice alone. They differ only in their curve."""

import math
from collections.abc import Callable

from ...tasks.built_in_contexts import IntertemporalContext
from ...tasks.context import ParameterValues
from ...tasks.intertemporal import Intertemporal
from ...utils.types import Scalar
from ..base import Model, ModelFunction
from ..parameters import Parameter, Prior

HUNTER_CITATION = (
    "Hunter, Bornstein & Hartley (2018). A common deliberative process underlies model-based "
    "planning and patient intertemporal choice."
)


def make_model_function(compute_discount: Callable[[Scalar], Scalar]) -> ModelFunction:
    """Return the model function, given the discount factor as a function of k times the delay."""

    def run(p: ParameterValues, task: IntertemporalContext) -> None:
        for _ in task:
            sooner_value = task.read("amount_sooner") * compute_discount(
                p.k * task.read("delay_sooner")
            )
            later_value = task.read("amount_later") * compute_discount(
                p.k * task.read("delay_later")
            )
            task.record("value_sooner", sooner_value)
            task.record("value_later", later_value)
            task.choice(p.beta * (later_value - sooner_value))

    return run


class Discounting(Model):
    """The base class of models with a discount rate k and an inverse temperature beta."""

    tasks = (Intertemporal,)
    citation = HUNTER_CITATION
    parameters = (
        Parameter("k", "log", "discount rate", Prior(-4, 2, 2), unit="1 / day", headline=True),
        Parameter(
            "beta",
            "log",
            "inverse temperature",
            Prior(0, 2, 1),
            symbol="β",
            unit="1 / amount",
            per="amount_scale",
        ),
    )


class Hyperbolic(Discounting):
    """Hyperbolic discounting of an amount A at a delay of D days.

    ::

        SV = A / (1 + k D)
        P(later) = logistic(beta (SV_later - SV_sooner))

    Parameters
    ----------
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Examples
    --------
    >>> model = bm.models.Hyperbolic()
    """

    run = staticmethod(make_model_function(lambda scaled_delay: 1 / (1 + scaled_delay)))


class Exponential(Discounting):
    """Exponential discounting of an amount A at a delay of D days.

    ::

        SV = A exp(-k D)
        P(later) = logistic(beta (SV_later - SV_sooner))

    Parameters
    ----------
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Examples
    --------
    >>> model = bm.models.Exponential()
    """

    run = staticmethod(make_model_function(lambda scaled_delay: math.exp(-scaled_delay)))
