"""PyMC's functions accept `fit.idata` with `fit.pymc_model`."""

import warnings
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from helpers import Level, run_short_fit, simulate_measurements
from pymc.exceptions import ImplicitFreezeWarning
from scipy import stats

import bayes_models as bm

RELEASED_DIRECTORY = Path(__file__).parents[1] / "storage" / "released"
OPTIONS = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}


@pytest.fixture(scope="module")
def fit():
    return run_short_fit(Level(), simulate_measurements(range(6), 4, group=list("aaabbb")), "group")


def assert_deterministics_reproduced(fit):
    posterior = fit.idata["posterior"].to_dataset()
    names = [variable.name for variable in fit.pymc_model.free_RVs]
    actual = pm.compute_deterministics(posterior[names], model=fit.pymc_model, **OPTIONS)
    assert {"person", "group_spread"} <= set(actual)
    xr.testing.assert_allclose(actual, posterior[list(actual)], rtol=1e-10, atol=1e-12)


def test_compute_deterministics_new_fit_reproduces_draws(fit):
    assert_deterministics_reproduced(fit)


@pytest.mark.parametrize(
    "name",
    [
        "effects",
        "mixture",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("plain", "joint", "bias_drift_ddm")
        ),
    ],
)
def test_compute_deterministics_released_fit_reproduces_draws(name):
    assert_deterministics_reproduced(bm.load(RELEASED_DIRECTORY / f"{name}.nc"))


def test_sample_posterior_predictive_resamples_nothing(fit):
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", ImplicitFreezeWarning)
        actual = pm.sample_posterior_predictive(
            fit.idata, fit.pymc_model, sample_vars=["person"], **OPTIONS
        )
    np.testing.assert_allclose(actual["posterior_predictive/person"], fit.idata["posterior/person"])


def test_idata_first_used_inside_model_context_leaves_model_unchanged():
    fit = bm.load(RELEASED_DIRECTORY / "effects.nc")
    names = list(fit.pymc_model.named_vars)
    with fit.pymc_model:
        assert "regression" in fit.idata["posterior"]
    assert list(fit.pymc_model.named_vars) == names


def test_compute_log_prior_matches_closed_form(fit):
    actual = pm.stats.compute_log_prior(
        fit.idata, model=fit.pymc_model, extend_inferencedata=False, **OPTIONS
    )
    posterior = fit.idata["posterior"]
    means = posterior["group_mean"].values.repeat(3, axis=2)
    sds = posterior["group_spread"].values.repeat(3, axis=2)
    z = (posterior["person"] - means) / sds
    np.testing.assert_allclose(actual["person_score"], stats.norm.logpdf(z))


@pytest.mark.slow
def test_load_without_model_gives_same_idata(fit, tmp_path):
    unused_fit = run_short_fit(Level(), fit.data, "group")
    unused_fit.save(tmp_path / "fit.nc")
    assert "person_score" not in unused_fit.posterior.idata["posterior"]
    xr.testing.assert_equal(bm.load(tmp_path / "fit.nc").idata, fit.idata)
