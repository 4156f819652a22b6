"""The column in which `Data.write` stores the settings for reading its file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ..errors import DataError
from ..readers.raw_table import RawTable
from ..tasks import resolve_task
from ..tasks.base import Task
from ..utils.labels import format_label
from ..utils.messages import format_list
from ..utils.types import Json
from .sorting import Learning

SETTINGS_COLUMN = "read_settings"
NOT_STORED = "<not stored>"


@dataclass(frozen=True)
class StoredSettings:
    task: str = ""
    # `settings` holds only the task's settings that differ from the defaults.
    settings: Json = field(default_factory=dict)
    learning: Learning | None = None
    confirm: Mapping[str, bool | list[str]] = field(default_factory=dict)
    # `levels` holds the category order of each categorical column.
    levels: Mapping[str, list[str]] = field(default_factory=dict)

    def to_json(self) -> str:
        """Serialise the settings, or return "" if all have their default values."""
        entries = {name: value for name, value in vars(self).items() if value}
        return json.dumps(convert_to_json(entries)) if entries.keys() - {"task"} else ""

    def apply_to_task(self, task: Task, explicit_names: set[str]) -> Task:
        """Return `task` with the stored settings, except those that the user has specified."""
        if task.name != self.task:
            return task
        names = self.settings.keys() - explicit_names - find_changed_settings(task).keys()
        if unstored_names := [
            name for name in names if NOT_STORED in json.dumps(self.settings[name])
        ]:
            raise DataError(
                f"This file must be read with the task's {format_list(unstored_names)}. Give it."
            )
        return resolve_task(task, {name: restore_tuples(self.settings[name]) for name in names})

    def restore_levels(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with the stored order of levels, in the columns that still have them."""
        columns = {}
        for name, levels in self.levels.items():
            if name in table:
                labels = table[name].astype(object).map(format_label, na_action="ignore")
                if labels.dropna().isin(levels).all():
                    columns[name] = pd.Categorical(labels, levels)
        return table.assign(**columns)


def convert_to_json(value: object) -> object:
    """Return `value` in JSON's types, with `NOT_STORED` for an object that has none."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | range):
        return [convert_to_json(item) for item in value]
    return value if isinstance(value, str | int | float | None) else NOT_STORED


def restore_tuples(value: object) -> object:
    """Return `value` with a tuple for each JSON array."""
    return tuple(map(restore_tuples, value)) if isinstance(value, list) else value


def find_changed_settings(task: Task) -> Json:
    """Return the settings of `task` that differ from its class's defaults."""
    return {
        name: value
        for name, value in task.settings.items()
        if repr(value) != repr(getattr(type(task), name, NOT_STORED))
    }


def extract_settings(raw_table: RawTable) -> tuple[RawTable, StoredSettings]:
    """Return `raw_table` without the settings column, and the settings that it held."""
    if SETTINGS_COLUMN not in raw_table.frame:
        return raw_table, StoredSettings()
    texts = raw_table.frame[SETTINGS_COLUMN].astype(object).fillna("").to_numpy()
    if (differs := texts != texts[0]).any():
        raise DataError(
            f"{raw_table.describe_location(SETTINGS_COLUMN, differs)}: these rows were written "
            "with other settings than the first. Read each file separately, or convert them to "
            "the same units and codes and remove this column."
        )
    try:
        stored = StoredSettings(**json.loads(texts[0] or "{}"))
        stored = replace(
            stored,
            settings={**stored.settings},
            confirm={**stored.confirm},
            levels={**stored.levels},
        )
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{raw_table.describe_location(SETTINGS_COLUMN, ~differs)}: not the settings that "
            f"data.write stores ({error}). Write the file again, or remove this column and give "
            "the settings."
        ) from None
    return replace(raw_table, frame=raw_table.frame.drop(columns=SETTINGS_COLUMN)), stored
