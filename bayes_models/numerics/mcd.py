"""The minimum covariance determinant (MCD) estimate of the centre of bivariate data."""

import numpy as np

from ..utils.types import FloatArray

START_COUNT = 100
# Only the best starts continue after the initial concentration steps.
INITIAL_STEP_COUNT = 3
RETAINED_START_COUNT = 10
MAX_STEP_COUNT = 50
# Added to both variances, so that a subset of collinear or identical points is invertible.
VARIANCE_JITTER = 1e-10


def compute_mcd_center(points: FloatArray) -> FloatArray:
    """Return the mean of the half of `points` whose covariance has the smallest determinant.

    `points` has shape (point, 2), and each column must vary. This is FAST-MCD (Rousseeuw & Van
    Driessen, 1999), vectorised over its starts, because a bootstrap calls it for every resample.
    """
    point_count = len(points)
    support_size = (point_count + 4) // 2
    origin = np.median(points, axis=0)
    scale = np.abs(points - origin).mean(axis=0)
    x, y = ((points - origin) / scale).T
    features = np.stack([x, y, x * x, x * y, y * y])
    subsets = np.random.default_rng(0).integers(point_count, size=(START_COUNT, 3))
    previous_determinants = np.full(RETAINED_START_COUNT, np.inf)
    for step in range(MAX_STEP_COUNT):
        moments = features.take(subsets, axis=1).mean(axis=-1)
        determinants, coefficients = compute_quadratic_forms(moments)
        if step >= INITIAL_STEP_COUNT:
            order = np.argsort(determinants)[:RETAINED_START_COUNT]
            if np.all(determinants[order] >= previous_determinants * (1 - 1e-9)):
                break
            previous_determinants = determinants[order]
            coefficients = coefficients[order]
        distances = coefficients @ features
        subsets = np.argpartition(distances, support_size - 1, axis=1)[:, :support_size]
    return origin + scale * moments[:2, determinants.argmin()]


def compute_quadratic_forms(moments: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each subset's covariance determinant, and the coefficients of its distance.

    `moments` holds the means of x, y, x², xy and y², of shape (5, subset). The coefficients, of
    shape (subset, 5), map those terms to an increasing function of the Mahalanobis distance.
    """
    mean_x, mean_y, mean_xx, mean_xy, mean_yy = moments
    variance_x = mean_xx - mean_x**2 + VARIANCE_JITTER
    variance_y = mean_yy - mean_y**2 + VARIANCE_JITTER
    covariance = mean_xy - mean_x * mean_y
    coefficients = [
        2 * (covariance * mean_y - variance_y * mean_x),
        2 * (covariance * mean_x - variance_x * mean_y),
        variance_y,
        -2 * covariance,
        variance_x,
    ]
    return variance_x * variance_y - covariance**2, np.transpose(coefficients)
