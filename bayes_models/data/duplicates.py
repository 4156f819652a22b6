"""Detection of duplicate trials in data without unique trial numbers."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..tasks.base import Task
from ..tasks.builder import DataBuilder
from ..utils.types import BoolArray, IndexArray

type HashArray = NDArray[np.uint64]

RUN_LENGTH = 8  # A run of this many timed trials does not recur by chance.
MIN_DISTINCT_ROWS = 10
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_columns(table: pd.DataFrame) -> HashArray:
    """Return one hash for each row of `table`."""
    string_dtypes = {
        name: "str" for name, dtype in table.dtypes.items() if dtype == np.dtype(object)
    }
    return pd.util.hash_pandas_object(table.astype(string_dtypes), index=False).to_numpy()


def hash_runs(hashes: HashArray) -> HashArray:
    """Return a hash of the `RUN_LENGTH` rows that start at each row."""
    run_hashes = hashes.copy()
    for lag in range(1, RUN_LENGTH):
        run_hashes = run_hashes * HASH_MULTIPLIER + np.roll(hashes, -lag)
    return run_hashes


def is_repeated(hashes: HashArray) -> BoolArray:
    """Return a mask of the `hashes` that equal an earlier one."""
    return pd.Series(hashes).duplicated().to_numpy()


def has_response_times(builder: DataBuilder, task: Task) -> bool:
    """Return whether the trials of `builder` have a response time column of `task`."""
    return any(name in builder.trials for name in task.timings)


def find_doubled_subjects(
    builder: DataBuilder, hashes: HashArray, is_repeat: BoolArray
) -> BoolArray:
    """Return a mask of the subjects who have every one of their rows more than once."""
    rows = builder.rows
    distinct_counts = rows.sum_by_subject(~is_repeat)
    is_doubled = (distinct_counts >= MIN_DISTINCT_ROWS) & (
        2 * distinct_counts <= np.diff(rows.starts)
    )
    if is_doubled.any():
        codes = pd.factorize(hashes)[0]
        counts = np.bincount(codes)[codes]
        is_doubled &= np.gcd.reduceat(counts, rows.starts[:-1]) > 1
    return is_doubled


def find_repeated_runs(hashes: HashArray, is_repeat: BoolArray) -> BoolArray:
    """Return a mask of the rows that start a repeat of an earlier run of distinct `hashes`."""
    starts_repeat = np.logical_and.reduce([np.roll(is_repeat, -lag) for lag in range(RUN_LENGTH)])
    if not starts_repeat.any():
        return starts_repeat
    starts = np.flatnonzero(starts_repeat & is_repeated(hash_runs(hashes)))
    runs = np.sort(hashes.take(starts[:, None] + np.arange(RUN_LENGTH), mode="wrap"), axis=1)
    starts_repeat[:] = False
    starts_repeat[starts[(runs[:, 1:] != runs[:, :-1]).all(axis=1)]] = True
    return starts_repeat


def has_increasing_numbers(builder: DataBuilder) -> bool:
    """Return whether a numeric `trial` column strictly increases within each subject."""
    if "trial" not in builder.trials or builder.trials["trial"].dtype.kind not in "iuf":
        return False
    is_increasing = np.diff(builder.get_column("trial").to_numpy()) > 0
    is_increasing[builder.rows.starts[1:-1] - 1] = True
    return bool(is_increasing.all())


def find_repeated_trials(builder: DataBuilder, task: Task) -> BoolArray:
    """Return a mask of the repeated rows of a task whose trial numbers may be absent or repeat."""
    rows = builder.rows
    if has_increasing_numbers(builder):
        return np.zeros(len(rows), dtype=bool)
    is_timed = has_response_times(builder, task)
    # Without an RT, only the other columns distinguish a duplicate row from a repeated answer.
    names = ["subject", "session", *(column.name for column in task.file_columns)]
    table = builder.trials.filter(names)
    if not is_timed:
        integers = builder.trials.select_dtypes(int).drop(columns=names, errors="ignore")
        row_counters = [name for name, column in integers.items() if column.is_unique]
        table = builder.trials.drop(columns=row_counters)
    hashes = hash_columns(table)[builder.order]
    is_repeat = is_repeated(hashes)
    if not is_repeat.any():
        return is_repeat
    is_doubled = find_doubled_subjects(builder, hashes, is_repeat)
    is_duplicate = np.zeros(len(rows), dtype=bool)
    if "trial" in builder.trials:
        key_hashes = hash_columns(builder.trials.filter(["subject", "session", "trial"]))[
            builder.order
        ]
        shares_number = is_repeated(key_hashes)
        is_copy = is_repeated(key_hashes * HASH_MULTIPLIER + hashes)
        is_numbered = rows.sum_by_subject(~shares_number) > 1
        is_mostly_copies = 2 * rows.sum_by_subject(is_copy) > rows.sum_by_subject(shares_number)
        is_duplicate = is_copy & (is_numbered & is_mostly_copies)[rows.subject_indices]
        is_doubled &= rows.sum_by_subject(shares_number) > 0
    elif is_timed:
        is_duplicate = find_repeated_runs(hashes, is_repeat)
    if not is_timed and "trial" not in builder.trials:
        # Stimuli that also repeat for other subjects, with other answers, repeat by design.
        stimuli = table.drop(columns=task.outcomes, errors="ignore")
        repeat_rate = rows.average_by_subject(
            1.0 * is_repeated(hash_columns(stimuli)[builder.order])
        )
        is_doubled &= not (repeat_rate[~is_doubled] >= 0.4).any()
    return is_duplicate | (is_repeat & is_doubled[rows.subject_indices])


def find_repeated_sequences(builder: DataBuilder, task: Task) -> BoolArray:
    """Return a mask of the second half of each subject's trials, where it repeats the first."""
    names = ["session", *(column.name for column in task.file_columns)]
    hashes = hash_columns(builder.trials.filter(names))[builder.order]
    is_duplicate = np.zeros(len(hashes), dtype=bool)
    for start, stop in zip(builder.rows.starts[:-1], builder.rows.starts[1:], strict=True):
        middle = (start + stop) // 2
        splits = [
            (slice(start, middle), slice(middle, stop)),
            (slice(start, stop, 2), slice(start + 1, stop, 2)),
        ]
        for first, second in splits:
            if np.array_equal(hashes[first], hashes[second]):
                is_varied = len(np.unique(hash_runs(hashes[first]))) >= 2 * MIN_DISTINCT_ROWS
                is_duplicate[second] |= is_varied
    return is_duplicate


