"""Hyperpriors, population moments, groups and simulated populations."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import Level, simulate_measurements
from scipy import stats
from scipy.special import expit, logit

import bayes_models as bm
from bayes_models.data.groups import find_groups
from bayes_models.hierarchy.builder import build_hierarchy
from bayes_models.hierarchy.population_moments import compute_group_moments
from bayes_models.hierarchy.pymc_model import build_pymc_model

HYBRID = bm.models.TwoStepHybrid()


def test_pymc_model_prior_draws_match_documented_priors(study):
    hierarchy = build_hierarchy(HYBRID, study, "age_group", {"omega": {"mean": 1, "spread": 0.5}})
    model = build_pymc_model(hierarchy)
    names = ["group_mean", "group_spread", "pooled_spread", "person"]
    mean, sd, pooled_sd, parameters = pm.draw(
        [model[name] for name in names], 2000, random_seed=1, mode="FAST_COMPILE"
    )
    group = hierarchy.groups.group_indices
    for draws, distribution in [
        (mean[..., 2], stats.norm(1, 1.5)),
        (mean[..., 3], stats.norm(1, 1)),
        (pooled_sd[:, 2], stats.halfnorm(scale=0.5)),
        (np.log(sd[:, 0] / sd[:, 1]), stats.norm(0, 0.4 * np.sqrt(2))),
        ((parameters - mean[:, group]) / sd[:, group], stats.norm()),
    ]:
        assert stats.kstest(draws.ravel(), distribution.cdf).pvalue > 0.001


@pytest.mark.slow
def test_build_extended_model_samples_in_pymc():
    data = simulate_measurements([1.0] * 10, 20)
    with bm.build(Level(), data) as model:
        pm.Deterministic("double", 2 * model["group_mean"])
        trace = pm.sample(200, tune=200, chains=2, cores=1, random_seed=1, progressbar=False)
    assert trace["posterior"]["person"].dims == ("chain", "draw", "subject", "parameter")
    assert float(trace["posterior"]["double"].mean()) == pytest.approx(
        2 * data.rows["y"].mean(), abs=0.05
    )


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"omgea": bm.Prior(sd=1)}, "Did you mean 'omega'"),
        ({"beta_mb": bm.Prior(sd=1)}, "fixed or derived"),
        ({"omega": (0, 1)}, "bm.Prior"),
        ({"omega": {"sd": -1}}, "above 0"),
    ],
)
def test_build_invalid_priors_raise(study, priors, message):
    with pytest.raises(bm.ModelError, match=message):
        bm.build(HYBRID, study, priors=priors)


def test_group_moments_match_monte_carlo_estimates(study):
    mean = np.array([[0.3, 0, 1.5, 1.0, 0.5, 0.7]])
    sd = np.array([[2.5, 1, 2.0, 0.6, 1.5, 0.4]])
    hierarchy = build_hierarchy(HYBRID, study)
    population = hierarchy.make_population({"group_mean": mean[None], "group_spread": sd[None]})
    medians, means = (
        compute_group_moments(hierarchy.quantities, population, x)[0] for x in ("median", "mean")
    )
    x = np.random.default_rng(0).normal(mean, sd, (2_000_000, 6))
    constrained = np.column_stack([expit(x[:, :3]), np.exp(x[:, 3:5]), x[:, 5]])
    constrained = np.column_stack(
        [
            constrained,
            constrained[:, 3] * constrained[:, 2],
            constrained[:, 3] * (1 - constrained[:, 2]),
        ]
    )
    np.testing.assert_allclose(medians[0], np.median(constrained, axis=0), rtol=0.01)
    np.testing.assert_allclose(means[0], constrained.mean(axis=0), rtol=0.01)
    assert means[0, 4] == pytest.approx(np.exp(0.5 + 1.5**2 / 2), rel=1e-9)


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (["younger", "Older ", "older", "older", "younger"], ["older", "younger"]),
        (pd.Categorical(list("babab"), ["c", "b", "a"]), ["b", "a"]),
        ([10.0, 9.0, 10.0, 9.0, 9.0], ["9", "10"]),
    ],
)
def test_find_groups_orders_labels(column, labels):
    assert find_groups(pd.DataFrame({"g": column}), "g").labels == labels


@pytest.mark.parametrize(
    ("column", "group", "message"),
    [
        (["a", "a", "b"], "site", r"group of one person .* 'b' \(2\)"),
        (["a", "a", None], "site", "'site' is empty for 2"),
        (["a", "a", "a"], "sight", "Did you mean 'site'"),
    ],
)
def test_fit_invalid_groups_raise(column, group, message):
    with pytest.raises(bm.DataError, match=message):
        bm.fit(Level(), simulate_measurements([0, 1, 2], 3, site=column), group)


def test_simulate_subjects_match_population_moments():
    data = bm.examples.simulated_two_step(people=2000, trials=1)
    omega = logit(data.truth["omega"]).groupby(data.subjects["age_group"])
    np.testing.assert_allclose(omega.mean(), logit([0.7, 0.35]), atol=0.05)
    np.testing.assert_allclose(omega.std(), 0.7, atol=0.04)
    np.testing.assert_allclose(data.truth["beta_mb"], data.truth["beta1"] * data.truth["omega"])
    assert data.true_population.loc[("omega", "older"), "median"] == 0.35
    assert "simulated" in repr(data)


@pytest.mark.parametrize(
    ("population", "message"),
    [
        ({}, "no level"),
        ({"level": 0, "lvl": 1}, "no parameter 'lvl'"),
        ({"level": {"a": 1}}, "groups are"),
    ],
)
def test_simulate_invalid_population_raises(population, message):
    with pytest.raises(bm.ModelError, match=message):
        bm.simulate(Level(), simulate_measurements([0, 1], 2), population)
