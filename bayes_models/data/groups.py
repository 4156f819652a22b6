"""Assignment of subjects to groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import DataError
from ..utils.labels import normalize_header, to_categorical
from ..utils.messages import format_list, format_unknown_name
from ..utils.types import FloatArray, IndexArray

ALL_SUBJECTS_LABEL = "everyone"

type GroupColumns = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Groups:
    """A partition of the subjects by the levels of one or more columns."""

    # `levels` has a row per group, indexed by label, and a categorical column per factor.
    levels: pd.DataFrame
    group_indices: IndexArray

    @property
    def labels(self) -> list[str]:
        return list(self.levels.index)

    @property
    def columns(self) -> list[str]:
        return list(self.levels.columns)

    @property
    def sizes(self) -> IndexArray:
        return np.bincount(self.group_indices)

    @property
    def members(self) -> FloatArray:
        """The indicator matrix, of shape (subject_count, group_count)."""
        return np.eye(len(self.labels))[self.group_indices]

    @property
    def by_subject(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.group_indices, self.labels)

    def validate_sizes(self, ids: pd.Index) -> None:
        """Raise a `DataError` if a group has only one of the subjects `ids`."""
        if len(ids) == 1:
            raise DataError(
                f"These data are of one person ({ids[0]}), and a hierarchical fit needs several. "
                "Use bm.fit_each(model, data) for that person's estimates, or read the directory "
                "of everyone's files."
            )
        singleton_indices = np.flatnonzero(self.sizes[self.group_indices] == 1)
        if len(singleton_indices):
            names = [
                f"{self.labels[self.group_indices[index]]!r} ({ids[index]})"
                for index in singleton_indices
            ]
            raise DataError(
                f"A group of one person has no spread to estimate: {format_list(names)}. "
                "Correct the label, merge the group with another, or remove the subject."
            )


def find_groups(subjects: pd.DataFrame, group: GroupColumns) -> Groups:
    """Partition `subjects` by the columns `group`. If `group` is None, return a single group."""
    names = [group] if isinstance(group, str) else list(group or [])
    if not names:
        return Groups(pd.DataFrame(index=[ALL_SUBJECTS_LABEL]), np.zeros(len(subjects), dtype=int))
    by_key = {normalize_header(column): column for column in subjects}
    factors = {}
    for requested_name in names:
        name = (
            requested_name
            if requested_name in subjects
            else by_key.get(normalize_header(requested_name))
        )
        if name is None:
            column_names = list(subjects) or ["none"]
            raise DataError(
                f"{format_unknown_name('group column', requested_name, column_names)} "
                "A group needs one value per subject: from the trials, from subjects=, or from "
                "age_groups=."
            )
        factors[name] = to_categorical(subjects[name])
        if factors[name].isna().any():
            raise DataError(
                f"Column {name!r} is empty for "
                f"{format_list(subjects.index[factors[name].isna()])}. "
                "Give them a group, or remove their trials."
            )
    grouped = pd.DataFrame(factors).groupby(list(factors), observed=True)
    group_levels = grouped.size().index.to_frame(index=False)
    labels = [", ".join(levels) for levels in group_levels.itertuples(index=False)]
    return Groups(group_levels.set_axis(labels), grouped.ngroup().to_numpy())
