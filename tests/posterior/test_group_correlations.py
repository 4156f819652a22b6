"""A correlation for each group, against Fisher's interval for precisely measured subjects."""

import numpy as np
import pandas as pd
import pytest
from helpers import Level, run_short_fit, simulate_measurements

import bayes_models as bm
from bayes_models.hierarchy.builder import build_joint_hierarchy
from bayes_models.hierarchy.hyperparameters import HyperparameterModel

SUBJECT_COUNTS = {"a": 40, "b": 80}
CORRELATIONS = {"a": 0.7, "b": -0.4}


@pytest.fixture(scope="module")
def tasks():
    generator = np.random.default_rng(0)
    values = np.concatenate(
        [
            generator.multivariate_normal([0, 0], [[1, r], [r, 1]], SUBJECT_COUNTS[site])
            for site, r in CORRELATIONS.items()
        ]
    )
    sites = np.repeat(list(SUBJECT_COUNTS), list(SUBJECT_COUNTS.values()))
    return {
        label: (Level(), simulate_measurements(1.5 * values[:, n], 60, seed=n + 1, site=sites))
        for n, label in enumerate(["x", "y"])
    }


@pytest.fixture(scope="module")
def fit(tasks):
    return bm.fit_joint(tasks, "site", correlated_by_group=True, seed=1)


@pytest.mark.slow
def test_group_correlations_and_contrast_match_fisher_intervals(fit, tasks):
    means = pd.concat(
        [x.trials.groupby(["site", "subject"])["y"].mean() for _, x in tasks.values()], axis=1
    )
    generator = np.random.default_rng(0)
    expected = {
        site: np.tanh(
            generator.normal(
                np.arctanh(means.loc[site].corr().iloc[0, 1]), (count - 3) ** -0.5, 100_000
            )
        )
        for site, count in SUBJECT_COUNTS.items()
    }
    expected["b - a"] = expected["b"] - expected["a"]
    table = fit.correlations()
    actual = pd.concat([table, table.contrasts]).loc["x.level", "y.level"]
    assert list(actual.index) == list(expected)
    for label, draws in expected.items():
        ends = np.quantile(draws, [0.025, 0.975])
        np.testing.assert_allclose(actual.loc[label, ["lower", "upper"]], ends, atol=0.07)
    assert fit.converged
    assert ("correlation", "b", "x.level with y.level") in fit.diagnostics.index


@pytest.mark.slow
def test_group_correlations_survive_saving_and_match_pymc_model(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc", {"x": Level(), "y": Level()})
    pd.testing.assert_frame_equal(loaded.correlations().contrasts, fit.correlations().contrasts)
    model = loaded.pymc_model
    draw = loaded.idata["posterior"].isel(chain=1, draw=5)
    point = {variable: draw[variable.name].to_numpy() for variable in model.free_RVs}
    for name in ("correlation", "person"):
        actual = model[name].eval(point, mode="FAST_COMPILE", on_unused_input="ignore")
        np.testing.assert_allclose(actual, draw[name], atol=1e-9)
    assert ("x.level", "correlation with y.level in b") in loaded.sensitivity().index
    assert "each group" in loaded.methods().partition("LKJ")[2].partition(":")[0]


@pytest.mark.slow
def test_group_bayes_factor_matches_jeffreys_integral(fit, tasks):
    first, second = (x.trials.groupby(["site", "subject"])["y"].mean() for _, x in tasks.values())
    r = first["b"].corr(second["b"])
    rho = np.linspace(-0.999, 0.999, 2000)
    count = SUBJECT_COUNTS["b"]
    expected = np.log(np.mean((1 - rho**2) ** ((count - 1) / 2) / (1 - rho * r) ** (count - 1.5)))
    table = fit.compute_bayes_factor("x.level", correlation="y.level").loc["x.level", "y.level"]
    assert table.loc["b", "log_bf10"] == pytest.approx(expected, abs=0.5)
    assert table.loc["b - a", "log_bf10"] > np.log(100)


def test_group_correlations_have_independent_uniform_priors(tasks):
    hierarchy = build_joint_hierarchy(tasks, "site", correlated=True, correlated_by_group=True)
    population = HyperparameterModel(hierarchy).sample_prior(2000, np.random.default_rng(0))
    draws = population.values["correlation"][..., 0]
    np.testing.assert_allclose(np.cov(draws.T), np.eye(2) / 3, atol=0.03)
    covariances = population.cholesky @ population.cholesky.mT
    sds = population.values["group_spread"]
    np.testing.assert_allclose(covariances[..., 0, 1], draws * sds.prod(axis=-1))


def test_correlated_by_group_without_correlations_or_groups_raises(tasks):
    with pytest.raises(bm.ModelError, match="needs correlated="):
        run_short_fit(*tasks["x"], "site", correlated_by_group=True)
    with pytest.raises(bm.ModelError, match="needs two or more groups"):
        bm.fit_joint(tasks, correlated_by_group=True)
