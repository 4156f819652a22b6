"""Conversion of a wide questionnaire, with one column per item, to one row per trial."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ..errors import DataError
from ..readers.ids import normalize_id, parse_ids
from ..readers.limits import validate_shape
from ..readers.parsing import parse_labels
from ..readers.raw_table import RawTable
from ..readers.sources import Source, load_table
from ..tasks.base import Task
from ..tasks.columns import BinaryChoice, Choice
from ..utils.labels import normalize_header
from ..utils.messages import format_count, format_list, format_unknown_name

ITEM_COLUMN = "item"


def get_answer_column(task: Task) -> Choice | BinaryChoice:
    """Return the column of `task` that a questionnaire's cells fill."""
    choices = [column for column in task.file_columns if isinstance(column, Choice | BinaryChoice)]
    required_choices = [column for column in choices if column.required] or choices
    if len(required_choices) != 1:
        raise DataError(
            f"items= needs a task with one choice on each trial; {task.name} has {len(choices)}."
        )
    return required_choices[0]


def load_items(source: Source, task: Task, mapping: Mapping[str, list[str]]) -> RawTable:
    """Load the table `source`, which has one row for each item, with canonical column names."""
    names = [ITEM_COLUMN, "trial", *(column.name for column in task.file_columns), *task.sources]
    mapping = {name: headers for name, headers in mapping.items() if name in names}
    headers = [*names, *(header for headers in mapping.values() for header in headers)]
    items = load_table(source, headers, "items").with_canonical_names(names, mapping, {})
    items.require_columns([ITEM_COLUMN], mapping)
    item_names = items.frame[ITEM_COLUMN].astype(object).fillna("").map(normalize_id)
    if (is_invalid := (item_names.duplicated(keep=False) | (item_names == "")).to_numpy()).any():
        raise DataError(
            f"{items.describe_location(ITEM_COLUMN, is_invalid)}: each item needs the header of "
            "its own column of answers."
        )
    return replace(items, frame=items.frame.assign(**{ITEM_COLUMN: item_names}))


def find_answer_headers(raw_table: RawTable, items: RawTable) -> list[str]:
    """Return the column of `raw_table` that holds the answers to each of `items`."""
    by_key: dict[str, list[str]] = {}
    for header in raw_table.frame:
        by_key.setdefault(normalize_header(header), []).append(header)
    headers = []
    for item in items.frame[ITEM_COLUMN]:
        matches = [item] if item in raw_table.frame else by_key.get(normalize_header(item), [])
        if len(matches) != 1 or matches[0] in headers:
            raise DataError(
                f"{raw_table.name}: {format_unknown_name('column', item, raw_table.frame)} "
                f"Each item of {items.name} must be the header of one column of answers."
            )
        headers.append(matches[0])
    return headers


def translate_answers(
    raw_table: RawTable, header: str, option_texts: Mapping[str, object]
) -> pd.Series:
    """Return the column `header`, with each of `option_texts` replaced by the option's name."""
    answers = parse_labels(raw_table.frame[header])
    texts = parse_labels(pd.Series(list(option_texts.values()), dtype=object))
    options = pd.Series(answers).astype(object).map(dict(zip(texts, option_texts, strict=True)))
    if (is_unknown := (options.isna() & ~answers.isna()).to_numpy()).any():
        raise DataError(
            f"{raw_table.describe_location(header, is_unknown)}: "
            f"{answers[is_unknown][0]!r} is not one of this item's answers, "
            f"{format_list(map(repr, option_texts.values()))}. Correct the table of items."
        )
    return options.mask(answers.isna())


def add_row_ids(raw_table: RawTable, notes: list[str]) -> RawTable:
    """Return `raw_table`, which has no IDs and one row per subject, with numbers as IDs."""
    notes.append("Each row is a subject, and the IDs are their positions.")
    return replace(
        raw_table, frame=raw_table.frame.assign(subject=np.arange(len(raw_table.frame)) + 1)
    )


def melt_answers(raw_table: RawTable, items: RawTable, task: Task, notes: list[str]) -> RawTable:
    """Return one row for each row of `raw_table` and each of `items`."""
    answer_column = get_answer_column(task)
    headers = find_answer_headers(raw_table, items)
    is_answered = np.any([~parse_labels(raw_table.frame[name]).isna() for name in headers], axis=0)
    if not is_answered.any():
        raise DataError(f"{raw_table.name} has no answer in {format_list(headers)}.")
    if not is_answered.all():
        notes.append(f"{format_count(np.sum(~is_answered), 'row')} without any answer set aside.")
        raw_table = raw_table.select_rows(is_answered)
    subject_frame = raw_table.frame.drop(columns=headers)
    if shared_names := [name for name in items.frame if name in subject_frame]:
        raise DataError(
            f"Both {raw_table.name} and {items.name} have the column {format_list(shared_names)}. "
            "Rename it in one of them."
        )
    row_count = len(subject_frame)
    validate_shape(
        row_count * len(headers), subject_frame.shape[1] + items.frame.shape[1], raw_table.name
    )
    pairs = answer_column.label_pairs if isinstance(answer_column, BinaryChoice) else ()
    option_names = next((list(pair) for pair in pairs if set(pair) <= set(items.frame)), [])
    answers = [
        translate_answers(raw_table, header, items.frame[option_names].iloc[index].to_dict())
        if option_names
        else raw_table.frame[header]
        for index, header in enumerate(headers)
    ]
    row_indices = np.repeat(np.arange(row_count), len(headers))
    item_indices = np.tile(np.arange(len(headers)), row_count)
    stacked_answers = pd.concat(answers, ignore_index=True)
    parts = [
        subject_frame.iloc[row_indices],
        items.frame.drop(columns=option_names).iloc[item_indices],
        stacked_answers.iloc[item_indices * row_count + row_indices].rename(answer_column.name),
    ]
    frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    if "trial" not in frame and task.ordered:
        frame["trial"] = item_indices + 1
    row_labels = raw_table.row_numbers.map(str).astype("str")[row_indices]
    return replace(
        raw_table,
        frame=frame,
        file_names=[f"{name} with {items.name}" for name in raw_table.file_names],
        file_indices=raw_table.file_indices[row_indices],
        row_numbers=row_labels + pd.Index([f" ({header})" for header in headers])[item_indices],
        headers={**raw_table.headers, **items.headers},
    )


def validate_one_response(raw_table: RawTable) -> None:
    """Raise a `DataError` if a subject answered the questionnaire twice in one session."""
    keys = raw_table.frame.filter([ITEM_COLUMN, "session"]).assign(subject=parse_ids(raw_table))
    if (is_repeat := (keys.duplicated() & keys["subject"].notna()).to_numpy()).any():
        raise DataError(
            f"{raw_table.describe_location('subject', is_repeat)}: "
            f"{format_list(keys['subject'][is_repeat].unique())} has more than one row of answers. "
            "Keep one with where=, or name the column that distinguishes them with "
            "columns={'session': ...}."
        )
