"""Reader of JSON, as jsPsych and its servers write it: one document, or one on each line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import DataError
from .delimited import load_text
from .limits import TableSize
from .nested import find_table
from .request import FileTable, TableRequest
from .sizes import count_bytes

DOCUMENT_START = re.compile(r"[^\s,]")


def measure_json(path: Path) -> TableSize:
    """Measure the file at `path`, in which each object counts as a row."""
    return count_bytes(path, row_mark=b"{", cell_mark=b",")


def iter_documents(text: str, file_name: str) -> Iterator[object]:
    decoder = json.JSONDecoder()
    position = 0
    while start := DOCUMENT_START.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            is_at_end = error.msg.startswith("Unterminated") or not text[error.pos :].strip()
            remedy = "It is cut short: copy it again" if is_at_end else "Correct that line"
            raise DataError(
                f"{file_name}, line {error.lineno}, character {error.colno}: this is not valid "
                f"JSON ({error.msg}). {remedy}."
            ) from None
        yield document


def read_json(path: Path, request: TableRequest) -> FileTable:
    documents = list(iter_documents(load_text(path), path.name))
    return find_table(documents, request, path.name, is_log=True)
