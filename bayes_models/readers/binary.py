"""Readers of workbooks, Parquet and Arrow files, which index each table by row number."""

from pathlib import Path

import pandas as pd
import pyarrow.ipc

from ..errors import DataError
from ..utils.messages import format_list, format_unknown_name
from .frames import convert_arrow_table
from .headers import (
    HEADER_SEARCH_LINES,
    HeaderCandidate,
    apply_header,
    count_matching_headers,
    find_header,
    match_given_header,
    validate_has_header,
)
from .limits import validate_shape
from .qualtrics import drop_qualtrics_rows
from .request import FileTable, TableRequest, number_rows


def read_workbook(path: Path, request: TableRequest) -> FileTable:
    """Read the named sheet, or by default the sheet whose header has the most known columns."""
    from python_calamine import CalamineWorkbook

    sheet_name = request.table_name
    header_keys = request.header_keys
    with CalamineWorkbook.from_path(path) as workbook:
        if sheet_name is not None and sheet_name not in workbook.sheet_names:
            message = format_unknown_name("sheet", sheet_name, workbook.sheet_names)
            raise DataError(f"{path.name}: {message}")
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False)
            for name in ([sheet_name] if sheet_name else workbook.sheet_names)
        }
    headers = {}
    for name, sheet in sheets.items():
        first_rows = sheet.to_python(skip_empty_area=False, nrows=HEADER_SEARCH_LINES)
        candidates = [
            HeaderCandidate(index, "", [str(cell).strip() for cell in row])
            for index, row in enumerate(first_rows)
        ]
        if candidates and request.header is not None:
            headers[name] = match_given_header(candidates, request.header, path.name)
        elif candidates:
            headers[name] = find_header(candidates, header_keys)
    match_counts = {
        name: [
            count_matching_headers(header.fields, keys)
            for keys in (request.table_keys, header_keys)
        ]
        for name, header in headers.items()
    }
    best_names = [name for name in headers if match_counts[name] == max(match_counts.values())]
    if len(best_names) != 1:
        message = (
            f"the sheets {format_list(map(repr, best_names))} could each be meant"
            if best_names
            else "it is empty"
        )
        raise DataError(
            f"{path.name}: {message}. Name one as (path, sheet), or put the rows on one sheet."
        )
    sheet = sheets[best_names[0]]
    header = headers[best_names[0]]
    validate_has_header(header.fields, header_keys, path.name)
    validate_shape(sheet.total_height, sheet.total_width, path.name)
    body = sheet.to_python(skip_empty_area=False)[header.line_index + 1 :]
    row_numbers = pd.RangeIndex(len(body)) + header.line_index + 2
    frame = pd.DataFrame(body, row_numbers, range(len(header.fields)), object)
    frame = frame.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    table = drop_qualtrics_rows(apply_header(frame, header.fields, header_keys, path.name))
    return FileTable(table.frame.mask(table.frame == "").infer_objects(), notes=table.notes)


def read_parquet(path: Path, request: TableRequest) -> FileTable:
    """Read the Parquet file at `path`, and convert its named index levels to columns."""
    frame = pd.read_parquet(path)
    return FileTable(number_rows(frame.reset_index(drop=not any(frame.index.names))))


def read_arrow(path: Path, request: TableRequest) -> FileTable:
    with pyarrow.ipc.open_file(path) as file:
        table = file.read_all()
    table.validate(full=True)  # Reading does not check the offsets of strings.
    return FileTable(number_rows(convert_arrow_table(table)))
