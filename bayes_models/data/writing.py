"""Export of validated data as one CSV file that `read` can restore."""

from collections.abc import Collection
from dataclasses import replace
from os import PathLike

import pandas as pd

from ..table import Table
from ..utils.atomic_write import write_atomically
from ..utils.labels import format_label, to_categorical
from .edits import find_differences
from .stored_settings import SETTINGS_COLUMN, StoredSettings


def write_csv(
    path: str | PathLike,
    trials: pd.DataFrame,
    subjects: pd.DataFrame,
    task_names: Collection[str],
    settings: StoredSettings,
) -> None:
    """Write `trials`, `subjects` and `settings` to `path`. `task_names` are the encoded columns."""
    table = join_subject_columns(trials, subjects, task_names)
    levels = find_level_orders(table.drop(columns=["subject", *task_names], errors="ignore"))
    if text := replace(settings, levels=levels).to_json():
        table[SETTINGS_COLUMN] = text
    with write_atomically(path) as temporary_path:
        Table(table).to_csv(temporary_path, index=False)


def join_subject_columns(
    trials: pd.DataFrame, subjects: pd.DataFrame, task_names: Collection[str]
) -> pd.DataFrame:
    """Return `trials` with each subject's columns, whose values are the ones that a fit uses."""
    by_trial = subjects.drop(columns=list(task_names), errors="ignore")
    by_trial = by_trial.iloc[trials["subject"].array.codes].set_axis(trials.index)
    originals = {
        f"{name} (original)": trials[name]
        for name in by_trial.columns.intersection(trials.columns)
        if not trials[name].equals(by_trial[name])
        and (find_differences(trials[name], by_trial[name]) & trials[name].notna()).any()
    }
    return trials.assign(**{str(name): column for name, column in by_trial.items()}, **originals)


def find_level_orders(table: pd.DataFrame) -> dict[str, list[str]]:
    """Return the levels of each categorical column whose order is not the default."""
    orders = {}
    for name, column in table.select_dtypes("category").items():
        levels = [
            format_label(level) for level in column.cat.remove_unused_categories().cat.categories
        ]
        is_numeric = pd.to_numeric(pd.Series(levels), errors="coerce").notna().all()
        if is_numeric or levels != list(to_categorical(pd.Series(levels, dtype="str")).categories):
            orders[name] = levels
    return orders
