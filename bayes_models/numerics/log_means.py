"""Logarithms of Monte Carlo means, with their standard errors."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from ..utils.types import FloatArray
from .moment_matching import compute_log_mean_exp
from .psis import compute_psis_weights

# Draws come in this many blocks of equal size, which are nearly independent of each other.
BLOCK_COUNT = 32
TAIL_PROBABILITY = 0.9
MAX_LOG_SD = 20
TAIL_ERROR_FACTOR = 2.5
# With fewer weights, the estimate of Pareto k is mostly noise.
MIN_PARETO_DRAWS = 400
BRACKET_MARGIN = 50


class LogEstimate(NamedTuple):
    """The logarithm of an estimate, and its Monte Carlo standard error."""

    value: float
    mcse: float


def compute_mean_variance(values: FloatArray) -> float:
    """Return the variance of the mean of `values`, from the means of `BLOCK_COUNT` blocks."""
    return float(values.reshape(BLOCK_COUNT, -1).mean(axis=1).var(ddof=1) / BLOCK_COUNT)


@np.errstate(all="ignore")
def estimate_log_mean(log_weights: FloatArray) -> LogEstimate:
    """Return the log of the mean importance weight. Both fields are NaN if all weights are 0.

    The sample variance of heavy-tailed weights is usually too small. The error is therefore at
    least that of log-normal weights with the same upper tail, and at least of the order
    n ** (k - 1), at which the mean of n weights with Pareto shape k converges.
    """
    log_mean = float(compute_log_mean_exp(log_weights))
    median, upper = np.quantile(log_weights, [0.5, TAIL_PROBABILITY], method="nearest")
    log_sd = np.fmin((upper - median) / ndtri(TAIL_PROBABILITY), MAX_LOG_SD)
    weights = np.exp(log_weights - log_mean)
    min_variance = np.expm1(log_sd**2) / len(weights)
    if len(weights) >= MIN_PARETO_DRAWS:
        _, (pareto_k,) = compute_psis_weights(-np.log(weights + 1e-300)[None])
        rate = len(weights) ** (min(pareto_k, 1) - 1)
        min_variance = np.fmax(
            min_variance, (TAIL_ERROR_FACTOR * min(weights.std(), 1) * rate) ** 2
        )
    variance = np.maximum(compute_mean_variance(weights), min_variance)
    return LogEstimate(log_mean, float(np.sqrt(np.log1p(variance))))


def estimate_bridge(target_log_ratios: FloatArray, proposal_log_ratios: FloatArray) -> LogEstimate:
    """Return the bridge sampling estimate of a log normalising constant (Meng & Wong, 1996).

    The arguments hold the log of the unnormalised density over the proposal density, at equally
    many draws from the target and from the proposal.
    """

    def compute_terms(log_constant: float) -> FloatArray:
        return expit([log_constant - target_log_ratios, proposal_log_ratios - log_constant])

    # The root lies among the ratios of the target's draws, or below them if the overlap is poor.
    lower = min(np.min(target_log_ratios), np.max(proposal_log_ratios)) - BRACKET_MARGIN
    upper = np.max(target_log_ratios) + BRACKET_MARGIN
    log_constant = brentq(lambda x: np.diff(compute_terms(x), axis=0).sum(), lower, upper)
    terms = compute_terms(log_constant)
    # Without overlap the terms underflow, and the error is the gap between the two samples.
    slope = np.sum(terms * (1 - terms)) / terms.shape[1]
    gap = np.min(target_log_ratios) - np.max(proposal_log_ratios)
    mcse = np.sqrt(compute_mean_variance((terms[1] - terms[0]) / max(slope, 1e-300)))
    return LogEstimate(log_constant, float(max(mcse, gap / 2)))
