"""Loading of a raw table from a file, a directory, a glob pattern or a table in memory."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import DataError
from ..utils.labels import normalize_header
from ..utils.messages import format_count, format_list
from .discovery import find_files
from .formats import DataFile
from .frames import ArrowTable, from_frame, import_arrow_table
from .headers import validate_unique_headers
from .limits import TableSize, enforce_limit, validate_shape
from .raw_table import RawTable
from .request import FileTable, Keys, TableRequest, ValueLabels, make_keys

# A tuple holds a path and the name of a sheet, variable or field.
type Source = str | os.PathLike | pd.DataFrame | ArrowTable | tuple[str | os.PathLike, str]

PSYCHOPY_KEY = "psychopyversion"


def split_source(source: Source) -> tuple[object, str | None]:
    """Return the location of `source`, and the name of its table if it has one."""
    return source if isinstance(source, tuple) and len(source) == 2 else (source, None)


def read_files(paths: list[Path], request: TableRequest, source_name: str) -> list[FileTable]:
    """Read `paths`, after checking their total size against the limits."""
    enforce_limit("bytes", sum(path.stat().st_size for path in paths), source_name)
    files = list(map(DataFile.from_path, paths))
    total_size = TableSize()
    for file in files:
        total_size += file.measure_size()
        total_size.enforce_limits(source_name)
    tables = []
    row_count = 0
    column_keys: set[str] = set()
    for file in files:
        tables.append(file.read_table(request))
        # After concatenation, every row has the union of the files' columns.
        row_count += len(tables[-1].frame)
        column_keys |= {
            normalize_header(name) if normalize_header(name) in request.header_keys else name
            for name in tables[-1].frame
        }
        validate_shape(row_count, len(column_keys), source_name)
    return tables


def name_files(paths: list[Path]) -> list[str]:
    """Return the names of `paths`, with the directories that distinguish equal names."""
    names = [path.name for path in paths]
    if len(set(names)) == len(names):
        return names
    root = os.path.commonpath([path.absolute() for path in paths])
    return [path.absolute().relative_to(root).as_posix() for path in paths]


def drop_aborted_runs(
    tables: dict[str, FileTable], request: TableRequest, notes: list[str]
) -> dict[str, FileTable]:
    """Return `tables` without PsychoPy's runs that ended before the first trial."""
    keys = {name: make_keys(table.frame) for name, table in tables.items()}
    aborted_names = [
        name
        for name in tables
        if PSYCHOPY_KEY in keys[name] and not keys[name] & request.outcome_keys
    ]
    if len(aborted_names) in (0, len(tables)):
        return tables
    notes.append(
        f"{format_count(len(aborted_names), 'file')} of PsychoPy without a trial of this task: "
        f"{format_list(aborted_names)}."
    )
    return {name: table for name, table in tables.items() if name not in aborted_names}


def align_headers(tables: dict[str, FileTable], header_keys: Keys) -> None:
    """Spell the known columns of all `tables` as in the first, which must have the same ones."""
    (first_name, first_table), *other_tables = tables.items()
    first_headers = {normalize_header(name): name for name in first_table.frame}
    for file_name, table in other_tables:
        file_headers = {normalize_header(name): name for name in table.frame}
        if unshared_headers := sorted(
            (first_headers | file_headers)[key]
            for key in header_keys & (file_headers.keys() ^ first_headers.keys())
        ):
            raise DataError(
                f"Only one of {first_name} and {file_name} has the column "
                f"{format_list(unshared_headers)}. Give a pattern, such as 'data/sub*.csv', that "
                "matches only files of trials."
            )
        table.frame.columns = [
            first_headers.get(normalize_header(name), name)
            if normalize_header(name) in header_keys and name not in first_table.frame
            else name
            for name in table.frame
        ]
        validate_unique_headers(list(table.frame.columns), file_name)


def merge_value_labels(tables: dict[str, FileTable]) -> ValueLabels:
    """Return the value labels of all `tables`, which must agree on the label of each code."""
    merged: dict[str, dict[object, str]] = {}
    for file_name, table in tables.items():
        for header, labels in table.value_labels.items():
            known_labels = merged.setdefault(header, {})
            for code, label in labels.items():
                if known_labels.setdefault(code, label) != label:
                    raise DataError(
                        f"{file_name}, column {header!r}: {code} has the label {label!r}, but "
                        f"{known_labels[code]!r} in an earlier file. Use one coding in all files."
                    )
    return merged


def load_table(
    source: Source,
    expected_headers: Collection[str],
    role: str,
    request: TableRequest | None = None,
) -> RawTable:
    """Load `source`, whose header row is the one that matches the most `expected_headers`.

    Error messages call a DataFrame by its `role`, such as "trials" or "subjects". `request`
    distinguishes the table from others in `source`, which by default `expected_headers` do.
    """
    header_keys = make_keys(expected_headers)
    request = replace(request or TableRequest(table_keys=header_keys), header_keys=header_keys)
    if isinstance(source, ArrowTable):
        name = f"the {role} DataFrame"
        frame = source if isinstance(source, pd.DataFrame) else import_arrow_table(source, name)
        if request.header is not None:
            if len(request.header) != frame.shape[1]:
                raise DataError(
                    f"header= has {len(request.header)} names, but {name} has {frame.shape[1]} "
                    "columns. Give one name for each column."
                )
            frame = frame.set_axis(request.header, axis=1)
        return from_frame(frame, expected_headers, name)
    location, table_name = split_source(source)
    notes: list[str] = []
    request = replace(request, table_name=table_name)
    paths = find_files(location, request, notes)
    request = replace(request, is_only_file=len(paths) == 1)
    name = paths[0].name if len(paths) == 1 else f"{len(paths)} files like {paths[0].name}"
    tables = dict(zip(name_files(paths), read_files(paths, request, name), strict=True))
    tables = drop_aborted_runs(tables, request, notes)
    align_headers(tables, header_keys)
    frames = [table.frame for table in tables.values()]
    concatenated = pd.concat(frames)
    if concatenated.empty:
        raise DataError(f"There are no rows in {name}.")
    notes += [note for table in tables.values() for note in table.notes]
    return RawTable(
        concatenated.reset_index(drop=True),
        name,
        list(tables),
        np.repeat(np.arange(len(frames)), list(map(len, frames))),
        concatenated.index,
        {},
        is_log=all(table.is_log for table in tables.values()),
        notes=tuple(dict.fromkeys(notes)),
        value_labels=merge_value_labels(tables),
    )
