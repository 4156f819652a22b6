"""The sampler on likelihoods with spikes, against integration on a grid."""

import math

import numpy as np
import pytest
from helpers import Measurement, run_short_fit, simulate_measurements
from scipy import stats
from scipy.special import softmax

import bayes_models as bm

WIDTHS = 10.0 ** np.arange(-3, 1)


class ScaleMixture(bm.Model):
    """A measurement of `sharp` has an error of any of four widths; one of `level` has SD 1."""

    tasks = (Measurement,)
    spikes = ("sharp",)
    parameters = tuple(bm.Parameter(name, prior=bm.Prior(0, 2, 1)) for name in ("level", "sharp"))

    def run(p, task):
        for _ in task:
            task.measure(p.level)
            density = 1e-300
            for width in WIDTHS:
                density += math.exp(-0.5 * ((task.read("y") - p.sharp) / width) ** 2) / width
            task.score(math.log(density))


@pytest.fixture(scope="module")
def data():
    return simulate_measurements(np.linspace(-1, 3, 10), 1)


def compute_exact_posterior(y, widths):
    """Return the posterior means of the group's mean and SD, and each subject's width weights."""
    mean, sd = np.meshgrid(np.linspace(-3, 5, 161), np.linspace(0.0125, 5, 200))
    sds = np.hypot(sd[..., None, None], widths)
    densities = stats.norm.pdf(y[:, None], mean[..., None, None], sds) + 1e-300
    weights = softmax(np.log(densities.sum(-1)).sum(-1) - mean**2 / 8 - sd**2 / 2)
    width_weights = np.einsum("ij,ijnw->nw", weights, densities / densities.sum(-1, keepdims=True))
    return [np.sum(weights * mean), np.sum(weights * sd)], width_weights


def test_fit_with_spikes_matches_grid_posterior(data):
    fit = run_short_fit(ScaleMixture(), data, draws=1500, tune=100)
    y = data.trials["y"].to_numpy()
    actual = np.vstack(
        [fit.posterior.get_stacked_draws(x).mean(axis=0) for x in ("group_mean", "group_spread")]
    )
    sharp_means, width_weights = compute_exact_posterior(y, WIDTHS)
    np.testing.assert_allclose(
        actual.T, [compute_exact_posterior(y, np.ones(1))[0], sharp_means], atol=0.06
    )
    for limit in (1e-3, 1e-2, 1e-1):
        expected = np.mean(width_weights @ (2 * stats.norm.cdf(limit / WIDTHS) - 1))
        is_near = np.abs(fit.posterior.get_stacked_draws("person")[..., 1] - y) < limit
        assert is_near.mean() == pytest.approx(expected, abs=0.04)


def test_fit_with_spikes_draws_do_not_depend_on_core_count(data):
    first, second = (
        run_short_fit(ScaleMixture(), data, chains=3, cores=n).posterior for n in (1, 3)
    )
    np.testing.assert_array_equal(
        first.get_stacked_draws("person"), second.get_stacked_draws("person")
    )


def test_fit_start_point_near_boundary_does_not_stall():
    """Some simulated RTs exceed t by microseconds, which makes its posterior very narrow."""
    population = {"v0": 0.5, "v1": -0.1, "a": 2, "z0": 0, "z1": (0.08, 0.01), "t": (0.5, 0.3)}
    model = bm.models.BiasDriftDDM(contaminant=0.01)
    simulated = bm.simulate(model, bm.Design("intertemporal", 8, trials=60), population, seed=1)
    fit = run_short_fit(model, simulated, draws=200, tune=200)
    assert np.median(np.abs(fit.subjects()["t"] - simulated.truth["t"])) < 2e-4
    assert fit.idata["sample_stats"]["joint_gradient_count"].mean() < 30
