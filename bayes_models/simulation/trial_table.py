"""The table of simulated trials, and the task settings with which it is read."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..kernel.trial_matrix import TrialMatrix
from ..tasks import resolve_task
from ..tasks.base import Task
from ..tasks.columns import Choice
from ..tasks.multi_option import MultiOptionTask
from ..tasks.timed import TimedTask
from ..utils.types import BoolArray, FloatArray
from .consequences import find_consequences


def resolve_simulated_task(task: Task, rows: TrialMatrix, subjects: pd.DataFrame) -> Task:
    """Return the task with the settings that describe the simulated table."""
    task = resolve_task(task, task.simulation_settings)
    if isinstance(task, MultiOptionTask) and task.resolve_option_counts(subjects) is None:
        # Simulated subjects may never choose an option, or choose it as rarely as a typing error.
        return replace(task, options=int(rows["n_options"][0]))  # type: ignore[type-var]
    return task


def find_untimed_trials(task: Task, rows: TrialMatrix) -> BoolArray:
    """Return a mask of the trials that were not simulated, but would be read as time-outs."""
    if not isinstance(task, TimedTask) or task.deadline is None:
        return np.zeros(len(rows), dtype=bool)
    is_untimed = np.isnan(rows["rt"]) & np.isnan(rows["timed_out"])
    return is_untimed & (rows.sum_by_subject(~is_untimed) > 0)[rows.subject_indices]


def restore_labels(codes: FloatArray, old_codes: FloatArray, labels: pd.Series) -> pd.Series | None:
    """Return `codes` in the original `labels`, or None if reading those would change the codes."""
    pairs = pd.DataFrame({"code": old_codes, "label": labels.array}).dropna().drop_duplicates()
    is_one_to_one = pairs["code"].is_unique and pairs["label"].is_unique
    if not is_one_to_one or set(codes[~np.isnan(codes)]) != set(pairs["code"]):
        return None
    return pairs.set_index("code")["label"].reindex(codes).reset_index(drop=True)


def build_simulated_trials(
    task: Task, template: TrialMatrix, trials: pd.DataFrame, rows: TrialMatrix, stimuli: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Return `trials` with the outcomes in `rows`, and the names of the columns that were removed.

    `trials` is the table of `template`, in the same order, with a default index.
    """
    task_names = [column.name for column in task.file_columns]
    extras = trials.drop(columns=["subject", "trial", *task_names], errors="ignore")
    removed_names = []
    if len(extras.columns):
        outcomes = [name for name in task.outcomes if name not in stimuli]
        removed_names = find_consequences(task, template, extras, outcomes)
    table = trials.copy()
    for column in task.file_columns:
        values = rows[column.name]
        if column.required or not np.isnan(values).all():
            labels = None
            if isinstance(column, Choice) and column.name in trials:
                labels = restore_labels(values, template[column.name], trials[column.name])
            table[column.name] = column.decode_column(values) if labels is None else labels
        elif column.name in trials:
            removed_names.append(column.name)
    return table.drop(columns=removed_names), removed_names
