"""Encoded trials in the layout that the kernel reads.

Every value is a float, and NaN means missing. Each column is contiguous, so a column that a model
never reads has no cost. Task settings are also columns, and may differ between subjects.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..utils.types import BoolArray, FloatArray, IndexArray

# This column has a session's trial count on its first trial. Saved fits store the name.
SESSION_LENGTH = "stretch"

# None selects all subjects.
type SubjectSelection = Sequence[int] | np.ndarray | None


@dataclass(frozen=True, eq=False)
class TrialMatrix:
    """Encoded trials, ordered by subject and then chronologically."""

    names: tuple[str, ...]
    values: FloatArray  # The shape is (column, trial).
    starts: IndexArray  # Subject i has the trials starts[i]:starts[i + 1].
    # This maps each binary column with no declared option 1 to its sorted labels.
    undirected: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __getitem__(self, name: str) -> FloatArray:
        return self.values[self.names.index(name)]

    def __len__(self) -> int:
        return self.values.shape[1]

    @property
    def subject_count(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def subject_indices(self) -> IndexArray:
        """The subject index of each trial."""
        return np.repeat(np.arange(self.subject_count), np.diff(self.starts))

    @property
    def position(self) -> IndexArray:
        """The zero-based index of each trial within its subject's trials."""
        position = np.arange(len(self))
        position -= self.starts[:-1].repeat(np.diff(self.starts))
        return position

    @property
    def is_first_trial(self) -> BoolArray:
        """Whether each trial is the first of a subject, or of a session that restarts the model."""
        if SESSION_LENGTH in self.names:
            return ~np.isnan(self[SESSION_LENGTH])
        return self.position == 0

    def resolve_subject_indices(self, subject_indices: SubjectSelection) -> IndexArray:
        """Return `subject_indices` as a bounds-checked array. None selects all subjects."""
        return np.arange(self.subject_count)[
            slice(None) if subject_indices is None else subject_indices
        ]

    def with_columns(self, columns: Mapping[str, ArrayLike]) -> TrialMatrix:
        """Return a copy in which `columns` are replaced or added."""
        names = tuple(dict.fromkeys([*self.names, *columns]))
        values = np.empty((len(names), len(self)))
        for index, name in enumerate(names):
            values[index] = columns[name] if name in columns else self[name]
        return replace(self, names=names, values=values)

    def select_subjects(self, mask: BoolArray) -> TrialMatrix:
        """Return the trials of the subjects in `mask`, which has shape (subject,)."""
        return self.select_trials(mask[self.subject_indices])

    def select_trials(self, mask: BoolArray) -> TrialMatrix:
        """Return the trials in `mask`, of shape (trial,), dropping subjects that have none."""
        trial_counts = np.bincount(self.subject_indices[mask])
        starts = np.concatenate([[0], trial_counts[trial_counts > 0].cumsum()])
        return replace(self, values=np.ascontiguousarray(self.values[:, mask]), starts=starts)

    def lag_values(self, values: np.ndarray) -> FloatArray:
        """Shift `values` by one trial, with NaN at each new subject or session and after a gap."""
        lagged = np.concatenate([[np.nan], values[:-1]])
        lagged[self.starts[:-1]] = np.nan
        if "trial" in self.names:
            lagged[1:][np.diff(self["trial"]) != 1] = np.nan
        if "session" in self.names:
            lagged[1:][np.diff(self["session"]) != 0] = np.nan
        return lagged

    def sum_by_subject(self, values: np.ndarray) -> FloatArray:
        """Return each subject's sum of `values`, which has shape (trial,)."""
        return np.add.reduceat(values, self.starts[:-1], dtype=float)

    def average_by_subject(self, values: np.ndarray, where: ArrayLike = True) -> FloatArray:
        """Return each subject's mean of the non-NaN `values` in `where`, or NaN if it has none."""
        is_included = ~np.isnan(values) & np.asarray(where)
        with np.errstate(invalid="ignore"):
            return self.sum_by_subject(np.where(is_included, values, 0.0)) / self.sum_by_subject(
                is_included
            )
