"""The sampler and new-subject LOO, against posteriors that are integrated on a grid."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from helpers import Level, Magnitude, simulate_measurements
from scipy import stats
from scipy.special import logsumexp, softmax

import bayes_models as bm

# Tolerances are multiples of the code's error estimates, so those estimates are bounded too.
MAX_RELATIVE_MCSE = 0.05  # in posterior SDs; the value at an ESS of 400
MAX_POINTWISE_MCSE = 0.05
MAX_ELPD_MCSE = 0.1


@dataclass
class Grid:
    mean: np.ndarray
    sd: np.ndarray
    log_prior: np.ndarray
    log_marginal: np.ndarray  # (point, subject); the subject's parameter is integrated out

    @classmethod
    def from_marginal(cls, model, sds, compute_marginal):
        prior = model.parameters[0].prior
        means = prior.mean + prior.sd * np.linspace(-3, 3, 241)
        mean, sd = (x.ravel() for x in np.meshgrid(means, sds))
        log_prior = stats.norm.logpdf(mean, prior.mean, prior.sd) - 0.5 * (sd / prior.spread) ** 2
        return cls(mean, sd, log_prior, compute_marginal(mean[:, None], sd[:, None]))

    @property
    def log_joint(self):
        return self.log_prior + self.log_marginal.sum(axis=1)

    @property
    def loo(self):
        return logsumexp(self.log_joint) - logsumexp(
            self.log_joint[:, None] - self.log_marginal, axis=0
        )

    def assert_means_agree(self, fit):
        for name, values in [("group_mean", self.mean), ("group_spread", self.sd)]:
            draws = fit.idata["posterior"][name].to_numpy().squeeze()
            weights = softmax(self.log_joint)
            expected_mean = weights @ values
            expected_sd = np.sqrt(weights @ (values - expected_mean) ** 2)
            mcse = array_stats.mcse(draws)
            assert mcse < MAX_RELATIVE_MCSE * expected_sd
            assert abs(draws.mean() - expected_mean) < 4 * mcse


@pytest.mark.parametrize("sd", [0.0, 1.0], ids=["zero SD", "large SD"])
def test_fit_normal_model_matches_grid_posterior(sd):
    subject_count = 20
    trial_count = 8
    data = simulate_measurements(
        np.random.default_rng(3).normal(0.5, sd, subject_count), trial_count
    )
    y = data.rows["y"].reshape(subject_count, trial_count)
    within_subject_term = stats.norm.logpdf(y, y.mean(axis=1, keepdims=True)).sum(
        axis=1
    ) + 0.5 * np.log(2 * np.pi / trial_count)
    grid = Grid.from_marginal(
        Level(),
        np.arange(0.0025, 3, 0.005),
        lambda m, s: (
            within_subject_term
            + stats.norm.logpdf(y.mean(axis=1), m, np.sqrt(s**2 + 1 / trial_count))
        ),
    )
    fit = bm.fit(Level(), data, draws=1000, seed=1)
    assert fit.converged
    grid.assert_means_agree(fit)
    loo = fit.loo()
    table = loo.pointwise
    assert table["mcse"].max() < MAX_POINTWISE_MCSE
    assert loo.mcse < MAX_ELPD_MCSE
    np.testing.assert_array_less(abs(table["elpd"] - grid.loo), 4 * table["mcse"] + 0.01)
    assert loo.elpd == pytest.approx(grid.loo.sum(), abs=4 * loo.mcse)

    weights = softmax(grid.log_joint)
    expected = weights @ grid.log_marginal
    penalty = weights @ (grid.log_marginal - expected) ** 2
    waic = np.log(weights @ np.exp(grid.log_marginal)) - penalty
    assert fit.waic().elpd == pytest.approx(waic.sum(), abs=0.2)


def test_fit_bimodal_subjects_matches_grid_posterior():
    subject_count = 12
    trial_count = 10
    data = simulate_measurements(np.linspace(0.8, 3, subject_count) ** 2, trial_count)
    x = np.linspace(-4, 4, 1601)
    likelihood = np.exp(
        stats.norm.logpdf(data.rows["y"].reshape(subject_count, trial_count, 1), x**2).sum(axis=1)
    )

    def compute_marginal(m, s, mask=True):
        return np.log(stats.norm.pdf(x, m, s) * mask @ likelihood.T * (x[1] - x[0]) + 1e-300)

    grid = Grid.from_marginal(Magnitude(), np.arange(0.1, 5, 0.05), compute_marginal)
    fit = bm.fit(Magnitude(), data, draws=1000, seed=1, priors={"level": bm.Prior(1, 0.5, 2)})
    assert fit.converged
    assert not fit.subjects()["chains_disagree"].any()
    grid.assert_means_agree(fit)
    negative_probability = np.exp(
        compute_marginal(grid.mean[:, None], grid.sd[:, None], x < 0) - grid.log_marginal
    )
    expected = softmax(grid.log_joint) @ negative_probability
    assert expected.min() > 0.02
    actual = (fit.draws("level", "subject") < 0).mean(["chain", "draw"])
    np.testing.assert_allclose(actual, expected, atol=0.04)


@pytest.mark.slow
def test_fit_matches_pymc_sample_of_built_model():
    data = bm.examples.simulated_two_step(people=8, trials=100)
    model = bm.models.StayRegression()
    options = {"correlated": ["stay", "reward"], "effects": {"stay": "age_group"}}
    fit = bm.fit(model, data, "age_group", draws=1000, seed=1, **options)
    with bm.build(model, data, "age_group", **options):
        reference = pm.sample(1500, chains=2, target_accept=0.95, random_seed=1, progressbar=False)
    for name in ("group_mean", "group_spread", "correlation", "person"):
        samples = [x["posterior"][name].to_numpy() for x in (fit.idata, reference)]
        difference = samples[0].mean(axis=(0, 1)) - samples[1].mean(axis=(0, 1))
        errors = np.hypot(*(array_stats.mcse(x, 0, 1) for x in samples))
        np.testing.assert_array_less(abs(difference), 4 * errors)
        np.testing.assert_array_less(errors, 2 * MAX_RELATIVE_MCSE * samples[1].std(axis=(0, 1)))
