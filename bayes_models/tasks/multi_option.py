"""The base class of tasks in which one of several options is chosen and pays a reward."""

import re
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import pandas as pd

from ..errors import DataError
from ..kernel.trial_matrix import TrialMatrix
from ..utils.labels import normalize_header
from ..utils.messages import format_count, format_list
from ..utils.types import FloatArray, IndexArray
from .base import Signatures, Task
from .builder import DataBuilder
from .built_in_contexts import BanditContext
from .columns import Choice, Hidden, Number
from .invalid_labels import validate_inferred_options
from .steps import step

MAX_OPTIONS = 50
OPTION_COUNT_HEADER = re.compile(r"(n|no|num|number)(of)?(opts?|options?|arms|decks)|optioncount")
CHOICE = Choice("choice", options=None, symmetric=True)
COLUMNS = (
    CHOICE,
    Number("reward", outcome=True),
    Hidden("n_options", whole=True),
    Hidden("reward_scale"),
)


def find_subject_column(
    subjects: pd.DataFrame, name: str, builder: DataBuilder | None
) -> pd.Series | None:
    """Return the column of `subjects` whose header matches `name`, or None if there is none."""
    for column in subjects:
        if normalize_header(column) == normalize_header(name):
            if subjects[column].isna().any():
                missing_ids = format_list(subjects.index[subjects[column].isna()])
                raise DataError(f"Column {column!r} is empty for {missing_ids}. Fill it in.")
            return subjects[column]
    if builder is not None and normalize_header(name) in map(normalize_header, builder.trials):
        raise DataError(
            f"Column {name!r} changes within a subject. Read each condition separately."
        )
    return None


def compute_reward_scale(rewards: FloatArray) -> float:
    """Return one scale for all `rewards`, which makes priors independent of their unit."""
    return float(np.nanstd(rewards) or np.nanmax(np.abs(rewards)) or 1)


class MultiOptionTask(Task):
    """A task whose `options` is a number of options, or a column with each subject's number."""

    options: int | str | None = None

    win: ClassVar[str]

    @step
    def n_options(task: BanditContext) -> int:
        return task.read("n_options")

    @step
    def reward(task: BanditContext) -> float:
        """Return the reward of the current trial, or NaN if it is missing."""
        return task.read("reward")

    def scales(self, rows: TrialMatrix) -> dict[str, float]:
        return {"reward_scale": compute_reward_scale(rows["reward"])}

    def resolve_option_counts(
        self, subjects: pd.DataFrame, builder: DataBuilder | None = None
    ) -> IndexArray | None:
        """Return the number of options of each of `subjects`, or None if it is not declared."""
        declared_counts: int | str | pd.Series | None = self.options
        if self.options is None or isinstance(self.options, str):
            declared_counts = find_subject_column(subjects, self.options or "options", builder)
        if declared_counts is None:
            if self.options is not None:
                raise DataError(f"options={self.options!r} is neither a number nor a column.")
            return None
        counts = pd.to_numeric(pd.Series(declared_counts, subjects.index, object), errors="coerce")
        if (is_invalid := ~counts.isin(range(2, MAX_OPTIONS + 1))).any():
            raise DataError(
                f"The number of options must be from 2 to {MAX_OPTIONS}, and is not for "
                f"{format_list(subjects.index[is_invalid])}. Correct it, or give it with options=."
            )
        return counts.to_numpy(int)

    def _encode_options(self, builder: DataBuilder, counts: IndexArray | None) -> None:
        """Encode the options from 0 within each set of subjects who have equal `counts`."""
        labels = builder.labels["choice"]
        label_codes = builder.rows["choice"]
        has_choice = ~np.isnan(label_codes)
        has_no_rewards = np.full(
            len(label_codes), np.isnan(builder.rows["reward"][has_choice]).all()
        )
        builder.refuse(
            "reward", has_no_rewards, "no trial has both a choice and a reward. Check missing=."
        )
        builder.raise_errors()
        if counts is None:
            validate_option_count(builder)
            counts = np.full(builder.rows.subject_count, len(labels))
        codes = np.full(len(label_codes), np.nan)
        for option_count in np.unique(counts):
            selected = has_choice & (counts == option_count)[builder.rows.subject_indices]
            used_codes, ranks = np.unique(label_codes[selected].astype(int), return_inverse=True)
            if len(used_codes) > option_count:
                CHOICE.report_surplus_labels(
                    builder, np.where(selected, label_codes, np.nan), option_count
                )
            # Options numbered 1, 2, ... keep their numbers even if one was never chosen.
            index_of_label = {str(index + 1): index for index in range(option_count)}
            option_indices = [index_of_label.get(labels[code], np.nan) for code in used_codes]
            codes[selected] = (
                ranks if np.isnan(option_indices).any() else np.array(option_indices)[ranks]
            )
        builder.raise_errors()
        rewards = np.where(has_choice, builder.rows["reward"], np.nan)
        builder.set(
            {
                "choice": codes,
                "reward": rewards,
                "n_options": counts[builder.rows.subject_indices],
            }
        )
        builder.set(self.scales(builder.rows))
        for mask, description in [
            (~has_choice, "without a choice: skipped"),
            (has_choice & np.isnan(rewards), "without a reward: scored, but no value is learnt"),
        ]:
            if mask.any():
                builder.notes.append(f"{format_count(mask.sum(), 'trial')} {description}.")


def validate_option_count(builder: DataBuilder) -> None:
    """Raise `DataError` unless the number of choice labels is a plausible number of options."""
    labels = builder.labels["choice"]
    if 2 <= len(labels) <= MAX_OPTIONS:
        validate_inferred_options(builder)
    else:
        message = f"there are {len(labels)} labels. Check the column, or give options=."
        builder.refuse("choice", ~np.isnan(builder.rows["choice"]), message)
    for name, column in builder.subjects.select_dtypes("number").items():
        if OPTION_COUNT_HEADER.fullmatch(normalize_header(name)):
            builder.refuse(
                name,
                (column != len(labels)).to_numpy()[builder.rows.subject_indices],
                f"this could be the number of options, which the labels put at {len(labels)}. If "
                f"it is, add options={name!r}; if it is not, add options={len(labels)}.",
            )
    builder.raise_errors()


def compute_stay_probabilities(
    trial_matrix: TrialMatrix, classify_reward: Callable[[FloatArray, FloatArray], FloatArray]
) -> Signatures:
    """Return each subject's probability of repeating a choice after a win and after a loss.

    `classify_reward` maps the rewards and the previous rewards to 1, 0 or NaN.
    """
    stayed = 1 - np.minimum(
        np.abs(trial_matrix["choice"] - trial_matrix.lag_values(trial_matrix["choice"])), 1
    )
    previous_outcome = trial_matrix.lag_values(
        classify_reward(trial_matrix["reward"], trial_matrix.lag_values(trial_matrix["reward"]))
    )
    return {
        ("stay probability", "after a gain"): trial_matrix.average_by_subject(
            stayed, previous_outcome == 1
        ),
        ("stay probability", "after a loss"): trial_matrix.average_by_subject(
            stayed, previous_outcome == 0
        ),
    }
