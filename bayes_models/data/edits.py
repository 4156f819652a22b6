"""Detection and reconciliation of a user's edits of `Data.trials` and `Data.subjects`."""

from dataclasses import dataclass

import pandas as pd

from ..errors import DataError
from ..kernel.trial_matrix import TrialMatrix
from ..readers.parsing import parse_labels
from ..tasks.base import Task
from ..utils.messages import format_list
from ..utils.types import BoolArray, Json


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Private copies of the tables from which `rows` was coded."""

    rows: TrialMatrix
    trials: pd.DataFrame
    subjects: pd.DataFrame


def find_edited_columns(table: pd.DataFrame, original: pd.DataFrame) -> set[str]:
    """Return the columns that were added, removed or modified in `table` since `original`."""
    names = set(table.columns) ^ set(original.columns)
    shared_names = table.columns.intersection(original.columns)
    if not table.index.equals(original.index):
        if table.index.has_duplicates or original.index.has_duplicates:
            return names | set(shared_names)
        index = table.index.intersection(original.index)
        table = table.loc[index]
        original = original.loc[index]
    return names | {name for name in shared_names if not table[name].equals(original[name])}


@dataclass(frozen=True)
class EditedTables:
    trials: pd.DataFrame
    subjects: pd.DataFrame
    read_options: Json


def reconcile_tables(
    trials: pd.DataFrame,
    subjects: pd.DataFrame,
    snapshot: Snapshot,
    task: Task,
    read_options: Json,
) -> EditedTables:
    """Return the edited tables without the columns that an edit has outdated.

    A column that is in both tables takes its values from the edited table. A derived column is
    dropped if its source columns were edited, so that it is recomputed.
    """
    if "subject" not in trials or subjects.index.name != "subject":
        raise DataError(
            "data.trials needs its column 'subject', and data.subjects its index 'subject'. Undo "
            "the edit, or read the new tables with bm.read."
        )
    if subjects.columns.has_duplicates or trials.columns.has_duplicates:
        raise DataError("data.trials and data.subjects need a distinct name for each column.")
    edited_trials = find_edited_columns(trials, snapshot.trials)
    edited_subjects = find_edited_columns(subjects, snapshot.subjects)
    task_names = {"trial", "session", *(column.name for column in task.file_columns)}
    if trial_level_names := sorted(edited_subjects & task_names & set(subjects)):
        raise DataError(
            f"{format_list(map(repr, trial_level_names))} is a column of the trials, "
            f"so its edit in data.subjects cannot be used. Edit data.trials instead."
        )
    options = dict(read_options)
    outdated_trials = edited_subjects - edited_trials - task_names
    outdated_subjects = edited_trials - edited_subjects
    for name in find_contradicted_columns(trials, task, options.get("derived_columns", [])):
        if name not in edited_trials:
            outdated_trials.add(name)
        elif edited_trials & set(task.sources):
            raise DataError(
                f"In data.trials, {name!r} no longer follows from {format_list(task.sources)}, and "
                "both were edited. Drop the one that should not be used."
            )
        else:
            options["derived_columns"] = []
    if "age_group" in edited_trials | edited_subjects:
        options["age_groups"] = None
    elif options.get("age_groups"):
        outdated_trials.add("age_group")
        outdated_subjects.add("age_group")
    return EditedTables(
        trials.drop(columns=list(outdated_trials), errors="ignore"),
        subjects.drop(columns=list(outdated_subjects), errors="ignore"),
        options,
    )


def find_contradicted_columns(trials: pd.DataFrame, task: Task, names: list[str]) -> list[str]:
    """Return the derived columns among `names` that differ from their recomputed values."""
    if not names:
        return []
    sources = trials.drop(columns=names, errors="ignore")
    derived = task.complete(sources, lambda column, _: f"data.trials, column {column!r}", [])
    return [
        name
        for name in names
        if name in trials
        and name in derived
        and find_differences(trials[name], derived[name]).any()
    ]


def find_differences(first: pd.Series, second: pd.Series) -> BoolArray:
    """Return a mask of the rows in which two columns of equal length hold different labels."""
    labels = parse_labels(pd.concat([first.astype(object), second.astype(object)])).codes
    return labels[: len(first)] != labels[len(first) :]
