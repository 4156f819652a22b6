"""Conversion of tables in memory, from pandas, Polars or Arrow, to raw tables."""

from collections.abc import Collection
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow

from ..errors import DataError
from ..utils.labels import normalize_header
from .headers import validate_unique_headers
from .limits import TableSize
from .raw_table import RawTable


@runtime_checkable
class ArrowTable(Protocol):
    """A table that exports Arrow's stream interface, as those of pandas, Polars and PyArrow do."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


def convert_arrow_table(table: pyarrow.Table) -> pd.DataFrame:
    """Return `table` as a DataFrame, with the named levels of a pandas index as columns."""
    # pandas needs signed dictionary indices and plain strings, which Polars does not export.
    for index, column in enumerate(table.columns):
        if pyarrow.types.is_dictionary(column.type):
            value_type = column.type.value_type
            if pyarrow.types.is_string_view(value_type):
                value_type = pyarrow.large_string()
            data_type = pyarrow.dictionary(pyarrow.int32(), value_type, column.type.ordered)
            table = table.set_column(index, table.column_names[index], column.cast(data_type))
    frame = table.to_pandas()
    return frame.reset_index(drop=not any(frame.index.names))


def import_arrow_table(source: ArrowTable, name: str) -> pd.DataFrame:
    try:
        table = pyarrow.table(source)
        TableSize(0, table.num_rows, table.num_rows * table.num_columns).enforce_limits(name)
        return convert_arrow_table(table)
    except pyarrow.ArrowException as error:
        raise DataError(f"{name} cannot be converted to pandas ({error!s:.100}).") from None


def normalize_frame(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return `frame` with stripped, unique string headers and without empty rows."""
    table = frame.set_axis([str(column).strip() for column in frame.columns], axis=1)
    validate_unique_headers(list(table.columns), name)
    if (is_empty := table.isna().all(axis=1)).all():
        raise DataError(f"There are no rows in {name}.")
    return table[~is_empty.to_numpy()] if is_empty.any() else table


def from_frame(frame: pd.DataFrame, expected_headers: Collection[str], name: str) -> RawTable:
    """Wrap `frame`, and convert its index levels in `expected_headers` to columns."""
    TableSize(row_count=len(frame), cell_count=frame.size).enforce_limits(name)
    frame = pd.DataFrame(frame, copy=False).copy(deep=False)
    for level in frame.index.names:
        if level not in frame and normalize_header(level) in map(
            normalize_header, expected_headers
        ):
            frame[level] = frame.index.get_level_values(level)
    # Level names would clash with columns of the same name.
    table = normalize_frame(frame.rename_axis([None] * frame.index.nlevels), name)
    return RawTable(table, name, [name], np.zeros(len(table), dtype=np.intp), table.index, {})
