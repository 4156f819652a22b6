"""The vectorised R-hat equals ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from bayes_models.sampling.diagnostics import compute_r_hat


@pytest.mark.parametrize("shape", [(4, 50, 7, 6), (2, 31, 3), (3, 40)])
@pytest.mark.parametrize("decimals", [12, 0], ids=["distinct", "tied"])
def test_r_hat_equals_arviz(shape, decimals):
    draws = np.random.default_rng(0).standard_t(3, shape).cumsum(axis=1).round(decimals)
    np.testing.assert_allclose(compute_r_hat(draws), array_stats.rhat(draws, 0, 1), rtol=1e-10)


def test_r_hat_of_constant_or_undefined_draws_is_infinite():
    draws = np.random.default_rng(0).normal(size=(2, 20, 3))
    draws[..., 0] = 0.3
    draws[0, 0, 1] = np.nan
    assert list(np.isinf(compute_r_hat(draws))) == [True, True, False]
