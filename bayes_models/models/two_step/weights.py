"""The two-step learner with separate model-based and model-free weights."""

from ..base import ModelFunction
from ..common import STICKINESS
from ..parameters import Parameter
from .base import BETA2, BETA_MB, BETA_MF, LAM, TwoStepLearner, make_model_function


class TwoStepWeights(TwoStepLearner):
    """The learner of `TwoStepHybrid`, with free model-based and model-free weights.

    ::

        P(c1) = softmax of beta_mb M + beta_mf Q1 + stickiness [c1 was chosen last]

    The weights may be negative, so that a positive weight is a finding and not an assumption.

    Parameters
    ----------
    two_rates : bool, default False
        Whether each stage has its own learning rate, alpha1 and alpha2.
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Examples
    --------
    >>> model = bm.models.TwoStepWeights(two_rates=True)
    """

    citation = (
        "Nussenbaum, Scheuplein, Phaneuf, Evans & Hartley (2020). Moving developmental research "
        "online. Collabra: Psychology, 6(1), 17213. After Decker et al. (2016)."
    )

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (*self.rate_parameters, LAM, BETA_MB, BETA_MF, BETA2, STICKINESS)

    @property
    def run(self) -> ModelFunction:
        return make_model_function(self._rate_getter, lambda p: (p.beta_mb, p.beta_mf))
