"""The mutable state of a data set while it is encoded and validated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..errors import DataError
from ..kernel.trial_matrix import TrialMatrix
from ..utils.messages import format_list
from ..utils.types import BoolArray, IndexArray
from .confirmations import Confirmations


@dataclass
class DataBuilder:
    """The argument of `Task.prepare`: encoded trials, with the notes and errors so far.

    Attributes
    ----------
    rows : TrialMatrix
        The encoded trials, sorted by subject and then by trial.
    trials : DataFrame
        The input in its original order, with the user's labels and additional columns.
    order : ndarray of shape (trial_count,)
        The sort order: `rows` encodes ``trials.iloc[order]``.
    describe_location : callable
        Formats a column name and a mask of `rows` as a location in the input.
    meanings : mapping of str to object
        The declared label that means 1 in each binary choice column, or None.
    headers : mapping of str to str
        The source header of each canonical column.
    undirected : dict of str to tuple of str
        The labels of each two-option column in which no label is known to mean 1.
    labels : dict of str to list of str
        The labels of each choice column, indexed by code.
    """

    rows: TrialMatrix
    trials: pd.DataFrame
    order: IndexArray
    subjects: pd.DataFrame
    describe_location: Callable[[str, BoolArray], str]
    positive_labels: Mapping[str, object]
    headers: Mapping[str, str]
    confirmations: Confirmations
    undirected: dict[str, tuple[str, ...]] = field(default_factory=dict)
    labels: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @cached_property
    def _is_unsorted(self) -> bool:
        return not (self.order[1:] > self.order[:-1]).all()

    def get_column(self, name: str) -> pd.Series:
        """Return the input column `name`, with its original values, in the order of `rows`."""
        column = self.trials[name]
        if not self._is_unsorted:
            return column
        return pd.Series(column.array.take(self.order), name=name, copy=False)

    def set(self, columns: Mapping[str, ArrayLike]) -> None:
        """Replace or add `columns` in `rows`."""
        if not set(columns) <= set(self.rows.names):
            self.rows = self.rows.with_columns(columns)
            return
        # A view of `rows` is copied first, because an earlier assignment could overwrite it.
        is_view = partial(np.may_share_memory, self.rows.values)
        independent_columns = {
            name: np.copy(values) if is_view(values) else values for name, values in columns.items()
        }
        for name, values in independent_columns.items():
            self.rows[name][:] = values

    def refuse(self, column: str, where: BoolArray, problem: str) -> None:
        """Add the error `problem` for `column`, if the trial mask `where` selects any trial."""
        if where.any():
            self.errors.append(f"{self.describe_location(column, where)}: {problem}")

    def raise_errors(self) -> None:
        """Raise one `DataError` with all of `errors`, if there are any."""
        if self.errors:
            raise DataError("\n".join(self.errors))

    def format_subjects(self, mask: BoolArray) -> str:
        """Format the IDs that `mask`, of shape (subject_count,), selects."""
        return format_list(self.subjects.index[mask])
