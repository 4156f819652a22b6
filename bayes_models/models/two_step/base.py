"""The learner of Daw et al. (2011), which `TwoStepHybrid` and `TwoStepWeights` share."""

from collections.abc import Callable

from ...kernel.context import MISSED
from ...tasks.built_in_contexts import TwoStepContext
from ...tasks.context import ParameterValues
from ...tasks.two_step.task import TwoStep
from ...utils.types import Scalar
from ..base import Model, ModelFunction
from ..common import ALPHA
from ..parameters import Parameter, Prior

type PairGetter = Callable[[ParameterValues], tuple[Scalar, Scalar]]

WEIGHT_PRIOR = Prior(0, 3, 2)

ALPHA1 = Parameter("alpha1", "logit", "first-stage learning rate", symbol="α₁")
ALPHA2 = Parameter("alpha2", "logit", "second-stage learning rate", symbol="α₂")
LAM = Parameter("lam", "logit", "eligibility trace", symbol="λ")
BETA2 = Parameter("beta2", "log", "second-stage inverse temperature", symbol="β₂")
BETA_MB = Parameter(
    "beta_mb", "identity", "model-based weight", WEIGHT_PRIOR, symbol="β MB", headline=True
)
BETA_MF = Parameter("beta_mf", "identity", "model-free weight", WEIGHT_PRIOR, symbol="β MF")


def make_model_function(get_rates: PairGetter, get_weights: PairGetter) -> ModelFunction:
    """Return the model function.

    `get_rates` maps `p` to (alpha1, alpha2), and `get_weights` maps it to (beta_mb, beta_mf).
    """

    def run(p: ParameterValues, task: TwoStepContext) -> None:
        q1 = task.narrow_table(2, 0.0)
        q2 = task.narrow_table((2, 2), 0.0)
        max_q2 = task.narrow_table(2, 0.0)  # This caches the larger Q2 of each state.
        transition_contrast = 2 * task.read("common_probability") - 1
        previous_sign = 0  # This is +1 for option 1 and -1 for option 0.
        for _ in task:
            alpha1, alpha2 = get_rates(p)
            beta_mb, beta_mf = get_weights(p)
            # Each of these is option 1's value minus option 0's.
            model_based = transition_contrast * (max_q2[1] - max_q2[0])
            model_free = q1[1] - q1[0]
            logit = beta_mb * model_based + beta_mf * model_free + p.stickiness * previous_sign
            c1 = task.choice1(logit)
            if c1 == MISSED:
                continue
            previous_sign = 2 * c1 - 1
            task.record("model_based_advantage", previous_sign * model_based)
            task.record("model_free_advantage", previous_sign * model_free)

            s = task.state(c1)
            if s == MISSED:
                continue
            c2 = task.choice2(p.beta2 * (q2[s, 1] - q2[s, 0]))
            if c2 == MISSED:
                continue

            d1 = q2[s, c2] - q1[c1]
            d2 = task.reward(s, c2) - q2[s, c2]
            task.record("second_stage_value", q2[s, c2])
            task.record("first_stage_prediction_error", d1)
            task.record("prediction_error", d2)
            q1[c1] += alpha1 * (d1 + p.lam * d2)
            q2[s, c2] += alpha2 * d2
            max_q2[s] = max(q2[s, 0], q2[s, 1])

    return run


class TwoStepLearner(Model):
    """The base class of the Daw learners. With `two_rates`, alpha1 and alpha2 replace alpha."""

    two_rates: bool = False

    tasks = (TwoStep,)

    @property
    def rate_parameters(self) -> tuple[Parameter, ...]:
        """The learning rate, or one learning rate per stage."""
        return (ALPHA1, ALPHA2) if self.two_rates else (ALPHA,)

    @property
    def _rate_getter(self) -> PairGetter:
        return (lambda p: (p.alpha1, p.alpha2)) if self.two_rates else lambda p: (p.alpha, p.alpha)
