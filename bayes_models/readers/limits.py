"""Limits on the size of the input, which are far above the size of real studies."""

from dataclasses import dataclass
from typing import Literal

from ..errors import DataError

type Quantity = Literal["bytes", "rows", "columns", "cells", "bytes in one row", "subjects"]

LIMITS: dict[Quantity, int] = {
    "bytes": 2 * 10**9,
    "rows": 10_000_000,
    "columns": 50_000,
    "cells": 500_000_000,
    "bytes in one row": 10_000_000,
    "subjects": 100_000,
}


def enforce_limit(quantity: Quantity, count: int, source_name: str) -> None:
    """Raise a `DataError` that names `source_name` if `count` exceeds the limit on `quantity`."""
    if count > LIMITS[quantity]:
        raise DataError(
            f"{source_name} has over {LIMITS[quantity]:,} {quantity}, which is the limit. Keep "
            "only the rows and columns that you need, or split the study."
        )


@dataclass(frozen=True)
class TableSize:
    """The size of a file's contents, measured without loading them. An unknown count is 0."""

    byte_count: int = 0  # This is the size after decompression.
    row_count: int = 0
    cell_count: int = 0

    def __add__(self, other: TableSize) -> TableSize:
        return TableSize(
            self.byte_count + other.byte_count,
            self.row_count + other.row_count,
            self.cell_count + other.cell_count,
        )

    def enforce_limits(self, source_name: str) -> None:
        enforce_limit("rows", self.row_count, source_name)
        enforce_limit("cells", self.cell_count, source_name)
        enforce_limit("bytes", self.byte_count, f"Unpacked, {source_name}")


def validate_shape(row_count: int, column_count: int, source_name: str) -> None:
    TableSize(row_count=row_count, cell_count=row_count * column_count).enforce_limits(source_name)
    enforce_limit("columns", column_count, source_name)
