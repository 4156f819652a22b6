"""`Fit.from_pymc`, and ArviZ's functions on `Fit.to_arviz`."""

from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from helpers import Level, run_short_fit, simulate_measurements

import bayes_models as bm

RELEASED_DIRECTORY = Path(__file__).parents[1] / "storage" / "released"
pytestmark = pytest.mark.filterwarnings("ignore::bayes_models.errors.ConvergenceWarning")


@pytest.fixture(scope="module")
def fit():
    data = simulate_measurements(np.linspace(-1, 1, 8), 4, group=list("abababab"))
    return run_short_fit(Level(), data, "group", draws=200, tune=100)


def select_free_variables(fit):
    names = [variable.name for variable in fit.pymc_model.free_RVs]
    return xr.DataTree.from_dict({"posterior": fit.idata["posterior"].to_dataset()[names]})


def assert_round_trip(fit):
    actual = bm.Fit.from_pymc(fit.pymc_model, select_free_variables(fit)).posterior
    for name in ("population_median", "population_mean", "person"):
        xr.testing.assert_allclose(actual.idata["posterior"][name], fit.idata["posterior"][name])
    xr.testing.assert_allclose(actual.internals["position"], fit.posterior.internals["position"])
    return actual


def test_from_pymc_with_only_free_variables_recovers_fit(fit):
    imported = bm.Fit(assert_round_trip(fit))
    assert imported.waic().elpd == pytest.approx(fit.waic().elpd, abs=0.1)
    assert "sampled with PyMC" in imported.methods()
    assert "seed" not in imported.methods()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["effects", "mixture", "joint"])
def test_from_pymc_with_formulas_mixture_or_correlations_recovers_fit(name):
    fit = bm.load(RELEASED_DIRECTORY / f"{name}.nc")
    actual = assert_round_trip(fit).subject_parameters.component.mean(axis=0)
    np.testing.assert_allclose(actual, fit.posterior.subject_parameters.component.mean(0), atol=0.3)


def test_from_pymc_with_foreign_model_or_draws_raises(fit):
    with pytest.raises(bm.ModelError, match=r"bm\.build"):
        bm.Fit.from_pymc(pm.Model(), fit.idata)
    with pytest.raises(bm.ModelError, match="labels of group"):
        bm.Fit.from_pymc(bm.build(Level(), fit.data), fit.idata)
    with pytest.raises(bm.ModelError, match="prior_sd differs"):
        bm.Fit.from_pymc(
            bm.build(Level(), fit.data, "group", priors={"level": {"sd": 5}}), fit.idata
        )
    with pytest.raises(bm.ModelError, match=r"result of pm\.sample"):
        bm.Fit.from_pymc(fit.pymc_model, fit)


@pytest.mark.slow
def test_from_pymc_with_added_outcome_keeps_summaries_and_refuses_scores(fit, tmp_path):
    """The manual's mediation runs `pm.sample`. This test needs only draws of the right shape."""
    with bm.build(Level(), fit.data, "group") as pymc_model:
        expected = pymc_model["person"][:, 0] + pm.Normal("offset")
        pm.Normal("score", expected, observed=np.linspace(-2, 2, 8), dims="subject")
    idata = select_free_variables(fit)
    with pytest.raises(bm.ModelError, match="lacks offset"):
        bm.Fit.from_pymc(pymc_model, idata)
    draws = idata["posterior"].to_dataset()
    offsets = np.random.default_rng(0).normal([[0], [5]], size=(2, 200))
    idata["posterior"] = draws.assign(offset=(("chain", "draw"), offsets))
    with pytest.warns(bm.ConvergenceWarning, match="disagree on offset"):
        extended = bm.Fit.from_pymc(pymc_model, idata)
    extended.save(tmp_path / "fit.nc")
    for result in (extended, bm.load(tmp_path / "fit.nc", Level)):
        np.testing.assert_allclose(result.subjects()["level"], fit.subjects()["level"])
        xr.testing.assert_allclose(
            result.idata["posterior"]["offset"], idata["posterior"]["offset"]
        )
        assert len(result.contrast("size")) == 1
        assert len(result.check(draws=20))
        assert "extended" in result.methods()
        for name in ("loo", "waic", "sensitivity", "forecast"):
            with pytest.raises(bm.ModelError, match="added in PyMC"):
                getattr(result, name)()
        for name in ("compute_bayes_factor", "compute_influence"):
            with pytest.raises(bm.ModelError, match="added in PyMC"):
                getattr(result, name)("level")
    assert "log_likelihood" not in extended.to_arviz(predictive_draws=2)
    assert "added in PyMC" in extended.report(tmp_path / "report.html").read_text("utf-8")


def test_arviz_bayes_factor_of_difference_is_near_own(fit):
    actual = az.bayes_factor(fit.to_arviz(predictive_draws=2), "difference")["difference"]
    expected = fit.compute_bayes_factor("level")["bf10"].item()
    assert actual.sel(bf_type="BF10").item() == pytest.approx(expected, rel=0.35)


def test_arviz_rootogram_counts_only_trials_with_response(study):
    trials = study.trials[study.trials["trial"] <= 20].copy()
    trials.loc[trials["trial"] == 3, ["choice1", "state", "choice2", "reward"]] = np.nan
    trials.loc[trials["trial"] == 5, ["choice2", "reward"]] = np.nan
    data = bm.read(trials, "two_step")
    tree = run_short_fit(bm.models.TwoStepHybrid(), data).to_arviz("trial", predictive_draws=4)
    for name in ("choice1", "choice2"):
        expected = trials[name].value_counts().sort_index()
        np.testing.assert_array_equal(np.bincount(tree["observed_data"][name]), expected)
        assert set(np.unique(tree["posterior_predictive"][name])) == {0, 1}
    with pytest.warns(UserWarning, match="binary"):
        az.plot_ppc_rootogram(tree, backend="none")
