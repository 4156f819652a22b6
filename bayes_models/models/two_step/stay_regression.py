"""The logistic regression of staying on the previous reward and transition."""

from ...kernel.context import MISSED
from ...tasks.base import Task
from ...tasks.built_in_contexts import TwoStepContext
from ...tasks.context import ParameterValues
from ...tasks.two_step.task import TwoStep
from ..base import Model
from ..parameters import Parameter, Prior
from .hybrid import TwoStepHybrid

EFFECT_PRIOR = Prior(0, 1, 1)


class StayRegression(Model):
    """The model-agnostic analysis of the two-step task: a logistic regression of staying.

    ::

        logit P(stay) = stay + reward R + transition T + reward_x_transition R T

    R is 1 after a reward and T is 1 after a common transition; otherwise each is -1. R, T and
    "stay" refer to the last complete trial. ``bm.fit(..., effects="age")`` crosses every term
    with age.

    Parameters
    ----------
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Examples
    --------
    >>> model = bm.models.StayRegression()
    """

    tasks = (TwoStep,)
    citation = TwoStepHybrid.citation
    parameters = (
        Parameter("stay", meaning="tendency to stay", unit="logits"),
        Parameter(
            "reward", "identity", "effect of reward (model-free)", EFFECT_PRIOR, unit="logits"
        ),
        Parameter(
            "transition", "identity", "effect of a common transition", EFFECT_PRIOR, unit="logits"
        ),
        Parameter(
            "reward_x_transition",
            "identity",
            "their interaction (model-based)",
            EFFECT_PRIOR,
            symbol="reward × transition",
            unit="logits",
            headline=True,
        ),
    )

    def remarks(self, task: Task) -> list[str]:
        return ["Second-stage choices are scored and simulated at chance."]

    @staticmethod
    def run(p: ParameterValues, task: TwoStepContext) -> None:
        previous_sign = 0  # This is +1 for option 1 and -1 for option 0.
        r = 0
        t = 0
        for _ in task:
            stay_logit = p.stay + p.reward * r + (p.transition + p.reward_x_transition * r) * t
            c1 = task.choice1(stay_logit * previous_sign)
            s = MISSED if c1 == MISSED else task.state(c1)
            c2 = MISSED if s == MISSED else task.choice2(0.0)
            if c2 != MISSED:
                previous_sign = 2 * c1 - 1
                r = 2 * task.reward(s, c2) - 1
                t = 1 - 2 * abs(s - c1)
