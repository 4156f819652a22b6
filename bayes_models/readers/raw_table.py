"""An unparsed input table, with the source file and row number of each row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ..errors import DataError
from ..utils.labels import normalize_header
from ..utils.messages import format_list, format_unknown_name
from ..utils.types import BoolArray, IndexArray
from .request import ValueLabels


def to_list(value: object) -> list:
    return list(value) if isinstance(value, list | tuple | set | np.ndarray) else [value]


@dataclass(frozen=True)
class RawTable:
    frame: pd.DataFrame
    name: str
    file_names: list[str]
    file_indices: IndexArray
    row_numbers: pd.Index  # These are spreadsheet row numbers, or a DataFrame's index labels.
    headers: Mapping[str, str]  # This maps each canonical name to its source header.
    is_log: bool = False  # If True, the format keeps the rows in the order in which they ran.
    notes: tuple[str, ...] = ()
    value_labels: ValueLabels = field(default_factory=dict)

    def describe_location(self, column: str, mask: BoolArray) -> str:
        """Return the file, `column` and rows of `mask`, as the prefix of an error message."""
        row_indices = np.flatnonzero(mask)
        file_indices = self.file_indices[row_indices]
        row_numbers = self.row_numbers[row_indices[file_indices == file_indices[0]]]
        noun = "rows" if len(row_numbers) > 1 else "row"
        location = (
            f"{self.file_names[file_indices[0]]}, column {self.headers.get(column, column)!r}, "
            f"{noun} {format_list(row_numbers, 5)}"
        )
        if other_file_count := len(np.unique(file_indices)) - 1:
            return f"{location} (and in {other_file_count} more of the files)"
        return location

    def select_rows(self, selection: BoolArray | IndexArray) -> RawTable:
        """Return the rows that `selection`, a mask or an array of indices, selects."""
        return replace(
            self,
            frame=self.frame.iloc[selection],
            file_indices=self.file_indices[selection],
            row_numbers=self.row_numbers[selection],
        )

    def list_spellings(self, name: str) -> set[str]:
        return {normalize_header(name), normalize_header(self.headers.get(name, name))}

    def find_column(self, header: str, keyword: str = "") -> str:
        """Return the column whose canonical name or source header matches `header`.

        If there is none, return "", or raise a `DataError` if the calling `keyword` is specified.
        """
        names = [
            name for name in self.frame if normalize_header(header) in self.list_spellings(name)
        ]
        if keyword and not names:
            raise DataError(
                f"{keyword} in {self.name}: {format_unknown_name('column', header, self.frame)}"
            )
        return header if header in names else next(iter(names), "")

    def with_canonical_names(
        self,
        canonical_names: Iterable[str],
        columns: Mapping[str, list[str]],
        aliases: Mapping[str, list[str]],
    ) -> RawTable:
        """Rename columns to `canonical_names`, by the mapping `columns` or else by `aliases`."""
        headers: dict[str, str] = {}
        for canonical_name in dict.fromkeys([*columns, *canonical_names]):
            for spelling in columns.get(canonical_name) or [
                canonical_name,
                *aliases.get(canonical_name, []),
            ]:
                unmapped_names = [name for name in self.frame if name not in headers.values()]
                matches = [name for name in unmapped_names if name == spelling] or [
                    name
                    for name in unmapped_names
                    if normalize_header(name) == normalize_header(spelling)
                ]
                if len(matches) > 1:
                    raise DataError(
                        f"{self.name}: {format_list(map(repr, matches))} could each be "
                        f"{canonical_name!r}. Say which with columns={{{canonical_name!r}: ...}}."
                    )
                if matches:
                    headers[canonical_name] = matches[0]
                    break
        # An unmapped column whose header equals a canonical name gets a suffix.
        new_names = {name: f"{name} (original)" for name in headers if name in self.frame}
        new_names |= {
            source_name: canonical_name for canonical_name, source_name in headers.items()
        }
        return replace(self, frame=self.frame.rename(columns=new_names), headers=headers)

    def require_columns(self, names: Iterable[str], columns: Mapping[str, list[str]]) -> None:
        """Raise a `DataError` that lists each of `names` that is not a column."""
        errors = [
            f"{self.name}: "
            f"{format_unknown_name('column', columns.get(name, [name])[0], self.frame)} "
            f"Name the column that holds {name} with columns={{{name!r}: ...}}."
            for name in names
            if name not in self.frame
        ]
        if errors:
            raise DataError("\n".join(errors))
