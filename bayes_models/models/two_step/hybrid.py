"""The hybrid two-step model of Daw et al. (2011)."""

from ...tasks.context import ParameterValues
from ...utils.types import Scalar
from ..base import ModelFunction
from ..common import OMEGA, STICKINESS
from ..parameters import Derived, Parameter
from .base import BETA2, BETA_MB, BETA_MF, LAM, TwoStepLearner, make_model_function

BETA1 = Parameter("beta1", "log", "first-stage inverse temperature", symbol="β₁")


def compute_weights(p: ParameterValues) -> tuple[Scalar, Scalar]:
    """Return the model-based and the model-free weight."""
    return p.beta1 * p.omega, p.beta1 * (1 - p.omega)


class TwoStepHybrid(TwoStepLearner):
    """Model-based and model-free values, mixed by omega.

    ::

        M(c)  = sum_s P(s | c) max_b Q2(s, b)
        P(c1) = softmax of beta1 (omega M + (1 - omega) Q1) + stickiness [c1 was chosen last]
        P(c2) = softmax of beta2 Q2(s, .)
        d1 = Q2(s, c2) - Q1(c1);  d2 = r - Q2(s, c2)       both before any update
        Q1(c1) += alpha (d1 + lam d2);  Q2(s, c2) += alpha d2

    Parameters
    ----------
    two_rates : bool, default False
        Whether each stage has its own learning rate, alpha1 and alpha2.
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.
        ``{"omega": 0}`` gives the pure model-free learner, and ``{"omega": 1}`` the pure
        model-based one.

    Examples
    --------
    >>> model_free = bm.models.TwoStepHybrid(fixed={"omega": 0})
    """

    citation = (
        "Daw, Gershman, Seymour, Dayan & Dolan (2011). Model-based influences on humans' choices "
        "and striatal prediction errors. Neuron."
    )
    derived = (
        Derived(
            "beta_mb",
            lambda p: compute_weights(p)[0],
            "model-based weight, β₁ω",
            symbol=BETA_MB.symbol,
            headline=True,
        ),
        Derived(
            "beta_mf",
            lambda p: compute_weights(p)[1],
            "model-free weight, β₁(1 − ω)",
            symbol=BETA_MF.symbol,
        ),
    )

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (*self.rate_parameters, LAM, OMEGA, BETA1, BETA2, STICKINESS)

    @property
    def run(self) -> ModelFunction:
        return make_model_function(self._rate_getter, compute_weights)
