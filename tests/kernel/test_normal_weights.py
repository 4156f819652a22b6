"""Sums of importance weights in SIMD lanes, against a direct computation in double precision."""

import numpy as np
import pytest
from scipy.special import logsumexp

from bayes_models.kernel.normal_weights import sum_normal_weights


@pytest.mark.parametrize("size", [0, 1, 4])
@pytest.mark.parametrize("is_correlated", [False, True])
def test_sums_equal_direct_computation(size, is_correlated):
    generator = np.random.default_rng(0)
    points = 1000 + generator.standard_t(5, (700, size))
    log_ratios = generator.normal(-5000, 3, 700)
    log_ratios[:3] = -1e300
    means = 1000 + generator.normal(size=(37, size))
    factors = np.eye(size) + is_correlated * generator.normal(0, 0.5, (37, size, size))
    precisions = factors @ factors.mT * np.geomspace(1e-2, 1e4, 37)[:, None, None]
    offsets = points - means[:, None]
    log_weights = log_ratios - 0.5 * np.vecdot(offsets @ precisions, offsets)
    expected = logsumexp(log_weights, axis=1)
    log_sums, ess = sum_normal_weights(points, log_ratios, means, precisions)
    np.testing.assert_allclose(log_sums + 5000, expected + 5000, rtol=1e-4, atol=2e-5)
    expected_ess = np.exp(2 * expected - logsumexp(2 * log_weights, axis=1))
    np.testing.assert_allclose(ess, expected_ess, rtol=1e-3)


def test_precision_beyond_single_range_gives_no_weight():
    points = np.array([[-1.0], [2.0]])
    precisions = np.array([[[1e60]], [[1.0]]])
    log_sums, ess = sum_normal_weights(points, np.zeros(2), np.zeros((2, 1)), precisions)
    np.testing.assert_allclose(log_sums, [-np.inf, np.logaddexp(-0.5, -2)], atol=1e-6)
    assert ess[0] == 0
