"""The conventions of experiment software's logs, which have a row for every screen in order."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from ..errors import DataError
from ..readers.ids import parse_ids
from ..readers.parsing import parse_labels, parse_numbers
from ..readers.raw_table import RawTable
from ..readers.request import make_keys
from ..tasks.base import Task
from ..tasks.confirmations import Confirmations, format_keyword
from ..tasks.invalid_labels import is_miss_label
from ..utils.labels import normalize_header
from ..utils.messages import format_count, format_list
from ..utils.types import BoolArray
from .screens import SCREEN_HEADER, factorize_labels
from .sorting import TRIAL_HEADER, Learning

# These sets of headers identify jsPsych, Inquisit, BIDS, E-DataAid and PsychoPy.
LOG_KEYS = (
    {"trialindex", "trialtype"},
    {"blockcode", "latency"},
    {"trialcode", "latency"},
    {"onset", "duration"},
    {"experimentname", "subject"},
    {"psychopyversion"},
)
LOOP_COUNTER = re.compile(r"(.*\.)?this(Rep|Trial)?N")
JSPSYCH_COUNTER = "trial_index"
PROCEDURE_KEYS = ("procedure", "blockcode")
INSTRUCTION_LABEL = re.compile(
    r"(.*[^a-z])?(instructions?|fixation|welcome|consent|debrief(ing)?|goodbye)([^a-z].*)?"
)
MAX_MISSED_PROPORTION = 1 / 3


def is_log(raw_table: RawTable) -> bool:
    """Return whether the format or the columns of `raw_table` are those of a log."""
    headers = [*raw_table.frame, *raw_table.headers.values()]
    keys = make_keys(headers)
    has_log_keys = any(log_keys <= keys for log_keys in LOG_KEYS)
    return raw_table.is_log or has_log_keys or any(map(LOOP_COUNTER.fullmatch, headers))


def find_empty_cells(column: pd.Series) -> BoolArray:
    return (column.isna() | (column == "")).to_numpy(bool, na_value=True)


def find_answered_rows(raw_table: RawTable, task: Task) -> BoolArray:
    names = [column.name for column in task.file_columns if column.is_choice]
    masks = [~parse_labels(column).isna() for _, column in raw_table.frame.filter(names).items()]
    return np.any(masks, axis=0) if masks else np.ones(len(raw_table.frame), dtype=bool)


def factorize_screen_columns(raw_table: RawTable) -> dict[str, pd.Categorical]:
    """Return the labels of each column that names the type of a row's screen."""
    return {
        name: labels
        for name, column in raw_table.frame.items()
        if SCREEN_HEADER.fullmatch(key := normalize_header(name)) or key in PROCEDURE_KEYS
        if (labels := factorize_labels(column)) is not None
    }


def drop_other_screens(raw_table: RawTable, task: Task, notes: list[str]) -> RawTable:
    """Drop the rows without a choice that are in no loop, or of no type, that has choices."""
    is_answered = find_answered_rows(raw_table, task)
    if is_answered.all() or not is_answered.any():
        return raw_table
    frame = raw_table.frame
    counter_names = [
        name for name in frame if LOOP_COUNTER.fullmatch(raw_table.headers.get(name, name))
    ]
    features = {name: find_empty_cells(frame[name]) for name in counter_names}
    is_screen = np.zeros(len(frame), dtype=bool)
    if features:
        loop_codes = pd.DataFrame(features).groupby(list(features)).ngroup().to_numpy()
        is_screen = ~np.isin(loop_codes, loop_codes[is_answered])
    # In a timed task `find_other_screens` decides, because an empty row may be a time-out.
    if not task.timings:
        for labels in factorize_screen_columns(raw_table).values():
            other_labels = set(labels.categories) - set(labels[is_answered].unique())
            is_screen |= labels.isin([item for item in other_labels if not is_miss_label(item, 3)])
    if not is_screen.any():
        return raw_table
    notes.append(f"{format_count(int(is_screen.sum()), 'row')} of other screens set aside.")
    return raw_table.select_rows(~is_screen)


