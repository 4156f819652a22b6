"""Sorting of trials by subject ID in natural order, then by session and trial number."""

import re
from functools import reduce
from operator import and_
from typing import Literal

import numpy as np
import pandas as pd

from ..errors import DataError
from ..kernel.trial_matrix import SESSION_LENGTH
from ..readers.parsing import parse_labels
from ..readers.raw_table import RawTable
from ..tasks.base import Task
from ..tasks.builder import DataBuilder
from ..tasks.columns import Number
from ..tasks.confirmations import Confirmations
from ..utils.labels import make_natural_sort_key, normalize_header
from ..utils.types import BoolArray, FloatArray, IndexArray

type Learning = Literal["restart", "carry"]

BLOCK_HEADER = re.compile(
    r"(session|visit|day|wave|run|block|part|phase|task|condition)(n|no|nr|num|number|id|index|code)?"
)
TRIAL_HEADER = re.compile(r"trials?(n|no|nr|num|number|idx|index|count|thisn)|(n|num)trial")
LEARNING_NOTES = {
    "restart": "Learning starts again in each session; learning='carry' would carry it over.",
    "carry": "Learning carries over between sessions; learning='restart' would start it again.",
}


def argsort_by_keys(*keys: np.ndarray) -> IndexArray:
    """Return the stable sort order by `keys`, of which the first is the primary key."""
    return np.lexsort(keys[::-1])


def find_repeated_keys(order: IndexArray, *keys: np.ndarray) -> BoolArray:
    """Return a mask, sorted by `order`, of the rows whose `keys` equal the previous row's."""
    sorted_keys = (key.take(order) for key in keys)
    return np.append(False, reduce(and_, (key[1:] == key[:-1] for key in sorted_keys)))


def parse_session_numbers(
    trials: pd.DataFrame, raw_table: RawTable, requires_order: bool
) -> FloatArray:
    """Return each trial's session number, or the natural rank of its session label."""
    column = trials["session"]
    labels = parse_labels(column)
    if labels.isna().any():
        raise DataError(
            f"{raw_table.describe_location('session', labels.isna())}: no session. Fill it in."
        )
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float)
    if requires_order and not all(any(map(str.isdigit, label)) for label in labels.categories):
        raise DataError(
            f"{raw_table.name}: to carry learning over, number the sessions in their order."
        )
    ranked = labels.reorder_categories(sorted(labels.categories, key=make_natural_sort_key))
    return ranked.codes + 1.0


