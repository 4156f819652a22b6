"""The delta rule with a softmax choice."""

import math
from collections.abc import Mapping
from numbers import Real

from ...errors import ModelError
from ...kernel.context import MISSED
from ...kernel.trial_matrix import TrialMatrix
from ...tasks.bandit import Bandit, compute_chance_reward
from ...tasks.base import Task
from ...tasks.built_in_contexts import BanditContext
from ...tasks.context import ParameterValues
from ..base import Model
from ..common import ALPHA, BETA, STICKINESS


class DeltaRule(Model):
    """A learner that moves the chosen option's value toward its reward.

    ::

        P(a) = softmax of beta Q(a) + stickiness [a was chosen last]
        Q(a) <- Q(a) + alpha (r - Q(a))

    Parameters
    ----------
    initial_value : float, optional
        The initial Q of every option, in the unit of the rewards. By default, the mean of the
        options' mean rewards, so that adding a constant to all rewards changes nothing.
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Raises
    ------
    ModelError
        If `initial_value` is not a finite number.

    Examples
    --------
    >>> model = bm.models.DeltaRule(initial_value=0)
    """

    initial_value: float | None = None

    tasks = (Bandit,)
    citation = "After Rescorla & Wagner (1972). A theory of Pavlovian conditioning."
    parameters = (ALPHA, BETA, STICKINESS)

    def __post_init__(self) -> None:
        super().__post_init__()
        value = self.initial_value
        if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
            raise ModelError(f"initial_value= must be a finite number or None, not {value!r}.")

    def constants(self, rows: TrialMatrix) -> Mapping[str, float]:
        value = compute_chance_reward(rows) if self.initial_value is None else self.initial_value
        return {"initial_value": value}

    def remarks(self, task: Task) -> list[str]:
        if self.initial_value is None:
            return ["Values start at the mean of the options' mean rewards."]
        return [f"Values start at {self.initial_value:g}."]

    @staticmethod
    def run(p: ParameterValues, task: BanditContext) -> None:
        option_count = task.n_options()
        q = task.table(option_count, p.initial_value)
        logits = task.table(option_count, 0.0)
        previous_choice = MISSED
        for _ in task:
            for a in range(option_count):
                logits[a] = p.beta * q[a] + p.stickiness * (a == previous_choice)
            a = task.choice(logits)
            if a == MISSED:
                continue
            previous_choice = a
            task.record("value", q[a])
            if not math.isnan(task.reward()):
                prediction_error = task.reward() - q[a]
                task.record("prediction_error", prediction_error)
                q[a] += p.alpha * prediction_error
