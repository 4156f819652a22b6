"""Model-free measures of each subject's data quality."""

import re

import numpy as np
import pandas as pd

from ..kernel.trial_matrix import TrialMatrix
from ..readers.parsing import parse_numbers
from ..table import Table
from ..tasks.base import Task
from ..tasks.response_times import MAX_TYPICAL_RT
from ..utils.labels import normalize_header
from ..utils.messages import format_list
from ..utils.types import BoolArray, FloatArray, IndexArray

FAST_RT_SECONDS = 0.15
FLAG_THRESHOLDS = {"missed": 0.2, "one_sided": 0.95, "fast": 0.2}
FLAG_DESCRIPTIONS = {
    "missed": "Over 20% of trials are incomplete",
    "one_sided": "Over 95% of choices are of one option",
    "fast": f"Over 20% of RTs are under {FAST_RT_SECONDS} s",
}


def find_incomplete_trials(task: Task, rows: TrialMatrix) -> BoolArray:
    """Return a mask of the `rows` that lack an outcome, ignoring outcomes that are always NaN."""
    is_missing = np.array([np.isnan(rows[name]) for name in task.outcomes])
    return is_missing[~is_missing.all(axis=1)].any(axis=0)


def collect_response_times(
    task: Task, rows: TrialMatrix, trials: pd.DataFrame, order: IndexArray
) -> list[FloatArray]:
    """Return each RT column in seconds. If `task` has none, use columns of `trials` like rt_1."""
    if task.timings:
        return [rows[name] for name in task.timings]
    rt_columns = []
    for name, column in trials.items():
        if not re.fullmatch(r"rt\d?(ms|s)?", normalize_header(name)):
            continue
        # A few unparsable cells, such as "#DIV/0!", must not disable the check of the others.
        numbers, is_invalid = parse_numbers(column, None)
        if (numbers > 0).sum() > is_invalid.sum():
            rts = numbers[order]
            is_in_ms = rows.average_by_subject(1.0 * (rts > MAX_TYPICAL_RT), rts > 0) > 0.1
            rt_columns.append(rts / np.where(is_in_ms, 1000, 1)[rows.subject_indices])
    return rt_columns


def compute_modal_proportion(rows: TrialMatrix, choices: FloatArray) -> FloatArray:
    """Return the proportion of each subject's `choices` that are of the most frequent option."""
    is_answered = ~np.isnan(choices)
    proportions = [
        rows.average_by_subject(1.0 * (choices == option), is_answered)
        for option in np.unique(choices[is_answered])
    ]
    return np.max(proportions or [np.full(rows.subject_count, np.nan)], axis=0).round(12)


def compute_quality(
    task: Task, rows: TrialMatrix, trials: pd.DataFrame, order: IndexArray, ids: pd.Index
) -> Table:
    """Return the quality measures and flags of the subjects `ids`, with a note for each flag."""
    table = Table({"trials": np.diff(rows.starts)}, ids)
    table["missed"] = rows.average_by_subject(1.0 * find_incomplete_trials(task, rows))
    if choice_names := [column.name for column in task.file_columns if column.is_choice]:
        table["one_sided"] = compute_modal_proportion(rows, rows[choice_names[0]])
    rt_columns = collect_response_times(task, rows, trials, order)
    if any((rts >= 0).any() for rts in rt_columns):
        fast_counts, timed_counts = (
            sum(rows.sum_by_subject((rts >= 0) & (rts < max_rt)) for rts in rt_columns)
            for max_rt in (FAST_RT_SECONDS, np.inf)
        )
        table["fast"] = fast_counts / np.maximum(timed_counts, 1)
    flags = {name: table[name] > limit for name, limit in FLAG_THRESHOLDS.items() if name in table}
    descriptions = dict(FLAG_DESCRIPTIONS)
    for name, (values, is_flagged, description) in task.quality(rows).items():
        table[name] = values
        flags[name] = is_flagged
        descriptions[name] = description
    flag_names = np.array(list(flags))
    table["flags"] = [", ".join(flag_names[mask]) for mask in np.transpose(list(flags.values()))]
    return table.add_notes(
        *(
            f"{descriptions[name]} for {format_list(ids[is_flagged])}."
            for name, is_flagged in flags.items()
            if is_flagged.any()
        )
    )
