"""Selection of rows by `read(where=...)`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from ..utils.messages import format_count, format_list
from ..utils.types import BoolArray
from .ids import parse_ids
from .parsing import detect_decimal_mark, factorize_cells, parse_labels, parse_untyped_column
from .raw_table import RawTable, to_list

type RowFilter = Mapping[str, object] | Callable[[pd.DataFrame], Any]


def parse_filter_column(raw_table: RawTable, name: str, decimal: str | None) -> pd.Series:
    """Return the column `name` for a user's function: numbers with NaN, or text with ""."""
    if name == "subject":
        column = pd.Series(parse_ids(raw_table), raw_table.frame.index)
    else:
        column = parse_untyped_column(raw_table.frame[name], decimal, ())
    is_text = pd.api.types.infer_dtype(column) in ("string", "categorical")
    return column.astype(object).fillna("").infer_objects() if is_text else column


def call_filter(function: Callable[[Any], Any], argument: object, description: str) -> Any:
    try:
        return function(argument)
    except Exception as error:
        raise DataError(
            f"The function of where= failed for {description}: {type(error).__name__}: {error}"
        ) from error


def match_table(
    raw_table: RawTable, function: Callable[[pd.DataFrame], Any], decimal: str | None
) -> BoolArray:
    """Return the mask that `function` computes from the table, which has both sets of headers."""
    columns = {name: parse_filter_column(raw_table, name, decimal) for name in raw_table.frame}
    columns |= {
        header: columns[name] for name, header in raw_table.headers.items() if header not in columns
    }
    table = pd.DataFrame(columns)
    result = call_filter(function, table, f"the table with the columns {format_list(table, 20)}")
    is_aligned = not isinstance(result, pd.Series) or result.index.equals(table.index)
    if (
        np.shape(result) != (len(table),)
        or not is_aligned
        or pd.api.types.infer_dtype(result) != "boolean"
    ):
        raise DataError(
            "The function of where= must return True or False for each row, in order, as "
            f"lambda rows: rows['phase'] != 'practice' does; got {type(result).__name__} of shape "
            f"{np.shape(result)}."
        )
    return pd.array(result, dtype="boolean").to_numpy(bool, na_value=False)


def match_function(
    raw_table: RawTable, name: str, function: Callable[[Any], Any], decimal: str | None
) -> BoolArray:
    """Return a mask of the rows whose value in the column `name` satisfies `function`."""
    codes, unique_values = factorize_cells(parse_filter_column(raw_table, name, decimal))
    values = [*unique_values.tolist(), *([np.nan] if (codes < 0).any() else [])]
    results = [call_filter(function, value, f"the value {value!r} of {name!r}") for value in values]
    return np.array(list(map(bool, results)))[codes]


def match_values(raw_table: RawTable, name: str, values: object) -> BoolArray:
    """Return a mask of the rows whose label in the column `name` is one of `values`."""
    labels = parse_labels(raw_table.frame[name])
    requested_labels = parse_labels(pd.Series(to_list(values), dtype=object))
    if unknown_labels := [
        label for label in requested_labels.categories if label not in labels.categories
    ]:
        raise DataError(
            f"{raw_table.name}: column {raw_table.headers.get(name, name)!r} never holds "
            f"{format_list(map(repr, unknown_labels))}. "
            f"Correct where=; it holds {format_list(map(repr, labels.categories))}."
        )
    return labels.isin(requested_labels.categories) | (
        labels.isna() & requested_labels.isna().any()
    )


def describe_filter(where: RowFilter) -> str:
    """Return `where` as a keyword argument, without the memory addresses of functions."""
    if not isinstance(where, Mapping):
        return "where=<function>"
    entries = (
        f"{header!r}: {'<function>' if callable(values) else repr(values)}"
        for header, values in where.items()
    )
    return f"where={{{', '.join(entries)}}}"


def filter_rows(
    raw_table: RawTable, where: RowFilter, decimal: str | None, notes: list[str]
) -> RawTable:
    """Return the rows that match every entry of `where`, and report the others in `notes`."""
    if isinstance(where, Mapping):
        is_kept = np.ones(len(raw_table.frame), dtype=bool)
        for header, values in where.items():
            name = raw_table.find_column(header, "where=")
            if callable(values):
                decimal = decimal or detect_decimal_mark(raw_table)
                is_kept &= match_function(raw_table, name, values, decimal)
            else:
                is_kept &= match_values(raw_table, name, values)
    elif callable(where):
        is_kept = match_table(raw_table, where, decimal or detect_decimal_mark(raw_table))
    else:
        raise DataError(
            "where must map columns to values, as in {'phase': 'test'}, or be a function of the "
            f"table; got {where!r}."
        )
    if not is_kept.any():
        raise DataError(f"No row of {raw_table.name} meets {describe_filter(where)}.")
    notes.append(
        f"{format_count(int(np.sum(~is_kept)), 'row')} set aside by {describe_filter(where)}."
    )
    ids = parse_ids(raw_table)
    if len(dropped_ids := ids.categories.difference(ids[is_kept].dropna().unique().astype(str))):
        notes.append(f"That leaves no trials of {format_list(dropped_ids)}.")
    return raw_table.select_rows(is_kept)
