"""Removal of the rows of a Qualtrics export that are not responses."""

import re

import pandas as pd

from ..utils.labels import normalize_header
from ..utils.messages import format_count
from .request import FileTable

IMPORT_ID = re.compile(r"""\{\s*["']ImportId""")
LEGACY_HEADER = re.compile(r"V\d{1,2}")
RESPONSE_ID_KEY = "responseid"
RESPONSE_ID_PREFIX = "R_"
MAX_EXTRA_ROWS = 2
PREVIEW_LABELS = {"Status": "Survey Preview", "DistributionChannel": "preview"}


def count_extra_rows(frame: pd.DataFrame) -> int:
    """Count the rows of question texts and import IDs below the header of `frame`."""
    first_cells = frame.iloc[:MAX_EXTRA_ROWS, 0].tolist()
    for index, cell in enumerate(first_cells):
        if IMPORT_ID.match(str(cell)):
            return index + 1
    # A workbook has the row of texts only.
    for name in frame:
        if normalize_header(name) == RESPONSE_ID_KEY or name == "V1":
            text, *ids = map(str, frame[name].iloc[:2])
            is_translated = any(cell.startswith(RESPONSE_ID_PREFIX) for cell in ids) and (
                text and not text.startswith(RESPONSE_ID_PREFIX)
            )
            return int(bool(is_translated) or normalize_header(text) == RESPONSE_ID_KEY)
    return 0


def drop_qualtrics_rows(frame: pd.DataFrame) -> FileTable:
    """Return `frame` without extra header rows and previews, if it is an export of Qualtrics."""
    if not (extra_row_count := count_extra_rows(frame)):
        return FileTable(frame)
    # The legacy format has the names of the standard columns in the row of texts.
    legacy_names = {name: frame[name].iloc[0] for name in frame if LEGACY_HEADER.fullmatch(name)}
    if RESPONSE_ID_KEY in map(normalize_header, legacy_names.values()):
        frame = frame.rename(columns=legacy_names)
    frame = frame.iloc[extra_row_count:]
    notes = ["Qualtrics' extra header rows were set aside."]
    for name, label in PREVIEW_LABELS.items():
        if name in frame and (is_preview := frame[name] == label).any():
            frame = frame[~is_preview]
            notes.append(f"{format_count(is_preview.sum(), 'survey preview')} set aside.")
    return FileTable(frame, notes=notes)