def rank_labels(column: pd.Series) -> np.ndarray:
    """Return the numbers in `column`, or the natural rank of labels that all hold one; else NaN."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float)
    labels = parse_labels(column)
    if not labels.categories.astype(str).str.contains("[0-9]").all():
        return np.full(len(column), np.nan)
    codes = labels.reorder_categories(sorted(labels.categories, key=make_natural_sort_key)).codes
    return np.where(codes < 0, np.nan, codes)


def rank_blocks(column: pd.Series, subject_codes: IndexArray) -> np.ndarray:
    """Rank each block in `column` by its number, or else by the index of its first row."""
    ranks = rank_labels(column)
    if not np.isnan(ranks).any():
        return ranks
    codes = pd.factorize(parse_labels(column), sort=True)[0]
    positions = pd.Series(np.arange(len(column))).groupby(subject_codes).cumcount()
    by_block = positions.groupby([subject_codes, codes])
    starts = by_block.transform("min")
    is_contiguous = by_block.transform("max") - starts < by_block.transform("size")
    return starts.to_numpy() if is_contiguous.all() else codes


def order_independent_trials(trials: pd.DataFrame) -> tuple[IndexArray, FloatArray | None]:
    """Return the sort order of an unordered task's `trials`, and their numbers if unique.

    Trial numbers that restart are sorted within the first block columns that make them unique.
    If there are no such columns, a subject's rows keep the order of the input.
    """
    subject_codes = trials["subject"].array.codes
    similar_names = [name for name in trials if TRIAL_HEADER.fullmatch(normalize_header(name))]
    if "trial" not in trials and len(similar_names) != 1:
        return argsort_by_keys(subject_codes), None
    column = trials["trial" if "trial" in trials else similar_names[0]]
    numbers = rank_labels(column)
    order = argsort_by_keys(subject_codes, numbers)
    is_unresolved = find_repeated_keys(order, subject_codes, numbers) | np.isnan(numbers[order])
    if not is_unresolved.any():
        return order, numbers if pd.api.types.is_numeric_dtype(column) else None
    block_names = [name for name in trials if BLOCK_HEADER.fullmatch(normalize_header(name))]
    block_keys: list[np.ndarray] = []
    for name in sorted(block_names, key=lambda name: name != "session"):
        block_keys.append(rank_blocks(trials[name], subject_codes))
        keys = [subject_codes, *block_keys, numbers]
        block_order = argsort_by_keys(*keys)
        if not (find_repeated_keys(block_order, *keys).any() or np.isnan(numbers).any()):
            return block_order, None
    has_no_order = np.isin(subject_codes, subject_codes[order][is_unresolved])
    return argsort_by_keys(subject_codes, np.where(has_no_order, 0, numbers)), None


def sort_trials(
    trials: pd.DataFrame,
    raw_table: RawTable,
    task: Task,
    learning: Learning | None,
    confirmations: Confirmations,
) -> DataBuilder:
    """Return a builder with `trials` in sorted order, and their trial and session numbers set."""
    ids = trials["subject"].array.categories
    subject_codes = trials["subject"].array.codes
    session = None
    if task.ordered:
        keys = [subject_codes, trials["trial"].to_numpy(float)]
        order = argsort_by_keys(*keys)
    else:
        order, trial_numbers = order_independent_trials(trials)
    has_repeated_numbers = task.ordered and find_repeated_keys(order, *keys).any()
    if learning and not (task.ordered and "session" in trials):
        raise DataError(
            f"learning={learning!r} needs a learning task, and a column session: name it with "
            "columns=."
        )
    if task.ordered and "session" in trials:
        if (
            learning
            or has_repeated_numbers
            or trials.groupby(subject_codes)["session"].nunique().max() > 1
        ):
            learning = learning or ("restart" if has_repeated_numbers else "carry")
        if has_repeated_numbers or learning == "restart":
            session = parse_session_numbers(trials, raw_table, learning == "carry")
            keys.insert(1, session)
            order = argsort_by_keys(*keys)

    def describe_sorted_location(column: str, mask: BoolArray) -> str:
        input_mask = np.zeros(len(order), dtype=bool)
        input_mask[order] = mask
        return raw_table.describe_location(column, input_mask)

    rows = task.allocate_trial_matrix(np.concatenate([[0], np.bincount(subject_codes).cumsum()]))
    subjects = pd.DataFrame(index=pd.Index(ids, name="subject"))
    builder = DataBuilder(
        rows,
        trials,
        order,
        subjects,
        describe_sorted_location,
        task.positive_labels,
        raw_table.headers,
        confirmations,
    )
    if learning:
        builder.notes.append(LEARNING_NOTES[learning])
    if task.ordered:
        rows["trial"][:] = Number("trial").encode_column(builder)
    else:
        rows["trial"][:] = rows.position + 1 if trial_numbers is None else trial_numbers[order]
    if has_repeated_numbers and (is_repeat := find_repeated_keys(order, *keys)).any():
        first_index = is_repeat.argmax()
        builder.refuse(
            "trial",
            is_repeat | np.roll(is_repeat, -1),
            f"duplicate trials: {ids[rows.subject_indices[first_index]]} has trial "
            f"{rows['trial'][first_index]:g} more than once. Remove repeated and practice rows. "
            f"If the numbers start again in each session or block, name its column with "
            "columns={'session': ...}.",
        )
    if session is not None:
        mark_sessions(
            builder, session[order], ~find_repeated_keys(order, *keys[:2]), learning == "restart"
        )
    return builder


def mark_sessions(
    builder: DataBuilder, session: FloatArray, is_first_trial: BoolArray, restarts_learning: bool
) -> None:
    """Store the session lengths if `restarts_learning`, and otherwise renumber the trials."""
    rows = builder.rows
    starts = np.flatnonzero(is_first_trial)
    if restarts_learning:
        lengths = np.full(len(rows), np.nan)
        lengths[starts] = np.diff(starts, append=len(rows))
        builder.set({"session": session, SESSION_LENGTH: lengths})
        return
    # Learning carries over, so the trial numbers continue across sessions.
    trial = rows["trial"]
    offsets = np.where(
        is_first_trial & (rows.position > 0), np.roll(trial, 1) + 1 - np.minimum(trial, 1), 0
    )
    trial += pd.Series(offsets).groupby(rows.subject_indices).cumsum().to_numpy()
