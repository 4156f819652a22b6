"""The two-step task (Daw et al., 2011)."""

import warnings
from collections.abc import Mapping
from itertools import accumulate
from operator import and_

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from ...errors import DataError, DataWarning
from ...kernel.trial_matrix import TrialMatrix
from ...utils.labels import normalize_label
from ...utils.messages import format_count, format_list
from ...utils.types import BoolArray, FloatArray, Scalar
from ..base import ColumnPreset, LocationFormatter, QualityMeasure, Signatures, Task
from ..builder import DataBuilder
from ..built_in_contexts import TwoStepContext
from ..columns import Choice, Hidden, Number
from ..steps import step
from .states import derive_state_from_choice2, derive_state_from_transition

DEFAULT_COMMON_PROBABILITY = 0.7
# A subject's transition mapping is reversed only if their trials favour that by these odds.
MIN_REVERSAL_ODDS = 1000
PAYOFF = Hidden("payoff", 4)
MIN_TRANSITION_PVALUE = 1e-4

type Transitions = Mapping[int, object] | Mapping[str, object]


def find_stays(rows: TrialMatrix) -> dict[str, FloatArray]:
    """Return whether `choice1` was repeated after each kind of trial; NaN after other kinds."""
    stayed = 1 - np.abs(rows["choice1"] - rows.lag_values(rows["choice1"]))
    previous_reward = rows.lag_values(rows["reward"])
    was_rare = rows.lag_values(np.abs(rows["choice1"] - rows["state"]))
    return {
        f"{outcome}, {transition}": np.where(
            (previous_reward == reward_value) & (was_rare == rare_value), stayed, np.nan
        )
        for reward_value, outcome in [(1, "rewarded"), (0, "unrewarded")]
        for rare_value, transition in enumerate(["common", "rare"])
    }


