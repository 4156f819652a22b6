"""Sums of importance weights under each of many normal distributions.

Integrating out a subject's parameters takes a weight for every pair of a posterior draw and an
inner sample, which costs more than the samples' likelihoods. Each SIMD lane holds one draw.
Single precision gives a relative error of about 1e-5, far below the Monte Carlo error.
"""

import hashlib
from functools import cache

import numpy as np
from numba.core.dispatcher import Dispatcher

from ..utils.types import FloatArray, IndexArray
from .frozen_source import describe_toolchain
from .modes.base import compile_driver
from .numba_types.batch import BATCH_WIDTH, get_lane, has_any_lane
from .numba_types.context import view_matrix
from .numba_types.math import compute_exp_nonpositive
from .numba_types.state_array import get_lanes

MIN_LOG_WEIGHT = -(2.0**100)
# Weights are relative to a reference, and their squares stay normal floats within this margin.
LOG_MARGIN = 30.0


def accumulate_weights(
    points: FloatArray,
    log_ratios: FloatArray,
    means: FloatArray,
    precisions: FloatArray,
    pairs: IndexArray,
    coefficients: FloatArray,
    sums: FloatArray,
) -> None:
    """Write to `sums` each draw's log reference weight, and its sums of weights and of squares.

    `pairs` has the indices of the non-zero precisions above the diagonal. `coefficients` is a
    float32 workspace of shape (2 * parameter + pair, BATCH_WIDTH).
    """
    draw_count, size = means.shape
    lanes = view_matrix(coefficients)
    for start in range(0, draw_count, BATCH_WIDTH):
        for lane in range(BATCH_WIDTH):
            draw = min(start + lane, draw_count - 1)
            for row in range(size):
                coefficients[2 * row, lane] = means[draw, row]
                coefficients[2 * row + 1, lane] = 0.5 * precisions[draw, row, row]
            for index in range(len(pairs)):
                precision = precisions[draw, pairs[index, 0], pairs[index, 1]]
                coefficients[2 * size + index, lane] = precision
        reference = MIN_LOG_WEIGHT
        total = 0.0
        square_total = 0.0
        for point in range(len(points)):
            log_weight = log_ratios[point]
            for row in range(size):
                offset = points[point, row] - get_lanes(lanes, 2 * row, 0)
                log_weight -= get_lanes(lanes, 2 * row + 1, 0) * offset * offset
            for index in range(len(pairs)):
                row = pairs[index, 0]
                column = pairs[index, 1]
                offset = points[point, row] - get_lanes(lanes, 2 * row, 0)
                other_offset = points[point, column] - get_lanes(lanes, 2 * column, 0)
                log_weight -= get_lanes(lanes, 2 * size + index, 0) * offset * other_offset
            if has_any_lane(log_weight - reference > LOG_MARGIN):
                scale = compute_exp_nonpositive(min(reference - log_weight, 0.0))
                total *= scale
                square_total *= scale * scale
                reference = max(reference, log_weight)
            weight = compute_exp_nonpositive(max(log_weight - reference, -LOG_MARGIN))
            total += weight
            square_total += weight * weight
        for lane in range(min(BATCH_WIDTH, draw_count - start)):
            sums[0, start + lane] = get_lane(reference, lane)
            sums[1, start + lane] = get_lane(total, lane)
            sums[2, start + lane] = get_lane(square_total, lane)


@cache
def get_driver() -> Dispatcher:
    key = hashlib.sha256(repr(describe_toolchain()).encode()).hexdigest()
    return compile_driver(accumulate_weights, f"{key}_normal_weights")


def sum_normal_weights(
    points: FloatArray, log_ratios: FloatArray, means: FloatArray, precisions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the log of each draw's sum of weights, and its effective sample size.

    The weight of point x is exp(log_ratio - (x - mean) . precision . (x - mean) / 2). The shapes
    are (point, parameter), (point,), (draw, parameter) and (draw, parameter, parameter). A draw
    whose weights all underflow gets -inf and 0.
    """
    # Centring keeps the differences accurate in single precision.
    center = points.mean(axis=0)
    max_log_ratio = log_ratios.max()
    pairs = np.ascontiguousarray(np.argwhere(np.triu(precisions.any(axis=0), 1)))
    sums = np.empty((3, len(means)))
    get_driver()(
        np.ascontiguousarray(points - center, dtype=np.float32),
        np.maximum(log_ratios - max_log_ratio, MIN_LOG_WEIGHT).astype(np.float32),
        np.ascontiguousarray(means - center),
        np.ascontiguousarray(precisions),
        pairs,
        np.empty((2 * len(center) + len(pairs), BATCH_WIDTH), dtype=np.float32),
        sums,
    )
    reference, total, square_total = sums
    is_valid = (reference > MIN_LOG_WEIGHT) & np.isfinite(total)
    log_sums = np.where(is_valid, np.log(total) + reference + max_log_ratio, -np.inf)
    return log_sums, np.where(is_valid, total**2 / square_total, 0.0)
