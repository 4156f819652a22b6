"""The input and the output of every file reader."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from ..utils.labels import normalize_header

type Keys = frozenset[str]
# This maps a column's header to the label of each of its codes.
type ValueLabels = Mapping[str, Mapping[object, str]]


def make_keys(headers: Iterable[object]) -> Keys:
    """Return the set of the normalised `headers`."""
    return frozenset(map(normalize_header, headers))


@dataclass(frozen=True)
class TableRequest:
    """The description by which a reader finds one table in a file. Keys are normalised headers."""

    header_keys: Keys = frozenset()  # These are all known columns. They identify the header row.
    table_keys: Keys = frozenset()  # These distinguish the table from others in the source.
    outcome_keys: Keys = frozenset()  # These vary by trial, so a scalar cannot supply them.
    subject_keys: Keys = frozenset()
    session_keys: Keys = frozenset()
    header: Sequence[str] | None = None  # These are the column names of a file that has none.
    table_name: str | None = None  # This is the name of a sheet, variable or field.
    ignored_paths: frozenset[str] = frozenset()  # A directory's tables exclude these real paths.
    is_only_file: bool = True


@dataclass(frozen=True)
class FileTable:
    """One file's table, indexed by row number."""

    frame: pd.DataFrame
    is_log: bool = False  # If True, the rows are in the order in which the trials were run.
    notes: Sequence[str] = ()
    value_labels: ValueLabels = field(default_factory=dict)


def number_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` indexed by row number, starting at 1."""
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
