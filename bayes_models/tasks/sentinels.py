"""Detection of numbers, such as 999 and -99, that encode a missing value."""

import numpy as np

from ..utils.types import BoolArray, FloatArray, IndexArray
from .confirmations import Confirmations, format_keyword

LONG_CODES = [
    *(10**digits - offset for digits in range(3, 10) for offset in (1, 2, 3)),
    *(666, 777, 888, 7777, 8888, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99),
    *(2**bits - offset for bits in (15, 16, 31, 32) for offset in (0, 1)),
]
NEGATIVE_SHORT_CODES = [-9, -66, -77, -88, -97, -98, -99]
SENTINELS = np.array([99, *NEGATIVE_SHORT_CODES, *LONG_CODES, *np.negative(LONG_CODES)], float)
# A code is a sentinel if it lies beyond the other values by this proportion of their range.
SHORT_CODE_GAP = 0.5
LONG_CODE_GAP = 0.1
NEIGHBOUR_COUNT = 10
MIN_DISTINCT_VALUES = 5


def find_sentinels(values: FloatArray, is_score: bool = False) -> list[float]:
    """Return the conventional missing-value codes in `values` that the other values contradict.

    With `is_score`, the values describe subjects, and an isolated 0 counts as a code too.
    """
    distinct_values, all_counts = np.unique(values[np.isfinite(values)], return_counts=True)
    is_candidate = np.isin(distinct_values, SENTINELS)
    small_codes = [x for x in ([-1.0, 0.0] if is_score else [-1.0]) if x in distinct_values]
    other_values = distinct_values[~is_candidate]
    counts = all_counts[~is_candidate]
    if not len(other_values):
        return []
    candidates = zip(distinct_values[is_candidate], all_counts[is_candidate], strict=True)
    codes = [code for code, count in candidates if is_sentinel(code, count, other_values, counts)]
    codes += [
        code
        for code in small_codes
        if is_isolated(code, other_values[~np.isin(other_values, [-1])])
    ]
    return sorted(map(float, codes))


def is_sentinel(code: float, count: int, other_values: FloatArray, counts: IndexArray) -> bool:
    """Compare `code`, which occurs `count` times, with sorted `other_values` and `counts`."""
    if len(other_values) == 1:
        # A frequent code is one level of a two-valued column, such as 0 or 99 points.
        return bool(count < counts[0] / 3)
    if code < 0 <= other_values[0]:
        return True
    is_long = abs(code) > 99
    gap = max(other_values[0] - code, code - other_values[-1])
    if gap > (LONG_CODE_GAP if is_long else SHORT_CODE_GAP) * np.ptp(other_values):
        return True
    if not (is_long or code == -99):
        return False
    index = int(np.searchsorted(other_values, code))
    neighbour_counts = counts[max(index - NEIGHBOUR_COUNT, 0) : index + NEIGHBOUR_COUNT]
    is_off_grid = not (other_values % 5).any()
    return bool(is_off_grid or count > 3 * neighbour_counts.max() + 1)


def is_isolated(code: float, values: FloatArray) -> bool:
    """Return whether `code`, which is -1 or 0, lies apart from the sorted distinct `values`."""
    other_values = values[values != code]
    if len(other_values) < MIN_DISTINCT_VALUES:
        return False
    return bool(other_values[0] > (np.ptp(other_values) if code == 0 else 1))


def describe_sentinels(
    column: str, values: FloatArray, confirmations: Confirmations, is_score: bool = False
) -> tuple[BoolArray, str]:
    """Return a mask of the unconfirmed sentinels in `values`, and the error message for them."""
    labels = {code: f"{code:.12g}" for code in find_sentinels(values, is_score)}
    codes = [
        code for code, label in labels.items() if not confirmations.is_confirmed(column, label)
    ]
    is_code = np.isin(values, codes)
    if not codes:
        return is_code, ""
    other_values = values[~is_code & np.isfinite(values)]
    suspects = [labels[code] for code in codes]
    return is_code, (
        f"{', '.join(suspects)} looks like a code for a missing value; the other values run from "
        f"{other_values.min():g} to {other_values.max():g}. If it is one, read the data with "
        f"{format_keyword('missing', column, suspects)}; if it is genuine, with "
        f"{format_keyword('confirm', column, suspects)}."
    )
