"""A user's function of a table of trials, as the statistic of a predictive check."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...errors import DataError
from ...kernel.trial_matrix import TrialMatrix
from ...tasks.base import Signatures
from ...utils.types import FloatArray, IndexArray
from .cells import Cells
from .decoding import TrialDecoder
from .statistics import Statistic

type StatisticFunction = Callable[[pd.DataFrame], object]


def iter_partitions(table: pd.DataFrame, keys: IndexArray) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield each non-negative key with its rows of `table`, in their original order."""
    order = np.argsort(keys, kind="stable")
    sorted_keys = keys[order]
    # The copy consolidates the columns, which makes slicing faster.
    sorted_table = table.take(order).copy()
    boundaries = np.flatnonzero(np.diff(sorted_keys, prepend=-1))
    for start, stop in pairwise([*boundaries, len(keys)]):
        yield int(sorted_keys[start]), sorted_table.iloc[start:stop]


def is_by_subject(result: object) -> bool:
    """Return whether `result` is that of a `groupby("subject")`."""
    return isinstance(result, pd.Series | pd.DataFrame) and result.index.name == "subject"


def convert_to_number(value: object) -> float:
    """Return one result of a statistic as a float, with NaN if it is undefined."""
    if isinstance(value, Real | np.bool_):
        return float(value)
    if value is None or value is pd.NA:
        return np.nan
    raise TypeError(
        "statistic must return a number, or a dictionary or Series of numbers, for one subject's "
        f"trials; got {type(value).__name__}."
    )


def make_user_statistic(
    function: StatisticFunction, decoder: TrialDecoder, cells: Cells
) -> Statistic:
    """Return the statistic that applies `function` to each subject's trials in each of `cells`.

    A function that groups by subject itself is called once for each cell.
    """
    if not callable(function):
        raise TypeError(
            "statistic must be a function of a table of trials, such as "
            f"lambda trials: trials['rt'].std(); got {function!r:.60}."
        )
    default_name = getattr(function, "__name__", "")
    default_name = default_name if default_name.isidentifier() else "statistic"
    ids = decoder.data.subjects.index

    def call_function(trials: pd.DataFrame) -> object:
        try:
            return function(trials)
        except (KeyError, AttributeError) as error:
            decoder.validate_simulated(str(getattr(error, "name", None) or (*error.args, "")[0]))
            raise

    def iter_results(rows: TrialMatrix) -> Iterator[tuple[object, int, int | slice, ArrayLike]]:
        """Yield (name, cell index, subject indices, values)."""
        table = decoder.decode_table(rows)
        codes = cells.assign_codes(rows)
        if is_vectorized:
            for code, trials in iter_partitions(table, codes):
                result = call_function(trials)
                frame = result.to_frame(default_name) if isinstance(result, pd.Series) else result
                for name, values in pd.DataFrame(frame).reindex(ids).items():
                    yield name, code, slice(None), values.to_numpy(float, na_value=np.nan)
            return
        for key, trials in iter_partitions(table, get_keys(rows, codes)):
            result = call_function(trials)
            results = result if isinstance(result, Mapping | pd.Series) else {default_name: result}
            for name, value in results.items():
                yield name, *divmod(key, len(ids)), convert_to_number(value)

    def get_keys(rows: TrialMatrix, codes: IndexArray) -> IndexArray:
        return np.where(codes < 0, -1, codes * len(ids) + rows.subject_indices)

    def compute_signatures(rows: TrialMatrix) -> Signatures:
        shape = (len(cells.labels), len(ids))
        results: dict[object, FloatArray] = defaultdict(lambda: np.full(shape, np.nan))
        for name, code, subject_indices, values in iter_results(rows):
            results[name][code, subject_indices] = values
        return {
            (f"{name}{suffix}", condition): np.where(np.isfinite(values), values, np.nan)
            for name, matrix in results.items()
            for (suffix, condition), values in zip(cells.labels, matrix, strict=True)
        }

    observed = decoder.data.rows
    observed_keys = get_keys(observed, cells.assign_codes(observed))
    if observed_keys.max() < 0:
        raise DataError("No trial lies within the edges in bins=.")
    _, first_trials = next(iter_partitions(decoder.decode_table(observed), observed_keys))
    is_vectorized = is_by_subject(call_function(first_trials))
    call_count = len(cells.labels) if is_vectorized else len(np.unique(observed_keys))
    return Statistic(compute_signatures, lambda signature: False, call_count)
