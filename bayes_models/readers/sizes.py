"""Measurement of files in bounded memory, so that a file above the limits is never loaded."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

import numpy as np
import pyarrow.compute
import pyarrow.ipc
import pyarrow.parquet

from ..errors import DataError
from .delimited import open_binary
from .headers import HEADER_SEARCH_LINES, SEPARATORS
from .limits import TableSize, enforce_limit, validate_shape

BLOCK_BYTES = 2**18  # A block fits in the CPU cache.
# A sheet is loaded as a full rectangle from A1 to its last cell, at 32 bytes a cell.
MAX_SPARSE_SHEET_CELLS = 10_000_000
MIN_FILLED_PROPORTION = 0.05
XLSX_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')
ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


def count_separators(codes: np.ndarray) -> dict[str, int]:
    """Count the characters that can end a cell. A run of spaces counts once."""
    counts = {mark: int(np.count_nonzero(codes == ord(mark))) for mark in SEPARATORS + "\r\n"}
    if counts[" "]:
        is_space = codes == ord(" ")
        counts[" "] = int(np.count_nonzero(is_space[1:] > is_space[:-1]))
    return counts


def measure_text(path: Path) -> TableSize:
    """Measure the text file at `path`, estimating its cells from the most frequent separator."""
    counts: Counter[str] = Counter()
    size = TableSize()
    line_bytes = 0
    with open_binary(path) as stream:
        while block := stream.read(BLOCK_BYTES):
            block_counts = count_separators(np.frombuffer(block, np.uint8))
            counts.update(block_counts)
            has_line_end = block_counts["\n"] or block_counts["\r"]
            line_bytes = 0 if has_line_end else line_bytes + len(block)
            enforce_limit("bytes in one row", line_bytes, path.name)
            row_count = max(counts["\n"], counts["\r"], HEADER_SEARCH_LINES) - HEADER_SEARCH_LINES
            cell_count = row_count + max(counts[mark] for mark in SEPARATORS)
            size = TableSize(size.byte_count + len(block), row_count, cell_count)
            size.enforce_limits(path.name)
    return size


def count_bytes(path: Path, row_mark: bytes, cell_mark: bytes, marks_per_row: int = 1) -> TableSize:
    """Measure a text file whose rows and cells are counted by the bytes that mark them."""
    size = TableSize()
    with open_binary(path) as stream:
        while block := stream.read(BLOCK_BYTES):
            row_count = block.count(row_mark) // marks_per_row
            size += TableSize(len(block), row_count, block.count(cell_mark))
            size.enforce_limits(path.name)
    return size


@dataclass
class SheetExtent:
    """The last row and column that hold a value, and the number of values."""

    row_count: int = 0
    column_count: int = 0
    value_count: int = 0

    def include_values(self, last_row: int, last_column: int, value_count: int) -> None:
        self.row_count = max(self.row_count, last_row)
        self.column_count = max(self.column_count, last_column)
        self.value_count += value_count


def parse_column_letters(letters: bytes) -> int:
    return sum((code - ord("@")) * 26**power for power, code in enumerate(reversed(letters)))


def measure_xlsx_sheet(stream: IO[bytes]) -> SheetExtent:
    """Measure the sheet in `stream`, ignoring <dimension>, which counts empty formatted cells."""
    extent = SheetExtent()
    remainder = b""
    while block := stream.read(BLOCK_BYTES):
        # Split between rows, so that no cell's tag is split.
        rows, _, remainder = (remainder + block).rpartition(b"row>")
        remainder = remainder[-16 * BLOCK_BYTES :]
        if cells := XLSX_FILLED_CELL.findall(rows):
            columns, row_numbers = zip(*cells, strict=True)
            last_column = max(map(parse_column_letters, set(columns)))
            extent.include_values(max(map(int, set(row_numbers))), last_column, len(cells))
    return extent


def measure_ods_sheets(stream: IO[bytes]) -> Iterator[SheetExtent]:
    extent = SheetExtent()
    row_count = 0
    for _, element in ElementTree.iterparse(stream):
        if element.tag == f"{ODS_TABLE}table-row":
            row_repeats = int(element.get(f"{ODS_TABLE}number-rows-repeated", 1))
            row_count += row_repeats
            column_count = 0
            for cell in element:
                column_repeats = int(cell.get(f"{ODS_TABLE}number-columns-repeated", 1))
                column_count += column_repeats
                if ODS_VALUE_TYPE in cell.attrib:
                    extent.include_values(row_count, column_count, row_repeats * column_repeats)
            element.clear()
        elif element.tag == f"{ODS_TABLE}table":
            yield extent
            extent = SheetExtent()
            row_count = 0


def measure_sheets(archive: zipfile.ZipFile) -> Iterator[SheetExtent]:
    for name in archive.namelist():
        with archive.open(name) as stream:
            if name == "content.xml":
                yield from measure_ods_sheets(stream)
            elif re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                yield measure_xlsx_sheet(stream)


def measure_workbook(path: Path) -> TableSize:
    if not zipfile.is_zipfile(path):  # An .xls sheet has at most 65,536 x 256 cells.
        return TableSize(path.stat().st_size)
    with zipfile.ZipFile(path) as archive:
        size = TableSize(sum(member.file_size for member in archive.infolist()))
        size.enforce_limits(path.name)
        extents = list(measure_sheets(archive))
    for extent in extents:
        cell_count = extent.row_count * extent.column_count
        if cell_count > max(MAX_SPARSE_SHEET_CELLS, extent.value_count / MIN_FILLED_PROPORTION):
            raise DataError(
                f"{path.name} has a sheet that reaches row {extent.row_count:,} and column "
                f"{extent.column_count:,}, with only {extent.value_count:,} values in its "
                f"{cell_count:,} cells. The limit for an almost empty sheet is "
                f"{MAX_SPARSE_SHEET_CELLS:,} cells. Delete the cells far from the table."
            )
        size += TableSize(cell_count=cell_count)
    return size


def measure_parquet_text(path: Path, column_names: list[str]) -> Iterator[int]:
    """Yield the decoded bytes of each batch of text, which a file may store once and repeat."""
    with pyarrow.parquet.ParquetFile(path, read_dictionary=column_names) as file:
        for name in column_names:
            for batch in file.iter_batches(columns=[name]):
                column = batch.column(0)
                lengths = pyarrow.compute.binary_length(column.dictionary).take(column.indices)
                yield pyarrow.compute.sum(lengths, min_count=0).as_py()


def measure_parquet(path: Path) -> TableSize:
    metadata = pyarrow.parquet.read_metadata(path)
    validate_shape(metadata.num_rows, metadata.num_columns, path.name)
    row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    # Each element of a list counts as a cell.
    cell_count = sum(
        row_group.column(index).num_values
        for row_group in row_groups
        for index in range(metadata.num_columns)
    )
    encoded_bytes = sum(row_group.total_byte_size for row_group in row_groups)
    TableSize(encoded_bytes, metadata.num_rows, cell_count).enforce_limits(path.name)
    text_types = [
        pyarrow.string(),
        pyarrow.large_string(),
        pyarrow.binary(),
        pyarrow.large_binary(),
    ]
    schema = metadata.schema.to_arrow_schema()
    text_names = [field.name for field in schema if field.type in text_types]
    text_bytes = sum(measure_parquet_text(path, text_names))
    return TableSize(max(encoded_bytes, text_bytes), metadata.num_rows, cell_count)


def measure_arrow(path: Path) -> TableSize:
    from pyarrow import dataset

    table = dataset.dataset(path, format="ipc")
    row_count = table.count_rows()
    validate_shape(row_count, len(table.schema), path.name)
    size = TableSize(0, row_count, row_count * len(table.schema))
    with pyarrow.ipc.open_file(path) as file:
        for index in range(file.num_record_batches):
            size += TableSize(file.get_batch(index).nbytes)
            size.enforce_limits(path.name)
    return size
