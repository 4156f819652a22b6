"""Inference of the dynamic task's increasing options, and of its state on each trial."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np
import pandas as pd

from ...errors import DataError
from ...utils.labels import normalize_label
from ...utils.messages import format_list
from ...utils.types import BoolArray, FloatArray
from ..builder import DataBuilder


def find_increasing_options(
    builder: DataBuilder, declared_labels: Collection[object] | None
) -> BoolArray:
    """Return a mask of the increasing options, of shape (subject_count, max_option_count).

    They come from `declared_labels`, or else from the column ``increasing``.
    """
    trial_matrix = builder.rows
    indicator = trial_matrix["increasing"]
    if declared_labels is not None:
        labels = {normalize_label(label) for label in declared_labels}
        if not labels & set(builder.labels["choice"]) or labels >= set(builder.labels["choice"]):
            raise DataError(
                f"increasing={list(declared_labels)} must name some of the choices: "
                f"{format_list(builder.labels['choice'])}."
            )
        label_indicator = builder.get_column("choice").isin(labels).to_numpy(float)
        is_conflict = ~np.isnan(trial_matrix["choice"]) & (indicator == 1 - label_indicator)
        builder.refuse(
            "increasing", is_conflict, "this contradicts increasing=. Drop one of the two."
        )
        indicator = label_indicator
    elif "increasing" not in builder.trials:
        raise DataError(
            "The dynamic task needs a column 'increasing' (1 if the choice was of an increasing "
            "option, else 0), or those options' labels: increasing=[1, 3]."
        )
    counts = trial_matrix["n_options"][trial_matrix.starts[:-1]].astype(int)
    options = np.arange(counts.max())
    proportions = np.transpose(
        [
            trial_matrix.average_by_subject(indicator, trial_matrix["choice"] == option)
            for option in options
        ]
    )
    choice = np.nan_to_num(trial_matrix["choice"]).astype(int)
    chosen_proportion = np.where(
        np.isnan(trial_matrix["choice"]), 0, proportions[trial_matrix.subject_indices, choice]
    )
    builder.refuse(
        "increasing", np.isnan(chosen_proportion), "no value. Give 1 or 0 for every choice."
    )
    builder.refuse(
        "increasing",
        (chosen_proportion > 0)
        & (chosen_proportion < 1)
        & (np.abs(indicator - chosen_proportion) >= 0.5),
        "the same option of the same subject is increasing on some trials only. Correct them.",
    )
    builder.raise_errors()
    # Half the options are increasing. An option that a subject never chose is inferred from others.
    mean_proportions = (
        pd.DataFrame(proportions).groupby(counts).transform("mean").fillna(0.5).to_numpy()
    )
    priority = np.where(
        options < counts[:, None],
        np.where(np.isnan(proportions), mean_proportions, 4 * proportions - 2),
        -9,
    )
    rank = np.argsort(np.argsort(-priority, axis=1, kind="stable"), axis=1)
    return np.where(np.isnan(proportions), rank < counts[:, None] // 2, proportions == 1)


def reconstruct_states(
    builder: DataBuilder, initial_window: tuple[int, ...]
) -> tuple[FloatArray, FloatArray]:
    """Return the state before and after each trial. A missed trial does not shift the window."""
    trial_matrix = builder.rows
    window_length = len(initial_window)
    state, next_state = np.empty((2, len(trial_matrix)))
    for start, stop in pairwise([*np.flatnonzero(trial_matrix.is_first_trial), len(trial_matrix)]):
        increasing = trial_matrix["increasing"][start:stop]
        has_choice = ~np.isnan(increasing)
        totals = np.cumsum(np.concatenate([[0], initial_window, increasing[has_choice]]))
        window_sums = totals[window_length:] - totals[:-window_length]
        choice_counts = np.cumsum(has_choice)
        state[start:stop] = window_sums[choice_counts - has_choice]
        next_state[start:stop] = window_sums[choice_counts]
    return state, next_state


def find_trials_after_gap(builder: DataBuilder) -> BoolArray:
    """Return a mask of the trials that follow a gap in the trial numbers."""
    trial_matrix = builder.rows
    return np.where(
        trial_matrix.is_first_trial,
        trial_matrix["trial"] > 1,
        np.isnan(trial_matrix.lag_values(trial_matrix["trial"])),
    )


def find_states(
    builder: DataBuilder, initial_window: tuple[int, ...]
) -> tuple[FloatArray, FloatArray]:
    """Return the state before and after each trial, from the column or else from the choices."""
    trial_matrix = builder.rows
    is_after_gap = find_trials_after_gap(builder)
    if "state" not in builder.trials:
        builder.refuse(
            "trial",
            is_after_gap,
            "a gap in the trials just before leaves the state unknown. Add the absent trials (with "
            "an empty choice if none was made), or a column 'state'.",
        )
        return reconstruct_states(builder, initial_window)
    state = trial_matrix["state"]
    has_choice = ~np.isnan(trial_matrix["choice"])
    builder.refuse(
        "state",
        has_choice & np.isnan(state),
        "the state is unknown. Fill it in, or drop the column so that it is rebuilt.",
    )
    builder.refuse(
        "state",
        state > len(initial_window),
        f"the state must be at most the window, {len(initial_window)}. Set window=.",
    )
    segment_indices = np.cumsum(is_after_gap | trial_matrix.is_first_trial)
    next_state = (
        pd.Series(state)
        .groupby(segment_indices)
        .bfill()
        .groupby(segment_indices)
        .shift(-1)
        .to_numpy()
    )
    signed_change = (next_state - state) * (2 * trial_matrix["increasing"] - 1)
    builder.refuse(
        "state",
        (signed_change < 0) | (signed_change > 1),
        "the next state cannot follow from this one and its choice. The column must hold the "
        "state before each choice; check 'increasing' too.",
    )
    return state, next_state
