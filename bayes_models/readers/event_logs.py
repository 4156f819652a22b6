"""Conversion of an event log to one row per trial, by joining its stages."""

from dataclasses import replace

import numpy as np

from ..errors import DataError
from ..utils.labels import make_natural_sort_key
from ..utils.types import BoolArray
from .ids import parse_ids
from .parsing import parse_labels, parse_numbers
from .raw_table import RawTable

PER_STAGE_COLUMNS = ("choice", "rt")
STAGE_NUMBERS = {"first": "1", "second": "2"}


def find_second_stage_rows(raw_table: RawTable, stage_column: str) -> BoolArray:
    """Return a mask of the rows of stage 2. `stage_column` must have exactly two labels."""
    labels = parse_labels(raw_table.frame[stage_column])
    stages = sorted(
        labels.categories,
        key=lambda label: make_natural_sort_key(STAGE_NUMBERS.get(label) or label),
    )
    if labels.isna().any() or len(stages) != 2:
        valid_stages = stages[:2] if len(stages) > 1 else []
        is_invalid = labels.isna() if labels.isna().any() else ~labels.isin(valid_stages)
        raise DataError(
            f"{raw_table.describe_location(stage_column, is_invalid)}: every row must be of "
            "stage 1 or stage 2. Exclude instruction and practice rows with where={column: value}."
        )
    return np.asarray(labels == stages[1])


def join_stages(raw_table: RawTable, stage: str) -> RawTable:
    """Join the two rows of each trial, which the column `stage` distinguishes.

    Each of `PER_STAGE_COLUMNS` becomes two columns, such as choice1 and choice2. The other columns
    take their value from stage 2, or from stage 1 where that is empty.
    """
    stage_column = raw_table.find_column(stage, "stage=")
    is_second = find_second_stage_rows(raw_table, stage_column)
    subject_codes = parse_ids(raw_table).codes
    trial_keys = []
    if trial_column := raw_table.find_column("trial") or raw_table.find_column("trial_index"):
        trial_keys = [is_second, parse_numbers(raw_table.frame[trial_column], ".")[0]]
    session_keys = []
    if session_column := raw_table.find_column("session"):
        session_keys = [parse_labels(raw_table.frame[session_column]).codes]
    order = np.lexsort([*trial_keys, *session_keys, raw_table.file_indices, subject_codes])
    has_same_subject = np.diff(subject_codes[order]) == 0
    starts_pair = np.append(~is_second[order][:-1] & is_second[order][1:] & has_same_subject, False)
    ends_pair = np.roll(starts_pair, 1)
    if len(unpaired_indices := order[~(starts_pair | ends_pair)]):
        is_unpaired = np.isin(np.arange(len(order)), unpaired_indices)
        raise DataError(
            f"{raw_table.describe_location(stage_column, is_unpaired)}: a stage without its "
            "partner. Each trial needs a row of stage 1, then one of stage 2, even if missed."
        )
    first_stage = raw_table.select_rows(order[starts_pair])
    second_stage = raw_table.select_rows(order[ends_pair])
    first_frame = first_stage.frame.drop(columns=stage_column).reset_index(drop=True)
    second_frame = second_stage.frame.drop(columns=stage_column).reset_index(drop=True)
    frame = second_frame.where(second_frame.notna() & (second_frame != ""), first_frame)
    headers = dict(raw_table.headers)
    for name in PER_STAGE_COLUMNS:
        if source_name := raw_table.find_column(name):
            columns = {f"{name}1": first_frame[source_name], f"{name}2": second_frame[source_name]}
            frame = frame.drop(columns=source_name).assign(**columns)
            headers |= dict.fromkeys(columns, raw_table.headers.get(source_name, source_name))
    if "trial" not in frame:
        group_keys = [codes[order[starts_pair]] for codes in (subject_codes, *session_keys)]
        frame["trial"] = frame.groupby(group_keys).cumcount() + 1
    row_numbers = first_stage.row_numbers.map(str) + "/" + second_stage.row_numbers.map(str)
    return replace(second_stage, frame=frame, row_numbers=row_numbers, headers=headers)
