"""Division of a column's values into labelled levels or bins."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from .labels import to_categorical
from .types import FloatArray, IndexArray

DEFAULT_BIN_COUNT = 5
# A numeric column with more distinct values than this is divided into bins by default.
MAX_NUMERIC_LEVELS = 12

type Bins = int | Sequence[float] | None


class Binning(NamedTuple):
    """Labels, and a function that returns the label index of each value, or -1 if it has none."""

    labels: list[str]
    assign_codes: Callable[[pd.Series], IndexArray]


def format_ranges(lows: Sequence[float], highs: Sequence[float]) -> list[str]:
    """Return a distinct label for each of the ascending ranges from `lows` to `highs`."""
    separator = " to " if lows[0] < 0 else "-"
    for precision in range(4, 18):
        labels = [
            f"{low:.{precision}g}" + (f"{separator}{high:.{precision}g}" if high > low else "")
            for low, high in zip(lows, highs, strict=True)
        ]
        if len(set(labels)) == len(labels):
            break
    return labels


def find_quantile_bins(
    values: FloatArray, bin_count: int, method: Literal["lower", "higher"] = "lower"
) -> tuple[FloatArray, list[str]]:
    """Return the lower edges and the labels of at most `bin_count` bins of similar sizes."""
    edges = np.unique(np.quantile(values, np.arange(bin_count) / bin_count, method=method))
    codes = np.digitize(values, edges) - 1
    maxima = [values[codes == code].max() for code in range(len(edges))]
    return edges, format_ranges(list(edges), maxima)


def make_numeric_binning(
    lower_edges: FloatArray, labels: list[str], minimum: float = -np.inf, maximum: float = np.inf
) -> Binning:
    """Return bins that start at `lower_edges`, whose outer limits are `minimum` and `maximum`."""

    def assign_codes(column: pd.Series) -> IndexArray:
        values = column.to_numpy(float, na_value=np.nan)
        is_inside = np.isfinite(values) & (values >= minimum) & (values <= maximum)
        return np.where(is_inside, np.digitize(values, lower_edges[1:]), -1)

    return Binning(labels, assign_codes)


def make_edge_binning(bins: Sequence[float]) -> Binning:
    """Return the bins between the edges `bins`. Only the last one includes its upper edge."""
    edges = pd.to_numeric(np.ravel(bins), errors="coerce").astype(float)
    if len(edges) < 2 or not np.all(np.diff(edges) > 0):
        raise ValueError(
            f"bins must be a positive integer, or two or more ascending edges; got {bins!r}."
        )
    labels = format_ranges(list(edges[:-1]), list(edges[1:]))
    return make_numeric_binning(edges[:-1], labels, edges[0], edges[-1])


def make_binning(column: pd.Series, bins: Bins = None) -> Binning:
    """Return the levels of `column`, or its `bins`: a number of quantile bins, or their edges."""
    if column.dtype.kind not in "iuf":
        if bins is not None:
            raise ValueError(f"bins= needs a numeric column, and {column.name!r} holds labels.")
        labels = pd.Index(to_categorical(column).categories)

        def assign_codes(values: pd.Series) -> IndexArray:
            categorical = to_categorical(values)
            return np.append(labels.get_indexer(categorical.categories), -1)[categorical.codes]

        return Binning(list(labels), assign_codes)
    if bins is not None and not (isinstance(bins, Integral) and int(bins) > 0):
        return make_edge_binning(bins)  # type: ignore[arg-type]
    values = column.to_numpy(float, na_value=np.nan)
    values = values[np.isfinite(values)]
    levels = np.unique(values)
    if bins is None and len(levels) <= MAX_NUMERIC_LEVELS:
        return make_numeric_binning(levels, format_ranges(list(levels), list(levels)))
    bin_count = min(int(bins or DEFAULT_BIN_COUNT), len(values))  # type: ignore[arg-type]
    return make_numeric_binning(*find_quantile_bins(values, bin_count, "higher"))
