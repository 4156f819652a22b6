"""Leave-one-out importance sampling estimates, with moment matching for high Pareto k."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ..utils.types import FloatArray
from .psis import compute_psis_weights

MAX_ITERATIONS = 6

# The arrays hold each draw's log posterior, unit log-likelihood and log predictive density.
type LogDensityTerms = tuple[FloatArray, FloatArray, FloatArray]


def compute_log_mean_exp(values: FloatArray) -> FloatArray:
    """Return `log(mean(exp(values)))` along the last axis, without overflow."""
    max_value = values.max(axis=-1)
    return max_value + np.log(np.exp(values - max_value[..., None]).mean(axis=-1))


def compute_pareto_threshold(draw_count: int) -> float:
    """Return the largest Pareto k that is reliable with `draw_count` draws."""
    return min(0.7, 1 - 1 / np.log10(draw_count))


def estimate_elpd(
    weights: FloatArray, log_predictive: FloatArray, relative_ess: float
) -> dict[str, FloatArray]:
    """Return each unit's ELPD, effective parameter count and Monte Carlo standard error.

    `weights` and `log_predictive` have shape (unit, draw). The keys are elpd, p and mcse.
    """
    max_value = log_predictive.max(axis=-1)
    density = np.exp(log_predictive - max_value[:, None])
    mean = np.vecdot(weights, density) + 1e-300
    log_fitted_density = np.log(density.mean(axis=-1))
    density -= mean[:, None]
    density *= weights
    mcse = np.sqrt(np.vecdot(density, density) / relative_ess) / mean
    return {"elpd": max_value + np.log(mean), "p": log_fitted_density - np.log(mean), "mcse": mcse}


def build_moment_transforms(
    points: FloatArray, weights: FloatArray
) -> list[tuple[FloatArray, FloatArray]]:
    """Return affine (matrix, shift) transforms that match the weighted moments of `points`.

    They match, in order, the mean, the mean and variances, and the mean and covariance.
    """
    mean = points.mean(axis=0)
    weighted_mean = weights @ points
    covariance = np.atleast_2d(np.cov(points.T, ddof=0))
    weighted_covariance = np.atleast_2d(np.cov(points.T, aweights=weights, ddof=0))
    matrices = [
        np.eye(len(mean)),
        np.diag(np.sqrt(np.diag(weighted_covariance) / np.diag(covariance))),
    ]
    with suppress(np.linalg.LinAlgError):  # a singular covariance has no such transform
        matrices.append(
            np.linalg.solve(
                np.linalg.cholesky(covariance).T, np.linalg.cholesky(weighted_covariance).T
            )
        )
    return [
        (matrix, weighted_mean - mean @ matrix) for matrix in matrices if np.diag(matrix).min() > 0
    ]


@np.errstate(all="ignore")
def match_moments(
    points: FloatArray,
    evaluate_terms: Callable[[FloatArray], LogDensityTerms],
    initial_terms: LogDensityTerms,
    relative_ess: float,
) -> dict[str, float] | None:
    """Estimate one unit's ELPD by moment matching (Paananen et al., 2021).

    `points` has shape (draw, dimension), and `initial_terms` is `evaluate_terms(points)`.
    The result is None if no transform lowers Pareto k.

    ArviZ's implementation needs every unit's likelihood in memory, and cannot predict a choice
    under the weights of a choice with its RT.
    """

    def compute_weights(
        terms: LogDensityTerms, log_proposal: FloatArray
    ) -> tuple[FloatArray, float]:
        log_posterior, log_likelihood, _ = terms
        log_ratio = np.nan_to_num(
            log_posterior - log_likelihood - log_proposal, nan=-np.inf, posinf=-np.inf
        )
        weights, pareto_k = compute_psis_weights(
            -np.maximum(log_ratio, log_ratio.max() - 700)[None]
        )
        return weights[0], float(pareto_k[0])

    dimension = points.shape[1]
    matrix = np.eye(dimension)
    shift = np.zeros(dimension)
    terms = initial_terms
    initial_log_posterior, _, _ = initial_terms
    weights, pareto_k = compute_weights(initial_terms, initial_log_posterior)
    for iteration in range(MAX_ITERATIONS):
        if iteration and pareto_k <= compute_pareto_threshold(len(points)):
            break
        for step_matrix, step_shift in build_moment_transforms(points @ matrix + shift, weights):
            candidate_terms = evaluate_terms(
                points @ matrix @ step_matrix + shift @ step_matrix + step_shift
            )
            new_weights, new_k = compute_weights(candidate_terms, initial_log_posterior)
            if new_k < pareto_k:
                matrix = matrix @ step_matrix
                shift = shift @ step_matrix + step_shift
                terms = candidate_terms
                weights = new_weights
                pareto_k = new_k
                break
        else:
            break
    if terms is initial_terms:
        return None
    # Only alternate draws are transformed, so that the proposal covers both posteriors.
    is_transformed = np.arange(len(points)) % 2 == 0
    log_determinant = np.linalg.slogdet(matrix).logabsdet
    preimage_log_posterior = np.where(
        is_transformed,
        initial_log_posterior,
        evaluate_terms((points - shift) @ np.linalg.inv(matrix))[0],
    )
    log_posterior, log_likelihood, log_predictive = np.where(is_transformed, terms, initial_terms)
    log_proposal = np.logaddexp(
        log_posterior, np.nan_to_num(preimage_log_posterior, nan=-np.inf) - log_determinant
    )
    weights, _ = compute_weights((log_posterior, log_likelihood, log_predictive), log_proposal)
    estimate = estimate_elpd(
        weights[None], np.nan_to_num(log_predictive, nan=-1e300)[None], relative_ess
    )
    return {"elpd": estimate["elpd"][0], "mcse": estimate["mcse"][0], "pareto_k": pareto_k}
