"""Parsing of cells as numbers or labels, in any locale and spelling."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype, is_string_dtype

from ..utils.escaping import unescape_formula
from ..utils.labels import BOOLEAN_LABELS, normalize_label
from ..utils.messages import format_list
from ..utils.types import BoolArray, IndexArray
from .raw_table import RawTable

EMPTY_LABELS = ["", "na", "nan", "n/a", "#n/a", "null", "<na>"]
# The additional labels are valid names of groups, but not valid numbers or choices.
EMPTY_OUTCOME_LABELS = [*EMPTY_LABELS, "none", ".", "-"]
INVALID_NUMBER_MESSAGE = "cannot be read as a number"
DIGIT_GROUP_SEPARATORS = " \u00a0\u202f'’"
DECIMAL_SAMPLE_ROWS = 2000
SAMPLE_BLOCK_ROWS = 200


def factorize_cells(column: pd.Series) -> tuple[IndexArray, pd.Index]:
    """Return the codes and unique values of `column`, whose cells may be unhashable lists."""
    try:
        return pd.factorize(column)
    except TypeError, NotImplementedError:
        return pd.factorize(column.map(str, na_action="ignore"))


def build_number_pattern(decimal: str) -> str:
    """Return the regular expression for a number with the decimal mark `decimal`."""
    thousands = ("," if decimal == "." else ".") + DIGIT_GROUP_SEPARATORS
    integer_part = rf"[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+|[0-9]+"
    return (
        rf"[+−-]?(?:(?:{integer_part})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    )


def detect_decimal_mark(raw_table: RawTable) -> str | None:
    """Return the decimal mark of the unambiguous numbers in a sample of rows, or else None."""
    sample = raw_table.frame.drop(columns="subject", errors="ignore")
    step = max(SAMPLE_BLOCK_ROWS, len(sample) * SAMPLE_BLOCK_ROWS // DECIMAL_SAMPLE_ROWS)
    sample = pd.concat(
        [
            sample.iloc[start : start + SAMPLE_BLOCK_ROWS]
            for start in range(0, len(sample) + 1, step)
        ]
    )
    texts = [column.astype("str") for _, column in sample.items() if is_string_dtype(column)]
    counts = pd.concat([pd.Series(dtype="str"), *texts], ignore_index=True).value_counts()
    text = counts.index
    matches_point = text.str.fullmatch(build_number_pattern("."))
    matches_comma = text.str.fullmatch(build_number_pattern(","))
    unambiguous_counts = {
        ".": counts[matches_point & ~matches_comma].sum(),
        ",": counts[matches_comma & ~matches_point].sum(),
    }
    return (
        max(unambiguous_counts, key=unambiguous_counts.__getitem__)
        if any(unambiguous_counts.values())
        else None
    )


def parse_numbers(column: pd.Series, decimal: str | None) -> tuple[np.ndarray, BoolArray]:
    """Return the numbers in `column`, and a mask of the cells that are non-empty and invalid."""
    if is_numeric_dtype(column):
        return column.to_numpy(float, True, np.nan), np.zeros(len(column), dtype=bool)
    codes, unique_values = factorize_cells(column)
    text = pd.Series(unique_values).astype("str").str.strip().str.lower().replace(BOOLEAN_LABELS)
    is_valid = text.str.fullmatch(build_number_pattern(decimal or "."))
    if decimal == ".":
        is_valid |= text.str.fullmatch("[+-]?inf(?:inity)?")
    if decimal is None:
        # The comma in 1,234 is ambiguous, and the sample may have missed a decimal comma.
        is_valid &= ~text.str.contains(",", regex=False)
        # In a column of integers, the point in 1.234 is ambiguous too.
        has_point = is_valid & text.str.contains(".", regex=False)
        if (is_valid & ~has_point).any() and text[has_point].str.fullmatch(
            build_number_pattern(",")
        ).all():
            is_valid &= ~has_point
    thousands_mark = "." if decimal == "," else ","
    ungrouped = text[is_valid].str.replace(
        f"[{thousands_mark}{DIGIT_GROUP_SEPARATORS}+]", "", regex=True
    )
    numbers = np.full(len(unique_values) + 1, np.nan)
    numbers[:-1][is_valid] = (
        ungrouped.str.replace(",", ".").str.replace("−", "-").astype("float64[pyarrow]")
    )
    return numbers[codes], np.append(~is_valid & ~text.isin(EMPTY_OUTCOME_LABELS), False)[codes]


def parse_labels(column: pd.Series, missing: Collection[object] = ()) -> pd.Categorical:
    """Return the normalised labels of `column`, with NaN for empty cells and `missing` codes."""
    codes, unique_values = factorize_cells(column)
    missing_labels = {*EMPTY_OUTCOME_LABELS, *map(normalize_label, missing)}
    labels = [BOOLEAN_LABELS.get(label, label) for label in map(normalize_label, unique_values)]
    merged = pd.Categorical(
        [*(None if label in missing_labels else label for label in labels), None]
    )
    return merged[codes]


def convert_integer_labels(labels: pd.Categorical) -> pd.Categorical | np.ndarray:
    """Return `labels` as numbers if all are integers, and otherwise unchanged."""
    if not labels.categories.astype(str).str.fullmatch(r"-?\d{1,15}").all():
        return labels
    return take_by_code(labels.categories.to_numpy(float), labels.codes)


def read_numbers(
    raw_table: RawTable,
    name: str,
    decimal: str | None,
    missing: Collection[object],
    errors: list[str],
) -> np.ndarray:
    """Parse the column `name` as numbers, and append to `errors` if a cell is invalid."""
    column = raw_table.frame[name]
    numbers, is_invalid = parse_numbers(mask_missing_codes(column, missing), decimal)
    if is_invalid.any():
        examples = format_list(map(repr, column[is_invalid].map(str).unique()), 3)
        errors.append(
            f"{raw_table.describe_location(name, is_invalid)}: "
            f"{examples} {INVALID_NUMBER_MESSAGE}. "
            f"Correct it, declare it with missing={{{name!r}: ...}}, or give the decimal mark "
            "with decimal=."
        )
    return downcast_to_integer(numbers)


@np.errstate(invalid="ignore")
def downcast_to_integer(numbers: np.ndarray) -> np.ndarray:
    """Return `numbers` as int64 if that conversion is exact."""
    if numbers.dtype == np.int64:
        return numbers
    integers = numbers.astype(np.int64)
    return integers if np.array_equal(integers, numbers) else numbers


def take_by_code(numbers: np.ndarray, codes: IndexArray) -> np.ndarray:
    """Return `numbers[codes]`, with NaN where the code is -1."""
    numbers = np.append(numbers, np.nan) if (codes < 0).any() else numbers
    return downcast_to_integer(numbers).take(codes)


def mask_missing_codes(column: pd.Series, missing: Collection[object]) -> pd.Series:
    """Return `column` with NaN in place of the `missing` codes."""
    if not missing:
        return column
    codes, unique_values = factorize_cells(column)
    missing_labels = set(map(normalize_label, missing))
    return column.mask(
        np.array([*(normalize_label(value) in missing_labels for value in unique_values), False])[
            codes
        ]
    )


def widen_numbers(column: pd.Series) -> pd.Series:
    """Return `column` as int64 or float64, so that differences and products do not overflow."""
    fits_integer = column.dtype.kind in "iu" and not column.hasnans and column.max() < 2**63
    return column.astype(np.int64 if fits_integer else np.float64)


def parse_untyped_column(
    column: pd.Series, decimal: str | None, missing: Collection[object]
) -> pd.Series:
    """Parse a `column` that the task does not declare: as numbers if all cells are numeric."""
    column = mask_missing_codes(column, missing)
    if column.dtype.kind in "iuf":
        return widen_numbers(column)
    if column.dtype == object:
        column = column.infer_objects()
        if column.dtype.kind in "iuf":
            return widen_numbers(column)
    if not is_string_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    codes, unique_values = factorize_cells(column)
    unique_values = pd.Series(unique_values).astype("str")
    numbers, is_invalid = parse_numbers(unique_values, decimal)
    # Integers with a leading zero are identifiers, and true and false stay labels for grouping.
    if is_invalid.any() or unique_values.str.match(r"0\d+$|[TtFf]").any():
        labels = unique_values.mask(unique_values.str.lower().isin(EMPTY_LABELS))
        is_escaped = labels.str.startswith("'")
        if column.dtype == unique_values.dtype and not (is_escaped | labels.isna()).any():
            return column
        labels[is_escaped] = labels[is_escaped].map(unescape_formula)
        return pd.Series(labels.array.take(codes, allow_fill=True), index=column.index)
    return pd.Series(take_by_code(numbers, codes), index=column.index, copy=False)
