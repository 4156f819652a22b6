"""Tests of the robust centre and the outlier rule of the skipped correlation."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from sklearn.covariance import fast_mcd

from bayes_models.classical.correlation import find_outliers
from bayes_models.numerics.mcd import compute_mcd_center


def simulate_points(point_count, seed):
    """Return correlated points, of which the first tenth are a cluster of outliers."""
    points = np.random.default_rng(seed).normal(size=(point_count, 2)) @ [[1, 0.6], [0, 0.8]]
    points[: point_count // 10] += [7, -7]
    return points


@pytest.mark.parametrize("point_count", [6, 9, 12, 13])
@pytest.mark.parametrize("seed", range(3))
def test_mcd_center_matches_exhaustive_search(point_count, seed):
    points = simulate_points(point_count, seed)
    subsets = points[list(combinations(range(point_count), (point_count + 4) // 2))]
    centered = subsets - subsets.mean(axis=1, keepdims=True)
    expected = subsets[np.linalg.det(centered.mT @ centered).argmin()].mean(axis=0)
    np.testing.assert_allclose(compute_mcd_center(points), expected)


def test_mcd_center_is_affine_equivariant():
    points = simulate_points(60, 0)
    matrix = np.array([[1e4, 2e-3], [-3e3, 1e-3]])
    offset = np.array([1e7, -5])
    expected = compute_mcd_center(points) @ matrix + offset
    np.testing.assert_allclose(compute_mcd_center(points @ matrix + offset), expected)


def test_mcd_center_of_mostly_identical_points_is_that_point():
    points = simulate_points(20, 0)
    points[5:] = [1, 2]
    np.testing.assert_allclose(compute_mcd_center(points), [1, 2])


@pytest.mark.parametrize("seed", range(3))
def test_find_outliers_matches_plain_reference_with_scikit_learn_center(seed):
    points = simulate_points(120, seed)
    offsets = points - fast_mcd(points, random_state=0)[0]
    expected = np.zeros(len(points), dtype=bool)
    for direction in offsets:
        distances = np.abs(offsets @ direction)
        multiplier = np.sqrt(stats.chi2.ppf(0.975, 2))
        expected |= distances > np.median(distances) + multiplier * stats.iqr(distances)
    actual = find_outliers(points)
    assert actual[:12].all()
    # Both searches are random, so they can end at different local optima.
    assert (actual != expected).sum() <= 1
