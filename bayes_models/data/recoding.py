"""Re-encoding of the tables of a `Data` after an edit or a selection of subjects."""

import numpy as np
import pandas as pd

from ..errors import DataError
from ..kernel.trial_matrix import TrialMatrix
from ..readers.frames import from_frame
from ..tasks.base import Task
from ..tasks.builder import DataBuilder
from ..tasks.columns import Hidden
from ..utils.messages import format_list
from .coding import CodingOptions, code_tables


def recode_tables(
    trials: pd.DataFrame, subjects: pd.DataFrame, task: Task, options: CodingOptions
) -> DataBuilder:
    """Validate and encode `trials` and `subjects`, which errors name as attributes of `data`."""
    raw_trials = from_frame(trials, [], "data.trials")
    raw_subjects = from_frame(subjects.reset_index(), [], "data.subjects")
    return code_tables(raw_trials, raw_subjects, task, options).builder


def restore_design_columns(
    builder: DataBuilder, task: Task, old_rows: TrialMatrix, old_labels: pd.Index
) -> TrialMatrix:
    """Return `builder.rows` with the hidden columns that `task.design` created in `old_rows`.

    Reading leaves those columns empty. `old_labels` holds the index label of each of `old_rows`.
    """
    rows = builder.rows
    names = [
        name
        for column in task.columns
        if isinstance(column, Hidden) and not column.outcome
        for name in column.names
        if name in old_rows.names
        and np.isnan(rows[name]).all()
        and not np.isnan(old_rows[name]).all()
    ]
    if not names:
        return rows
    labels = builder.trials.index[builder.order]
    if old_labels.has_duplicates or not labels.isin(old_labels).all():
        raise DataError(f"The rows added to data.trials have no {format_list(names)}. Remove them.")
    indices = old_labels.get_indexer(labels)
    return rows.with_columns({name: old_rows[name][indices] for name in names})


def replace_notes(notes: tuple[str, ...], old: list[str], new: list[str]) -> tuple[str, ...]:
    """Return `notes` with `old` replaced by `new`, at the index of the first of `old`."""
    index = notes.index(old[0]) if old else len(notes)
    return (*notes[:index], *new, *(note for note in notes[index:] if note not in old))
