"""The two-step learner of Gillan et al. (2016), in which unchosen values decay."""

from ...kernel.context import MISSED
from ...tasks.built_in_contexts import TwoStepContext
from ...tasks.context import ParameterValues
from ...tasks.two_step.task import TwoStep
from ..base import Model
from ..common import ALPHA
from ..parameters import Parameter
from .base import BETA2, BETA_MB, WEIGHT_PRIOR


class TwoStepDecay(Model):
    """A learner with separate TD(0) and TD(1) values, in which unchosen values decay.

    Rewards are added without scaling by the learning rate::

        M(c)  = max_b Q2(common state of c, b)
        P(c1) = softmax of beta_mb M + beta_mf0 F0 + beta_mf1 F1
        P(c2) = softmax of beta2 Q2(s, .)
        F0(c1)    <- (1 - alpha) F0(c1) + Q2(s, c2)        Q2 before its own update
        F1(c1)    <- (1 - alpha) F1(c1) + r
        Q2(s, c2) <- (1 - alpha) Q2(s, c2) + r

    Every other element of F0, F1 and Q2 is multiplied by gamma.

    Parameters
    ----------
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Examples
    --------
    >>> model = bm.models.TwoStepDecay()
    """

    tasks = (TwoStep,)
    citation = (
        "Hunter, Bornstein & Hartley (2018). A common deliberative process underlies model-based "
        "planning and patient intertemporal choice. Equations from Gillan et al. (2016)."
    )
    parameters = (
        ALPHA,
        Parameter("gamma", "logit", "share of an unchosen value that is kept", symbol="γ"),
        BETA_MB,
        Parameter("beta_mf0", "identity", "TD(0) weight", WEIGHT_PRIOR, symbol="β MF0"),
        Parameter("beta_mf1", "identity", "TD(1) weight", WEIGHT_PRIOR, symbol="β MF1"),
        BETA2,
    )

    @staticmethod
    def run(p: ParameterValues, task: TwoStepContext) -> None:
        f0 = task.narrow_table(2, 0.0)
        f1 = task.narrow_table(2, 0.0)
        q2 = task.narrow_table((2, 2), 0.0)
        for _ in task:
            # Each of these is option 1's value minus option 0's.
            model_based = max(q2[1, 0], q2[1, 1]) - max(q2[0, 0], q2[0, 1])
            td0 = f0[1] - f0[0]
            td1 = f1[1] - f1[0]
            c1 = task.choice1(p.beta_mb * model_based + p.beta_mf0 * td0 + p.beta_mf1 * td1)
            if c1 == MISSED:
                continue
            task.record("model_based_advantage", (2 * c1 - 1) * model_based)
            task.record("td0_advantage", (2 * c1 - 1) * td0)
            task.record("td1_advantage", (2 * c1 - 1) * td1)

            s = task.state(c1)
            if s == MISSED:
                continue
            c2 = task.choice2(p.beta2 * (q2[s, 1] - q2[s, 0]))
            if c2 == MISSED:
                continue

            r = task.reward(s, c2)
            task.record("second_stage_value", q2[s, c2])
            task.record("prediction_error", r - p.alpha * q2[s, c2])
            f0[c1] = (1 - p.alpha) * f0[c1] + q2[s, c2]
            f1[c1] = (1 - p.alpha) * f1[c1] + r
            q2[s, c2] = (1 - p.alpha) * q2[s, c2] + r
            f0[1 - c1] *= p.gamma
            f1[1 - c1] *= p.gamma
            q2[s, 1 - c2] *= p.gamma
            q2[1 - s, 0] *= p.gamma
            q2[1 - s, 1] *= p.gamma
