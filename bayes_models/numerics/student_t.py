"""The multivariate Student-t proposal for importance sampling of a subject's parameters.

SciPy's implementation takes one location at a time and has no quasi-random draws.
"""

import numpy as np
from scipy.special import gammaincinv, gammaln, ndtri
from scipy.stats import qmc

from ..utils.types import FloatArray

DEGREES_OF_FREEDOM = 5


def draw_standard_t(draw_count: int, dimension: int, rng: np.random.Generator) -> FloatArray:
    """Return quasi-random standard Student-t draws of shape (draw_count, dimension).

    `draw_count` must be a power of two.
    """
    # The offset keeps every value above 0, where the quantile functions are singular.
    uniform = qmc.Sobol(dimension + 1, rng=rng).random(draw_count) + 2.0**-31
    chi_square = 2 * gammaincinv(DEGREES_OF_FREEDOM / 2, uniform[:, -1:])
    return ndtri(uniform[:, :-1]) / np.sqrt(chi_square / DEGREES_OF_FREEDOM)


def sample_t(
    draw_count: int, location: FloatArray, cholesky: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return independent Student-t draws of shape (draw_count, dimension)."""
    scales = np.sqrt(DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM, (draw_count, 1)))
    return location + scales * rng.standard_normal((draw_count, len(location))) @ cholesky.T


def compute_t_log_density(
    points: FloatArray, location: FloatArray, cholesky: FloatArray
) -> FloatArray:
    """Return the log density at `points` of shape (..., draw, dimension).

    `cholesky` is the lower-triangular factor of the scale matrix.
    """
    dimension = points.shape[-1]
    squared_distance = np.sum(
        ((points - location[..., None, :]) @ np.linalg.inv(cholesky).mT) ** 2, axis=-1
    )
    log_normalizer = gammaln((DEGREES_OF_FREEDOM + dimension) / 2) - gammaln(DEGREES_OF_FREEDOM / 2)
    log_normalizer -= dimension / 2 * np.log(DEGREES_OF_FREEDOM * np.pi)
    log_determinant = np.log(np.diagonal(cholesky, axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)
    return (
        log_normalizer
        - log_determinant
        - (DEGREES_OF_FREEDOM + dimension) / 2 * np.log1p(squared_distance / DEGREES_OF_FREEDOM)
    )
