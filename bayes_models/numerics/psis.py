"""Batched Pareto-smoothed importance sampling (Vehtari et al., 2024).

The tail length depends on the number of draws only: it ignores the relative efficiency `r_eff`.
The weights therefore equal ArviZ's with `r_eff=1`, to rounding error. ArviZ smooths one unit at a
time, which for trial-level units costs a third as much as the fit, and fails on constant input.
"""

import numpy as np
from scipy.special import softmax

from ..utils.types import BoolArray, FloatArray

TIE_TOLERANCE = 1e-12
# A tail whose excess is below this proportion of the total weight gets no Pareto k.
MIN_TAIL_WEIGHT = 1e-3
# The prior that shrinks the shape toward 0.5 has the weight of this many draws.
PRIOR_DRAW_COUNT = 10


def compute_tail_length(draw_count: int) -> int:
    """Return the number of largest weights to smooth, assuming `r_eff=1`."""
    return int(min(draw_count / 5, 3 * draw_count**0.5))


def has_flat_tail(log_likelihood: FloatArray) -> BoolArray:
    """Return, for each unit, whether the largest weights are all equal, as on a first trial."""
    min_value = log_likelihood.min(axis=-1, keepdims=True)
    return np.sum(log_likelihood <= min_value + TIE_TOLERANCE, axis=-1) >= compute_tail_length(
        log_likelihood.shape[-1]
    )


def fit_pareto(excess: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the generalised Pareto shape and scale of each unit (Zhang & Stephens, 2009).

    `excess` has shape (unit, tail_length) and is sorted along its last axis.
    """
    tail_length = excess.shape[1]
    grid_size = 30 + int(tail_length**0.5)
    quartile = excess[:, int(tail_length / 4 - 0.5), None]
    rates = 1 / excess[:, -1:] + (1 - np.sqrt(grid_size / np.arange(0.5, grid_size))) / (
        3 * quartile
    )
    terms = -rates[..., None] * excess[:, None]
    shapes = np.log1p(terms, out=terms).mean(axis=-1)
    profile_log_likelihood = tail_length * (np.log(-rates / shapes) - shapes - 1)
    rate = np.vecdot(softmax(profile_log_likelihood, axis=1), rates)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (tail_length * shape + PRIOR_DRAW_COUNT / 2) / (
        tail_length + PRIOR_DRAW_COUNT
    ), -shape / rate


@np.errstate(all="ignore")
def compute_psis_weights(log_likelihood: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return normalised, smoothed leave-one-out weights and each unit's Pareto k.

    `log_likelihood` and the weights have shape (unit, draw). k is NaN where the largest weights
    are equal or nearly equal, which needs no smoothing.
    """
    weights = log_likelihood.min(axis=-1, keepdims=True) - log_likelihood
    np.exp(weights, out=weights)
    tail_length = compute_tail_length(weights.shape[1])
    unit_indices = np.arange(len(weights))[:, None]
    tail_indices = np.argpartition(weights, -tail_length - 1, axis=1)[:, -tail_length - 1 :]
    tail_indices = tail_indices[
        unit_indices, np.argsort(weights[unit_indices, tail_indices], axis=1)
    ]
    cutoff, tail = np.split(weights[unit_indices, tail_indices], [1], axis=1)
    shape, scale = fit_pareto(tail - cutoff)
    is_flat = tail[:, 0] > 1 - TIE_TOLERANCE
    # If one draw has all the weight, the tail cannot be fitted and k is set to infinity.
    shape[np.isnan(shape) & (tail[:, 0] < TIE_TOLERANCE)] = np.inf
    shape[is_flat] = np.nan
    unscaled_quantiles = np.expm1(
        -shape[:, None] * np.log1p(-np.arange(0.5, tail_length) / tail_length)
    )
    quantiles = np.minimum(cutoff + (scale / shape)[:, None] * unscaled_quantiles, 1)
    weights[unit_indices, tail_indices[:, 1:]] = np.where(np.isfinite(quantiles), quantiles, tail)
    total_weight = weights.sum(axis=1)
    # A choice with probability near 1 has a heavy tail of negligible total weight.
    shape[(shape > 0.5) & (np.sum(tail - cutoff, axis=1) < MIN_TAIL_WEIGHT * total_weight)] = np.nan
    weights /= total_weight[:, None]
    return weights, shape
