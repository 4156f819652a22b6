"""Detection of several subjects in a file that has no subject column."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from ..errors import DataError
from ..readers.ids import ID_HEADER
from ..readers.parsing import factorize_cells
from ..readers.raw_table import RawTable
from ..utils.labels import normalize_header
from .logs import JSPSYCH_COUNTER, find_empty_cells, list_counter_columns

MIN_SUBJECT_TRIALS = 5
BLOCK_HEADER = re.compile(r"bl(oc)?k|sess|cond|phase|task|run|part(?!i)|stage|round|game|day|visit")
DESIGN_HEADER = re.compile(
    r"type|instr|prac|train|test|stim|level|set|list|cue|prob|state|correct|best|deadline|time"
)


def count_runs(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(codes))) + 1


def could_hold_ids(column: pd.Series, file_indices: np.ndarray, is_plain_file: bool) -> bool:
    """Return whether `column` divides a file into parts that could be subjects."""
    key = normalize_header(column.name)
    is_id_header = bool(ID_HEADER.fullmatch(key))
    is_design_header = BLOCK_HEADER.search(key) or DESIGN_HEADER.search(key)
    if not is_id_header and (is_design_header or not is_plain_file):
        return False
    has_value = ~find_empty_cells(column)
    if not (has_value.all() or (is_id_header and has_value.any())):
        return False
    file_indices = file_indices[has_value]
    codes = factorize_cells(column[has_value])[0] * (file_indices.max() + 1) + file_indices
    part_count = len(pd.unique(codes))
    if not len(pd.unique(file_indices)) < part_count <= len(codes) / 2:
        return False
    if is_id_header:
        return is_plain_file or count_runs(codes) == part_count
    return (
        count_runs(codes) == part_count
        and pd.Series(codes).value_counts().min() >= MIN_SUBJECT_TRIALS
    )


def validate_one_subject_per_file(
    raw_table: RawTable, task_names: Collection[str], is_log: bool
) -> None:
    """Raise a `DataError` if a file, whose name is taken as an ID, may hold several subjects."""
    frame = raw_table.frame.drop(columns=["subject", *task_names], errors="ignore")
    file_indices = raw_table.file_indices
    is_plain_file = len(raw_table.file_names) == 1 and not is_log
    remedy = "if each file is one subject's, add confirm={'subject': True}."
    # A column with the header of an ID is the more likely one.
    for name in sorted(frame, key=lambda name: not ID_HEADER.fullmatch(normalize_header(name))):
        if could_hold_ids(frame[name], file_indices, is_plain_file):
            raise DataError(
                f"{raw_table.name} has no column 'subject', and {name!r} may distinguish several "
                f"subjects. If it does, add columns={{'subject': {name!r}}}; {remedy}"
            )
    block_names = [name for name in frame if BLOCK_HEADER.search(normalize_header(name))]
    for name in [*raw_table.frame.filter(["trial"]), *list_counter_columns(raw_table)]:
        if not is_plain_file and (len(raw_table.file_names) > 1 or name != JSPSYCH_COUNTER):
            continue
        keys = raw_table.frame[[name, *block_names]].astype("str")
        is_repeat = keys.duplicated().to_numpy() & ~find_empty_cells(raw_table.frame[name])
        if is_repeat.any():
            raise DataError(
                f"{raw_table.describe_location(name, is_repeat)}: these numbers repeat, and there "
                "is no column 'subject'. If the file has several subjects, name their column with "
                f"columns={{'subject': ...}}; {remedy}"
            )