def validate_unique_trials(builder: DataBuilder, task: Task, has_generated_numbers: bool) -> None:
    """Add an error to `builder` for duplicate rows."""
    if builder.confirmations.is_confirmed("trial") or (task.ordered and not has_generated_numbers):
        return
    find_duplicates = find_repeated_sequences if task.ordered else find_repeated_trials
    is_duplicate = find_duplicates(builder, task)
    has_duplicates = builder.rows.sum_by_subject(is_duplicate) > 0
    builder.refuse(
        "subject",
        is_duplicate,
        f"duplicate trials: these rows of {builder.format_subjects(has_duplicates)} repeat earlier "
        "ones, and would be counted twice. Remove them, or name the column that distinguishes "
        "them with "
        "columns={'session': ...}; if they are separate trials, add confirm={'trial': True}.",
    )


def validate_unique_files(builder: DataBuilder, task: Task, file_indices: IndexArray) -> None:
    """Add an error to `builder` for a file whose trials equal an earlier file's."""
    if builder.confirmations.is_confirmed("trial"):
        return
    hashes = hash_columns(builder.trials.filter([column.name for column in task.file_columns]))
    by_file = pd.Series(hash_runs(hashes)[: 1 - RUN_LENGTH]).groupby(file_indices[: 1 - RUN_LENGTH])
    file_hashes = (
        pd.Series(hashes).groupby(file_indices).agg(lambda rows: hash(rows.to_numpy().tobytes()))
    )
    # Two subjects can give identical answers to a short questionnaire.
    can_coincide = not task.ordered and not has_response_times(builder, task)
    is_varied = by_file.nunique().reindex(file_hashes.index) >= 2 * MIN_DISTINCT_ROWS
    duplicate_files = file_hashes.index[file_hashes.duplicated() & is_varied & (not can_coincide)]
    builder.refuse(
        "subject",
        np.isin(file_indices, duplicate_files)[builder.order],
        "duplicate trials: this file has the same trials as another. Remove the copy; if the "
        "trials are separate, add confirm={'trial': True}.",
    )
