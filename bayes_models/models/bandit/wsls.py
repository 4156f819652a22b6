"""The win-stay-lose-shift model."""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np

from ...kernel.context import MISSED
from ...kernel.trial_matrix import TrialMatrix
from ...tasks.bandit import WIN_RATE, Bandit
from ...tasks.base import Task
from ...tasks.built_in_contexts import BanditContext
from ...tasks.context import ParameterValues
from ...tasks.dynamic.task import Dynamic
from ...tasks.multi_option import MultiOptionTask
from ...utils.types import BoolArray, Scalar
from ..base import Model
from ..parameters import Parameter
from .hybrid import Hybrid


class WSLS(Model):
    """Win-stay-lose-shift.

    The subject stays with probability p_stay_win after a win, and shifts with probability
    p_shift_loss after a loss. A shift is uniform over the other options. The task defines a win.
    While the last outcome is undefined, every option is equally likely, so that all models score
    the same trials.

    Parameters
    ----------
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Examples
    --------
    >>> model = bm.models.WSLS()
    """

    tasks = (Dynamic, Bandit)
    citation = Hybrid.citation
    parameters = (
        Parameter(
            "p_stay_win", "logit", "staying after a win", symbol="P(stay | win)", headline=True
        ),
        Parameter(
            "p_shift_loss",
            "logit",
            "shifting after a loss",
            symbol="P(shift | loss)",
            headline=True,
        ),
    )

    def objections(self, rows: TrialMatrix) -> Mapping[str, BoolArray]:
        if WIN_RATE not in rows.names or 0 < rows[WIN_RATE][0] < 1:
            return {}
        is_rewarded = ~np.isnan(rows["reward"])
        rewards = np.unique(rows["reward"][is_rewarded])
        # A single subject can have only one outcome by chance.
        if rows.subject_count == 1 and len(rewards) == 1:
            return {}
        outcome, absent_outcome = ("win", "loss") if rows[WIN_RATE][0] else ("loss", "win")
        example = f"win_above={rewards[0]:g}" if len(rewards) == 2 else "win_above=..."
        reason = (
            f"every reward in the study is a {outcome}, so WSLS cannot estimate what follows a "
            f"{absent_outcome}. A win is a reward above the task's win_above, which is 0 by "
            f"default. Set it to the largest reward that is a loss: bm.read(..., {example}) or "
            f"bm.tasks.Bandit({example}). If a {absent_outcome} is an empty cell, fill it in."
        )
        return {reason: is_rewarded}

    def remarks(self, task: Task) -> list[str]:
        return [f"A win is {cast(MultiOptionTask, task).win}."]

    @staticmethod
    def run(p: ParameterValues, task: BanditContext) -> None:
        option_count = task.n_options()
        logits = task.table(option_count, 0.0)
        previous_choice = MISSED
        previous_reward = math.nan
        won = math.nan
        for _ in task:
            # Computing both on every trial lets the compiler hoist the logarithms out of the loop.
            win_logit = compute_stay_logit(p.p_stay_win, option_count)
            loss_logit = compute_stay_logit(1 - p.p_shift_loss, option_count)
            stay_probability = p.p_stay_win if won == 1 else 1 - p.p_shift_loss
            stay_logit = win_logit if won == 1 else loss_logit
            if math.isnan(won):
                stay_probability = 1 / option_count
                stay_logit = 0.0
            for option in range(option_count):
                logits[option] = stay_logit * (option == previous_choice)
            choice = task.choice(logits)
            if choice != MISSED:
                task.record("stay_probability", stay_probability)
                won = task.won(task.reward(), previous_reward)
                task.record("win", won)
                previous_choice = choice
                previous_reward = task.reward()


# This offset keeps the gradient finite for a probability that is fixed at 0 or 1.
PROBABILITY_OFFSET = 1e-300


def compute_stay_logit(stay_probability: Scalar, option_count: int) -> Scalar:
    """Return the log-odds of staying against shifting to one specific other option."""
    return math.log(stay_probability + PROBABILITY_OFFSET) - math.log(
        (1 - stay_probability) / (option_count - 1) + PROBABILITY_OFFSET
    )