def validate_only_trials(raw_table: RawTable, task: Task, confirmations: Confirmations) -> None:
    """Raise a `DataError` if a log has other screens that would be taken for trials."""
    screen_columns = factorize_screen_columns(raw_table)
    if not screen_columns:
        return
    is_answered = find_answered_rows(raw_table, task)
    for name, labels in screen_columns.items():
        used_labels = list(labels[is_answered].unique())
        screen_labels = [
            label
            for label in used_labels
            if INSTRUCTION_LABEL.fullmatch(label) and not confirmations.is_confirmed(name, label)
        ]
        if 0 < len(screen_labels) < len(used_labels):
            trial_labels = [label for label in used_labels if label not in screen_labels]
            raise DataError(
                f"{raw_table.describe_location(name, labels.isin(screen_labels) & is_answered)}: "
                f"{format_list(map(repr, screen_labels))} seems to mark other screens, whose keys "
                f"would count as responses. To leave them out, add "
                f"{format_keyword('where', name, trial_labels)}; if they are trials, add "
                f"confirm={{{name!r}: True}}."
            )
    is_numbered = task.timings or "trial" in raw_table.frame or confirmations.is_confirmed("trial")
    if not is_numbered and np.mean(~is_answered) > MAX_MISSED_PROPORTION:
        raise DataError(
            f"{raw_table.describe_location(task.outcomes[0], ~is_answered)}: "
            f"{np.mean(~is_answered):.0%} of the rows have no choice. If they are other screens, "
            "keep the trials with where=; if they are missed trials, add confirm={'trial': True}."
        )


def list_counter_columns(raw_table: RawTable) -> list[str]:
    """Return the columns whose headers are those of trial numbers, such as trial_index."""
    return [name for name in raw_table.frame if TRIAL_HEADER.fullmatch(normalize_header(name))]


def number_trials(raw_table: RawTable, learning: Learning | None, notes: list[str]) -> RawTable:
    """Return `raw_table` with the column `trial`, which counts the rows of each session."""
    frame = raw_table.frame
    runs = pd.DataFrame({"subject": parse_ids(raw_table).codes, "session": 0})
    if "session" in frame:
        runs["session"] = parse_labels(frame["session"]).codes
    by_run = pd.Series(raw_table.file_indices).groupby([runs["subject"], runs["session"]])
    is_in_later_file = (by_run.transform("first") != raw_table.file_indices) & (
        runs["subject"] >= 0
    )
    if is_in_later_file.any():
        raise DataError(
            f"{raw_table.describe_location('subject', is_in_later_file.to_numpy())}: an earlier "
            "file has the same subject and session, and no trial numbers give their order. Correct "
            "the ID, remove one file, or name the column that orders them with "
            "columns={'session': ...}."
        )
    if learning is None and runs.groupby("subject")["session"].nunique().max() > 1:
        raise DataError(
            f"{raw_table.name} has several sessions or blocks of one subject, and no trial numbers "
            "that show whether learning starts again in each. Add learning='restart' or "
            "learning='carry'."
        )
    positions = np.arange(len(frame), dtype=float)
    note = "There are no trial numbers, so each person's rows are taken in order."
    # Any other counter may number the rows of a table of conditions, which the program shuffled.
    if JSPSYCH_COUNTER in frame:
        numbers = parse_numbers(frame[JSPSYCH_COUNTER], ".")[0]
        if not (np.isnan(numbers).any() or runs.assign(number=numbers).duplicated().any()):
            positions = numbers
            note = f"There is no column trial, so {JSPSYCH_COUNTER} gives the order."
    notes.append(note)
    ranks = pd.Series(positions).groupby([runs["subject"], runs["session"]]).rank()
    return replace(raw_table, frame=frame.assign(trial=ranks.to_numpy(int)))
