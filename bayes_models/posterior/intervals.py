"""Point estimates and credible intervals of posterior draws."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..utils.messages import format_list
from ..utils.notes import Note, NoteKind
from ..utils.types import BoolArray, FloatArray

# A mean outside this central interval is determined by a few extreme draws.
MAX_MEAN_INTERVAL = 0.95
MEDIAN_NOTE = "The posterior is heavy-tailed, so the estimate is its median and not its mean,"


class PointEstimates(NamedTuple):
    """Point estimates, and a mask of those that are posterior medians instead of means."""

    point: FloatArray
    is_median: BoolArray


def validate_interval(interval: float) -> None:
    """Raise a `ValueError` unless `interval` is strictly between 0 and 1."""
    if not 0 < interval < 1:
        raise ValueError(f"interval must be a probability such as 0.95; got {interval}.")


def compute_interval(draws: FloatArray, interval: float) -> FloatArray:
    """Return the lower and upper ends of the equal-tailed interval along axis 0."""
    validate_interval(interval)
    # np.nanquantile loops over the columns in Python.
    compute_quantiles = np.nanquantile if np.isnan(draws).any() else np.quantile
    return compute_quantiles(draws, [(1 - interval) / 2, (1 + interval) / 2], axis=0)


def find_interval_sign(table: pd.DataFrame) -> FloatArray:
    """Return 1 for each interval of `table` above 0, -1 for each below 0, and otherwise 0."""
    return (table["lower"] > 0).to_numpy(float) - (table["upper"] < 0).to_numpy(float)


def is_indicator(draws: FloatArray) -> bool:
    """Return whether every draw is 0, 1 or NaN, so that the mean is a probability."""
    return bool(np.all((draws == 0) | (draws == 1) | np.isnan(draws)))


def compute_point_estimates(
    draws: FloatArray, interval: float = MAX_MEAN_INTERVAL, means: FloatArray | None = None
) -> PointEstimates:
    """Return the mean of each column of `draws`, or its median if the column is heavy-tailed.

    A column is heavy-tailed if its mean lies outside the central interval of probability
    `min(interval, MAX_MEAN_INTERVAL)`. The estimate therefore always lies inside `interval`.
    `means` overrides the column means, for draws in which NaN marks a value that does not apply.
    """
    points = draws.mean(axis=0) if means is None else means.copy()
    columns = np.flatnonzero(~np.isnan(points))
    is_median = np.zeros(len(points), dtype=bool)
    if len(columns):
        lower, upper = compute_interval(draws[:, columns], min(interval, MAX_MEAN_INTERVAL))
        is_median[columns] = (points[columns] < lower) | (points[columns] > upper)
    for column in np.flatnonzero(is_median):
        median = np.nanmedian(draws[:, column])
        # The mean of constant draws can differ from them by a rounding error.
        is_median[column] = not np.isclose(points[column], median, rtol=1e-9, atol=0)
        points[column] = median
    return PointEstimates(points, is_median)


def describe_medians(labels: Iterable[object]) -> list[str]:
    """Return a note that names the estimates that are posterior medians, if there are any."""
    if names := format_list(labels, 20):
        return [Note(f"{MEDIAN_NOTE} for {names}.", NoteKind.POINT_ESTIMATE)]
    return []