class TwoStep(Task):
    """The two-step task: a first choice leads to a state, where a second choice pays 0 or 1.

    The two states are encoded so that state 0 is the common one after choice 0. If one part of a
    trial is missing, all later parts of that trial are treated as missing.

    Parameters
    ----------
    transitions : mapping, optional
        The common state of each first choice, such as ``{1: 2, 2: 3}``. By default it is inferred
        from the data.
    common_probability : float, optional
        The probability that a first choice leads to its common state; 0.7 by default.
    reward_bounds : (float, float), default (0.2, 0.8)
        The reflecting bounds of the random walk of simulated reward probabilities.
    reward_step : float, default 0.025
        The standard deviation of one step of that walk.

    Raises
    ------
    DataError
        If `common_probability`, `reward_bounds` or `reward_step` is out of range.

    Examples
    --------
    >>> task = bm.tasks.TwoStep(common_probability=0.8)
    """

    transitions: Transitions | None = None
    common_probability: float | None = None
    reward_bounds: tuple[float, float] = (0.2, 0.8)
    reward_step: float = 0.025

    name = "two_step"
    file_settings = ("transitions",)
    identifying_columns = ("choice1", "choice2", "reward")
    default_trial_count = 200
    columns = (
        Choice("choice1", symmetric=True),
        Choice("state", symmetric=True),
        Choice("choice2", symmetric=True, within="state"),
        Number("reward", outcome=True, whole=True),
        Hidden("common_probability"),
        PAYOFF,
    )
    presets = (
        ColumnPreset(
            "hBayesDM",
            ("level1_choice", "level2_choice"),
            {"choice1": "level1_choice", "choice2": "level2_choice"},
        ),
    )
    sources = ("transition",)
    prepares_invalid_trials = True

    def __post_init__(self) -> None:
        low, high = self.reward_bounds
        if not 0.5 < self.common < 1:
            raise DataError(f"common_probability must lie between 0.5 and 1, not {self.common}.")
        if not (0 <= low < high <= 1 and self.reward_step >= 0):
            raise DataError(
                "reward_bounds must rise within 0 to 1, and reward_step be at least 0; got "
                f"reward_bounds={self.reward_bounds} and reward_step={self.reward_step}."
            )

    @property
    def common(self) -> float:
        """The value of `common_probability`, or its default."""
        probability = self.common_probability
        return DEFAULT_COMMON_PROBABILITY if probability is None else probability

    @step
    def choice1(task: TwoStepContext, logit: Scalar) -> int:
        return task.choose("choice1", logit)

    @step
    def state(task: TwoStepContext, choice1: int) -> int:
        if task.simulating and not task.missed("state"):
            is_common = task.random() < task.read("common_probability")
            task.write("state", choice1 if is_common else 1 - choice1)
        return task.read("state")

    @step
    def choice2(task: TwoStepContext, logit: Scalar) -> int:
        return task.choose("choice2", logit)

    @step
    def reward(task: TwoStepContext, state: int, choice2: int) -> int:
        if task.simulating and not task.missed("reward"):
            task.write("reward", task.random() < task.read_nth("payoff", 2 * state + choice2))
        return task.read("reward")

    def complete(
        self, trials: pd.DataFrame, describe: LocationFormatter, notes: list[str]
    ) -> pd.DataFrame:
        if "state" in trials or "choice1" not in trials or "choice2" not in trials:
            return trials
        derive_state = (
            derive_state_from_transition if "transition" in trials else derive_state_from_choice2
        )
        state = derive_state(trials, describe, notes)
        return trials if state is None else trials.assign(state=state)

    def quality(self, rows: TrialMatrix) -> Mapping[str, QualityMeasure]:
        is_common = 1 - np.abs(rows["state"] - rows["choice1"])  # This is NaN without a state.
        common_counts = rows.sum_by_subject(is_common == 1)
        trial_counts = rows.sum_by_subject(is_common >= 0)
        pvalues = np.minimum(
            stats.binom.cdf(common_counts, trial_counts, self.common),
            stats.binom.sf(common_counts - 1, trial_counts, self.common),
        )
        measure = QualityMeasure(
            rows.average_by_subject(is_common),
            pvalues < MIN_TRANSITION_PVALUE,
            f"The rate of common transitions is far from {self.common:g}",
        )
        return {"common": measure}

    def prepare(self, draft: DataBuilder) -> None:
        has_choice1, has_state, _, is_complete = accumulate(
            (~np.isnan(draft.rows[name]) for name in self.outcomes), and_
        )
        for name, is_valid in zip(
            self.outcomes, [has_choice1, has_state, is_complete, is_complete], strict=True
        ):
            draft.rows[name][~is_valid] = np.nan
        if not is_complete.all():
            draft.notes.append(
                f"{format_count(np.sum(~has_choice1), 'trial')} without a first choice: "
                "nothing is scored or learnt. "
                f"{format_count(np.sum(has_choice1 & ~is_complete), 'trial')} without a state, "
                "second choice or reward: the first choice is scored and nothing is learnt."
            )
        draft.refuse(
            "reward",
            np.full(len(is_complete), not (is_complete.any() or draft.errors)),
            "no trial has both choices, a state and a reward. Check columns= and missing=.",
        )
        rewards = binarize_rewards(draft)
        draft.raise_errors()
        is_flipped = self._find_flipped_subjects(draft)
        state = draft.rows["state"]
        np.subtract(1, state, out=state, where=is_flipped.repeat(np.diff(draft.rows.starts)))
        draft.set({"reward": rewards, "common_probability": self.common})
        self._check_common_rate(draft)

    def _find_flipped_subjects(self, builder: DataBuilder) -> BoolArray:
        """Return a mask of the subjects whose first option commonly leads to the second state."""
        trial_matrix = builder.rows
        if self.transitions is not None:
            return np.full(
                trial_matrix.subject_count, is_mapping_flipped(self.transitions, builder)
            )
        is_same_code = trial_matrix["state"] == trial_matrix["choice1"]
        has_state = ~np.isnan(trial_matrix["state"])
        match_counts = trial_matrix.sum_by_subject(is_same_code)
        mismatch_surplus = trial_matrix.sum_by_subject(has_state) - 2 * match_counts
        log_odds = mismatch_surplus * np.log(self.common / (1 - self.common))
        is_decisive = np.abs(log_odds) > np.log(MIN_REVERSAL_ODDS)
        is_majority_flipped = (
            np.sign(mismatch_surplus[is_decisive]).sum() or mismatch_surplus.sum()
        ) > 0
        is_reversed = is_decisive & ((mismatch_surplus > 0) != is_majority_flipped)
        states = builder.labels["state"][:: -1 if is_majority_flipped else 1]
        pairs = zip(builder.labels["choice1"], states, strict=False)
        mapping = format_list(f"choice {choice} → state {state}" for choice, state in pairs)
        builder.notes.append(f"Common transitions, read from the data: {mapping}.")
        if is_reversed.any():
            builder.notes.append(
                "The mapping is reversed for "
                f"{format_count(is_reversed.sum(), 'person', 'people')} whose "
                f"own trials clearly say so: {builder.format_subjects(is_reversed)}."
            )
        if is_reversed.any() and not is_decisive.all():
            builder.notes.append(
                "Too few trials to tell, so given the usual mapping: "
                f"{builder.format_subjects(~is_decisive)}."
            )
        return is_reversed != is_majority_flipped

    def _check_common_rate(self, builder: DataBuilder) -> None:
        """Add an error if the observed rate of common transitions is far from `common`."""
        has_state = ~np.isnan(builder.rows["state"])
        trial_count = np.count_nonzero(has_state)
        rate = np.count_nonzero(builder.rows["state"] == builder.rows["choice1"]) / trial_count
        standard_error = np.sqrt(self.common * (1 - self.common) / trial_count)
        if abs(rate - self.common) < max(0.05, 6 * standard_error):
            return
        message = (
            f"{rate:.0%} of transitions are common, not {self.common:.0%}. Check that this is the "
            "state column, and give your task's common_probability= and transitions=."
        )
        if not builder.confirmations.is_confirmed("state"):
            builder.refuse(
                "state", has_state, f"{message} If all are right, add confirm={{'state': True}}."
            )
            return
        builder.notes.append(message)
        if not builder.confirmations.covers_all:
            warnings.warn(message, DataWarning, stacklevel=6)

    def design(
        self, rows: TrialMatrix, people: pd.DataFrame, generator: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        return {"common_probability": self.common}

    def environment(
        self, rows: TrialMatrix, generator: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        low, high = self.reward_bounds
        width = high - low
        walks = generator.normal(0, self.reward_step, (PAYOFF.count, len(rows))).cumsum(axis=1)
        offsets = generator.uniform(0, width, (PAYOFF.count, rows.subject_count))
        walks += (offsets - walks[:, rows.starts[:-1]])[:, rows.subject_indices]
        # Folding an unbounded walk into the bounds is equivalent to reflecting each step.
        folded = np.abs(walks - 2 * width * np.round(walks / (2 * width)))
        return dict(zip(PAYOFF.names, low + folded, strict=True))

    def compute_trial_measures(self, rows: TrialMatrix) -> Mapping[str, FloatArray]:
        return {f"stay ({condition})": stays for condition, stays in find_stays(rows).items()}

    def signatures(self, rows: TrialMatrix) -> Signatures:
        stay_probabilities = {
            condition: rows.average_by_subject(stays)
            for condition, stays in find_stays(rows).items()
        }
        rewarded_common, rewarded_rare, unrewarded_common, unrewarded_rare = (
            stay_probabilities.values()
        )
        after_common = rewarded_common - unrewarded_common
        after_rare = rewarded_rare - unrewarded_rare
        return {
            **{
                ("stay probability", condition): values
                for condition, values in stay_probabilities.items()
            },
            ("effect on staying", "reward"): (after_common + after_rare) / 2,
            ("effect on staying", "reward × transition"): after_common - after_rare,
        }


def binarize_rewards(builder: DataBuilder) -> FloatArray:
    """Return the rewards as 0 and 1. The input may be 0/1, -1/1, or 0 and a number of points."""
    rewards = builder.rows["reward"]
    if np.all((rewards == 0) | (rewards == 1) | np.isnan(rewards)):
        return rewards
    values, counts = np.unique(rewards[~np.isnan(rewards)], return_counts=True)
    if len(values) == 2 and (tuple(values) == (-1, 1) or values[0] == 0):
        builder.notes.append(f"Reward {values[1]:g} is read as 1, and {values[0]:g} as 0.")
        return (rewards - values[0]) / (values[1] - values[0])
    valid_values = values[np.argsort(counts)[-2:]] if len(values) > 2 else [0, 1]
    builder.refuse(
        "reward",
        ~np.isnan(rewards) & ~np.isin(rewards, valid_values),
        f"found {format_list(f'{value:g}' for value in values)}, but a reward is 0 or 1. "
        "Recode them, or declare a code for a missed trial with missing={'reward': ...}.",
    )
    return rewards


def is_mapping_flipped(transitions: Transitions, builder: DataBuilder) -> bool:
    """Return whether `transitions` maps the first choice label to the second state label."""
    choices = builder.labels["choice1"]
    states = builder.labels["state"]
    state_of_choice = {
        normalize_label(choice): normalize_label(state) for choice, state in transitions.items()
    }
    covers_labels = set(choices) <= set(state_of_choice) and set(states) <= set(
        state_of_choice.values()
    )
    if covers_labels and len(set(state_of_choice.values())) == len(state_of_choice) == 2:
        return state_of_choice[choices[0]] != states[0]
    raise DataError(
        f"transitions={dict(transitions)} must pair each first choice ({format_list(choices)}) "
        f"with a different state ({format_list(states)})."
    )
