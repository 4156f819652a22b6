"""Reader of delimited text, optionally gzipped. Cells are returned as strings."""

import csv
import gzip
import io
import math
import re
from collections.abc import Buffer, Callable
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd
import pyarrow
import pyarrow.csv

from ..errors import DataError
from ..utils.messages import format_list
from .headers import (
    HEADER_SEARCH_LINES,
    apply_header,
    find_header,
    iter_header_candidates,
    match_given_header,
    split_line,
    validate_has_header,
)
from .limits import validate_shape
from .qualtrics import drop_qualtrics_rows
from .request import FileTable, TableRequest

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|$)")
MAX_REPORTED_ROWS = 5
MIN_BLOCK_BYTES = 2**24  # A block must exceed the limit on the bytes in one row.
# Each block costs a fixed amount of memory for every column.
BLOCK_BYTES_PER_COLUMN = 2**13


def open_binary(path: Path) -> io.BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def count_lines(content: bytes) -> int:
    """Count the line endings in `content`, which may be LF, CR LF or CR."""
    return max(content.count(b"\n"), content.count(b"\r") if b"\r" in content else 0)


def decode_text(content: bytes, file_name: str) -> str:
    # The first encoding that decodes `content` is used: a BOM's, UTF-8, then Windows-1252.
    # A one-character sample and no threshold disable the ranking by language, which classifies
    # short UTF-8 files as Windows-1252. The entire file is still decoded strictly.
    match = charset_normalizer.from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise DataError(
            f"{file_name} is not a text file in a supported encoding. Save it as CSV UTF-8."
        )
    return str(match)


def load_text(path: Path) -> str:
    with open_binary(path) as stream:
        return decode_text(stream.read(), path.name)


def align_header(header: list[str], separator: str, lines: list[str]) -> list[str]:
    """Return `header` with as many fields as the rows `lines`, if they differ by convention.

    R's write.table starts each row with a name, for which the header has no field. Other programs
    end only the header, or only the rows, with a separator.
    """
    lines = [line for line in lines if line.strip()]
    # The csv module limits the length of a field, and an odd quote starts a cell of several lines.
    if any(len(line) > csv.field_size_limit() or line.count('"') % 2 for line in lines):
        return header
    rows = [split_line(line, separator) for line in lines]
    field_counts = set(map(len, rows))
    if field_counts == {len(header) - 1} and not header[-1]:
        return header[:-1]
    if field_counts != {len(header) + 1}:
        return header
    if not any(row[-1] for row in rows):
        return [*header, ""]
    are_names = separator in " \t" or all(line.startswith('"') for line in lines)
    return ["", *header] if are_names and len({row[0] for row in rows}) == len(rows) else header


def read_text(path: Path, request: TableRequest) -> FileTable:
    """Read the text file at `path`, indexed by row number."""
    content = load_text(path).encode()
    matches = list(islice(LINE.finditer(content), 2 * HEADER_SEARCH_LINES))
    lines = [match[1].decode() for match in matches]
    candidates = iter_header_candidates(lines[:HEADER_SEARCH_LINES])
    if request.header is None:
        line_index, separator, header = find_header(candidates, request.header_keys)
        validate_has_header(header, request.header_keys, path.name)
        if len(lines[line_index]) > csv.field_size_limit():
            header = split_line(lines[line_index], separator)
        header = align_header(header, separator, lines[line_index + 1 :][:HEADER_SEARCH_LINES])
    else:
        line_index, separator, header = match_given_header(candidates, request.header, path.name)
    # The parser expands each blank line to a full row of empty cells.
    validate_shape(count_lines(content) - line_index - 1, len(header), path.name)
    body: Buffer = memoryview(content)[matches[line_index].end() if line_index >= 0 else 0 :]
    if not re.search(rb"\S", body):
        raise DataError(f"{path.name} has no rows below its header.")
    if separator == " ":
        body = re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", body)
    cells = split_cells(body, separator, b'"' in content, len(header), path.name, line_index + 2)
    # Stripping takes a sixth of the read, and most large files have nothing to strip.
    if not content.isascii() or any(byte in content for byte in b' \t"'):
        cells = cells.apply(lambda column: column.str.strip())
    return drop_qualtrics_rows(apply_header(cells, header, request.header_keys, path.name))


def explain_invalid_row(row: pyarrow.csv.InvalidRow, body: Buffer) -> str:
    """Return the known or possible cause of the number of fields in `row`, and the remedy."""
    if row.actual_columns > row.expected_columns:
        return (
            "The cause is not known: a cell may hold the separator without quotes, or the header "
            "may lack a name. Correct those rows, or name every column with header=."
        )
    row_bytes = row.text.encode()
    if bytes(memoryview(body)[-len(row_bytes) :]) == row_bytes:
        return (
            "The file ends within this row, so it is cut short. Copy it again, or remove the row."
        )
    return "Complete those rows, with an empty cell for a missing value, or remove them."


def split_cells(
    body: Buffer,
    separator: str,
    has_quotes: bool,
    column_count: int,
    file_name: str,
    first_row_number: int,
) -> pd.DataFrame:
    """Parse `body` into `column_count` string columns, indexed from `first_row_number`."""
    invalid_rows: list[pyarrow.csv.InvalidRow] = []
    skipped_indices: list[int] = []

    def record_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(separator, "").strip():
            invalid_rows.append(row)
        skipped_indices.append(row.number - 1)
        return "skip" if len(invalid_rows) < MAX_REPORTED_ROWS else "error"

    def parse_body(handler: Callable[[pyarrow.csv.InvalidRow], str] | None) -> pyarrow.Table:
        names = list(map(str, range(column_count)))
        return pyarrow.csv.read_csv(
            pyarrow.py_buffer(body),
            # PyArrow reports the numbers of invalid rows only in single-threaded mode.
            pyarrow.csv.ReadOptions(
                column_names=names,
                use_threads=handler is None,
                block_size=max(MIN_BLOCK_BYTES, column_count * BLOCK_BYTES_PER_COLUMN),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pyarrow.large_string()), check_utf8=False
            ),
        )

    parser_error = ""
    for handler in (None, record_invalid_row):
        try:
            table = parse_body(handler)
            parser_error = ""
            break
        except pyarrow.ArrowInvalid as error:
            parser_error = str(error)
    if invalid_rows:
        row_numbers = [row.number + first_row_number - 1 for row in invalid_rows]
        raise DataError(
            f"{file_name}, row {format_list(row_numbers)}: found "
            f"{invalid_rows[0].actual_columns} fields where the header has {column_count} "
            f"({invalid_rows[0].text[:60]!r}). {explain_invalid_row(invalid_rows[0], body)}"
        )
    if parser_error:
        raise DataError(
            f"{file_name} is not a table ({parser_error:.100}). Look for an unclosed quote."
        )
    frame = table.to_pandas()
    return frame.set_axis(
        pd.RangeIndex(
            first_row_number, first_row_number + len(frame) + len(skipped_indices)
        ).delete(skipped_indices)
    )
