"""Detection of the header row of a text file or a sheet, and naming of its columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import DataError
from ..utils.labels import normalize_header
from ..utils.messages import format_list
from .request import Keys

SEPARATORS = ",;\t| "
HEADER_SEARCH_LINES = 50
NUMBER = re.compile(r"[+-]?[\d.,]*\d\.?(e[+-]?\d+)?|nan?", re.IGNORECASE)


class HeaderCandidate(NamedTuple):
    """The `fields` that one line has when it is split at `separator`."""

    line_index: int
    separator: str
    fields: list[str]


def split_line(line: str, separator: str) -> list[str]:
    trimmed = line.strip() if separator == " " else line
    cells = next(csv.reader([trimmed], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def iter_header_candidates(lines: Iterable[str]) -> Iterator[HeaderCandidate]:
    """Yield each of `lines`, split at each of `SEPARATORS`."""
    for line_index, line in enumerate(lines):
        # Truncation keeps a very long line within the csv module's field size limit.
        truncated_line = line[: csv.field_size_limit()]
        for separator in SEPARATORS:
            yield HeaderCandidate(line_index, separator, split_line(truncated_line, separator))


def count_matching_headers(fields: Sequence[str], header_keys: Keys) -> int:
    """Count the `header_keys` that occur among the normalised `fields`."""
    return len(header_keys & set(map(normalize_header, fields)))


def find_header(candidates: Iterable[HeaderCandidate], header_keys: Keys) -> HeaderCandidate:
    """Return the first candidate with the most `header_keys`, or else with the most fields."""

    def rank_candidate(candidate: HeaderCandidate) -> tuple[float, int, int]:
        match_count = count_matching_headers(candidate.fields, header_keys)
        # A title also splits at spaces, so that separator has a penalty.
        penalty = 0.5 if candidate.separator == " " else 0
        field_count = 0 if match_count else sum(map(bool, candidate.fields))
        if not match_count and field_count < 2:  # The line does not have this separator.
            penalty = 1
        return match_count - penalty, field_count, -candidate.line_index

    return max(candidates, key=rank_candidate)


def is_data_row(fields: Sequence[str]) -> bool:
    """Return whether at least half of the non-empty `fields` are numbers."""
    values = list(filter(None, fields))
    return bool(values) and 2 * sum(bool(NUMBER.fullmatch(value)) for value in values) >= len(
        values
    )


def validate_has_header(fields: Sequence[str], header_keys: Keys, file_name: str) -> None:
    """Raise a `DataError` if `fields`, the best candidate for the header, are a row of data."""
    if is_data_row(fields) and not count_matching_headers(fields, header_keys):
        raise DataError(
            f"{file_name} seems to have no header: its first row is {format_list(fields)}. Name "
            f"its {len(fields)} columns in order with header=[...]."
        )


def match_given_header(
    candidates: Iterable[HeaderCandidate], header: Sequence[str], file_name: str
) -> HeaderCandidate:
    """Return `header`, with the separator and the index of the line before the first trial."""
    by_separator: dict[str, list[HeaderCandidate]] = {}
    for candidate in candidates:
        if any(candidate.fields):
            by_separator.setdefault(candidate.separator, []).append(candidate)

    def has_field_count(line: HeaderCandidate) -> bool:
        return len(line.fields) >= len(header) and not any(line.fields[len(header) :])

    def rank_lines(lines: list[HeaderCandidate]) -> tuple[int, bool]:
        # With semicolons, a decimal comma can give the same number of fields.
        return sum(map(has_field_count, lines)), lines[0].separator not in (",", " ")

    lines = max(by_separator.values(), key=rank_lines, default=[])
    if not any(map(has_field_count, lines)):
        last_lines = [lines[-1] for lines in by_separator.values()]
        field_count = max((len(line.fields) for line in last_lines), default=0)
        raise DataError(
            f"header= has {len(header)} names, but the rows of {file_name} have {field_count} "
            "fields. Give one name for each column."
        )
    # In a table with numbers, a line without any is a title or a header.
    has_numbers = any(
        has_field_count(line) and any(map(NUMBER.fullmatch, line.fields)) for line in lines
    )

    def is_trial(line: HeaderCandidate) -> bool:
        if has_field_count(line):
            return not has_numbers or any(map(NUMBER.fullmatch, line.fields))
        return is_data_row(line.fields)

    first_line = next(filter(is_trial, lines))
    padding = [""] * (len(first_line.fields) - len(header))
    return HeaderCandidate(first_line.line_index - 1, first_line.separator, [*header, *padding])


def find_matching_rows(frame: pd.DataFrame, values: Sequence[str]) -> np.ndarray:
    """Return the indices of the rows of `frame` that equal `values`."""
    indices = np.flatnonzero(frame.iloc[:, 0] == values[0])
    for column_index in range(1, len(values)):
        if not len(indices):
            break
        indices = indices[(frame.iloc[indices, column_index] == values[column_index]).to_numpy()]
    return indices


def resolve_duplicate_headers(frame: pd.DataFrame, header_keys: Keys, name: str) -> pd.DataFrame:
    """Drop each copy of a column, and number the differing columns that share a header."""
    headers = list(frame.columns)
    first_indices: dict[str, int] = {}
    kept_indices = [
        index
        for index, header in enumerate(headers)
        if first_indices.setdefault(header, index) == index
        or not frame.iloc[:, index].equals(frame.iloc[:, first_indices[header]])
    ]
    headers = [headers[index] for index in kept_indices]
    validate_unique_headers(
        [item for item in headers if normalize_header(item) in header_keys], name
    )
    counts = Counter(headers)
    numbered_headers = [
        f"{header} (column {index + 1})" if counts[header] > 1 else header
        for index, header in zip(kept_indices, headers, strict=True)
    ]
    return frame.iloc[:, kept_indices].set_axis(numbered_headers, axis=1)


def apply_header(
    frame: pd.DataFrame, header: Sequence[str], header_keys: Keys, source_name: str
) -> pd.DataFrame:
    """Name the columns, and drop empty rows, repeats of `header` and empty unnamed columns."""
    is_kept = np.ones(len(frame), dtype=bool)
    for values in (header, [""] * len(header)):
        is_kept[find_matching_rows(frame, values)] = False
    if not is_kept.any():
        raise DataError(f"{source_name} has no rows below its header.")
    frame = frame if is_kept.all() else frame[is_kept]
    frame.columns = [name or f"unnamed {index + 1}" for index, name in enumerate(header)]
    unnamed_columns = frame.columns[[not name for name in header]]
    frame = frame.drop(columns=[name for name in unnamed_columns if (frame[name] == "").all()])
    if frame.columns.has_duplicates:
        return resolve_duplicate_headers(frame, header_keys, source_name)
    return frame


def validate_unique_headers(names: list[str], source_name: str) -> None:
    if duplicate_names := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(
            f"{source_name} has more than one column {format_list(duplicate_names)}. "
            f"Rename all but one."
        )
