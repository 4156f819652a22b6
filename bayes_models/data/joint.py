"""Data of several tasks with overlapping subjects."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np
import pandas as pd

from ..errors import DataError
from ..readers.ids import describe_similar_ids, group_similar_ids
from ..table import Table
from ..tasks.confirmations import Confirmations
from ..utils.labels import make_natural_sort_key, normalize_label
from ..utils.messages import format_count, format_list
from .dataset import Data
from .subjects import suggest_similar_id

MIN_SHARED_SUBJECTS = 3
# Fewer trials than this can be identical by chance.
MIN_TRIALS_FOR_DUPLICATE_CHECK = 10


@dataclass(frozen=True, eq=False, repr=False)
class JointData:
    """The data of one or more tasks by label, and the union of their subjects."""

    parts: Mapping[str, Data]
    subjects: pd.DataFrame

    @property
    def is_joint(self) -> bool:
        """Whether there are several tasks, in which case results show the tasks' labels."""
        return len(self.parts) > 1

    @property
    def first_part(self) -> Data:
        """The data of the first task, which is the only one unless `is_joint` is true."""
        return next(iter(self.parts.values()))

    @property
    def source(self) -> str:
        return " and ".join(dict.fromkeys(data.source for data in self.parts.values()))

    @property
    def simulated(self) -> bool:
        return any(data.simulated for data in self.parts.values())

    @property
    def confirmations(self) -> Confirmations:
        """The union of the confirmations of all tasks."""
        entries = (data.confirmations.by_column.items() for data in self.parts.values())
        return Confirmations(dict(chain(*entries)))

    def describe(self) -> Table:
        if not self.is_joint:
            return self.first_part.describe()
        tables = {label: data.describe() for label, data in self.parts.items()}
        overlaps = []
        for first_label, second_label in combinations(self.parts, 2):
            shared_count = len(
                find_shared_subjects(self.parts[first_label], self.parts[second_label])
            )
            overlaps.append(
                f"{format_count(shared_count, 'person', 'people')} did both {first_label} and "
                f"{second_label}."
            )
        table = Table(pd.concat({label: pd.DataFrame(part) for label, part in tables.items()}))
        return table.add_notes(
            *overlaps, *(note for part in tables.values() for note in part.notes)
        )

    def __repr__(self) -> str:
        return repr(self.describe())

    def _repr_html_(self) -> str:
        return self.describe()._repr_html_()


def find_shared_subjects(first: Data, second: Data) -> pd.Index:
    return first.subjects.index.intersection(second.subjects.index)


def has_same_trials(first: Data, second: Data) -> bool:
    """Return whether most subjects shared by `first` and `second` have identical trials."""
    names = [
        column.name
        for column in first.task.file_columns
        if all(column.name in data.rows.names for data in (first, second))
        and not any(np.isnan(data.rows[column.name]).all() for data in (first, second))
    ]
    if not set(names) & set(first.task.outcomes):
        return False
    is_ordered = first.task.ordered and second.task.ordered
    key_names = ["subject", "session", "trial"] if is_ordered else ["subject"]
    tables = [
        pd.DataFrame(
            {name: data.rows[name] for name in data.rows.names if name in [*key_names, *names]}
        )
        .assign(subject=data.subjects.index[data.rows.subject_indices])
        .drop_duplicates()
        for data in (first, second)
    ]
    key_names = [name for name in key_names if all(name in table for table in tables)]
    identical_counts = tables[0].merge(tables[1], on=[*key_names, *names]).groupby("subject").size()
    if is_ordered:
        comparable_counts = tables[0].merge(tables[1], on=key_names).groupby("subject").size()
    else:
        comparable_counts = pd.concat(
            [table.groupby("subject").size() for table in tables], axis=1
        ).min(axis=1)
    comparable_counts = comparable_counts[
        comparable_counts.index.isin(find_shared_subjects(first, second))
        & (comparable_counts >= MIN_TRIALS_FOR_DUPLICATE_CHECK)
    ]
    return bool(
        (identical_counts.reindex(comparable_counts.index) >= comparable_counts).mean() > 0.5
    )


def validate_shared_ids(parts: Mapping[str, Data], ids: list[str]) -> None:
    """Raise a `DataError` if `ids` has variant spellings of one ID across `parts`."""
    if any(data.confirmations.is_confirmed("subject") for data in parts.values()):
        return
    if similar_groups := group_similar_ids(ids):
        raise DataError(
            f"In {format_list(map(repr, parts))}, {describe_similar_ids(similar_groups)} "
            "Use one spelling in every task; if they are different subjects, read the data with "
            "confirm={'subject': True}."
        )


def join_data(parts: Mapping[str, Data], required_columns: Collection[str]) -> JointData:
    """Join the subject tables of `parts`, which must agree on `required_columns`.

    Any other column on which they disagree is dropped.
    """
    if len(parts) == 1:
        (data,) = parts.values()
        return JointData(dict(parts), data.subjects)
    for first_label, second_label in combinations(parts, 2):
        if has_same_trials(parts[first_label], parts[second_label]):
            raise DataError(
                f"{first_label!r} and {second_label!r} hold the same trials, "
                f"which a joint fit would count twice. "
                "To ask which model describes them better, fit each and use bm.compare."
            )
    for label, data in parts.items():
        other_ids = pd.concat(
            [parts[other].subjects[[]] for other in parts if other != label]
        ).index.unique()
        if (shared_count := data.subjects.index.isin(other_ids).sum()) < MIN_SHARED_SUBJECTS:
            hint = suggest_similar_id(data.subjects.index, other_ids) or "Check the subject IDs."
            raise DataError(
                f"{format_count(shared_count, 'subject')} of {label!r} did another task: "
                f"too few to correlate. {hint}"
            )
    tables = [data.subjects for data in parts.values()]
    ids = sorted(
        {subject_id for table in tables for subject_id in table.index}, key=make_natural_sort_key
    )
    validate_shared_ids(parts, ids)
    subjects = pd.DataFrame(index=pd.Index(ids, name="subject"))
    for name in dict.fromkeys(name for table in tables for name in table):
        columns = [table[name].dropna() for table in tables if name in table]
        values = pd.concat(columns)
        has_conflict = values.astype(object).map(normalize_label).groupby(level=0).nunique() > 1
        if not has_conflict.any():
            subjects[name] = values[~values.index.duplicated()]
            if all(isinstance(column.dtype, pd.CategoricalDtype) for column in columns):
                levels = dict.fromkeys(
                    level for column in columns for level in column.cat.categories
                )
                subjects[name] = pd.Categorical(subjects[name].astype(object), list(levels))
        elif name in required_columns:
            raise DataError(
                f"The tasks disagree on {name!r} for "
                f"{format_list(has_conflict.index[has_conflict])}. "
                "Read them with one subjects table."
            )
    return JointData(dict(parts), subjects)
