"""A point estimate is the posterior mean, or the median if the mean is outside its interval."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import Level, Measurement, run_short_fit, simulate_measurements

import bayes_models as bm
from bayes_models.posterior.intervals import compute_point_estimates
from bayes_models.posterior.latents import is_heavy_tailed


class HeavyTailedModel(Level):
    derived = (
        bm.Derived("huge", lambda p: np.exp(25 * p.level)),
        bm.Derived("is_extreme", lambda p: 1.0 * (p.level > 0.9)),
    )


class RecordingModel(bm.Model):
    tasks = (Measurement,)
    parameters = Level.parameters

    def run(p, task):
        for _ in task:
            task.record("huge", np.exp(25 * p.level))
            task.record("error", task.read("y") - p.level)
            task.measure(p.level)


@pytest.fixture(scope="module")
def data():
    return simulate_measurements(np.zeros(8), 2, group=list("aaaabbbb"), age=[20, 30, 40, 50] * 2)


@pytest.fixture(scope="module")
def fit(data):
    return run_short_fit(
        HeavyTailedModel(), data, "group", effects="group + age", draws=400, tune=100
    )


@pytest.mark.parametrize("interval", [0.1, 0.5, 0.95, 0.999])
def test_compute_point_estimates_any_tail_lies_inside_interval(interval):
    rng = np.random.default_rng(0)
    lognormal = np.exp(rng.normal(size=(1000, 40)) * np.linspace(0, 20, 40))
    draws = np.hstack([lognormal, -lognormal, rng.standard_cauchy((1000, 40)) ** 3])
    points, is_median = compute_point_estimates(draws, interval)
    lower, upper = np.quantile(draws, [(1 - interval) / 2, (1 + interval) / 2], axis=0)
    assert np.all((lower <= points) & (points <= upper))
    expected = np.where(is_median, np.median(draws, axis=0), draws.mean(axis=0))
    np.testing.assert_array_equal(points, expected)


def test_compute_point_estimates_lognormal_matches_closed_forms():
    draws = np.exp(1 + np.random.default_rng(0).normal(size=(400_000, 1)) * [0, 1, 6])
    points, is_median = compute_point_estimates(draws, 0.95)
    np.testing.assert_allclose(points, np.exp([1, 1.5, 1]), rtol=0.03)
    assert list(is_median) == [False, False, True]


@pytest.mark.parametrize("interval", [0.5, 0.95])
def test_fit_tables_heavy_tailed_quantity_lies_inside_intervals(fit, interval):
    summary = fit.summary(interval=interval)
    for scale in ("median", "mean"):
        assert summary[scale].between(summary[f"{scale}_lower"], summary[f"{scale}_upper"]).all()
    tables = [
        fit.contrast("huge", scale, interval=interval) for scale in ("median", "mean", "link")
    ]
    for table in [*tables, fit.predict("huge", "age", interval=interval)]:
        assert table["mean"].between(table["lower"], table["upper"]).all()
        assert "heavy-tailed" in repr(table)
    assert "heavy-tailed" in tables[0].plot().get_supxlabel()


def test_summary_names_only_the_estimates_that_are_medians(fit):
    summary = fit.summary()
    assert summary.loc[("huge", "a"), "mean"] == fit.draws("huge", "mean").sel(group="a").median()
    expected = fit.draws("level", "mean").mean(axis=(0, 1))
    np.testing.assert_allclose(summary.loc["level", "mean"], expected)
    assert "the mean of huge (a)" in repr(summary)
    assert "the mean of level" not in repr(summary)


def test_subjects_gives_median_of_heavy_tail_and_mean_of_indicator(fit):
    subjects = fit.subjects()
    np.testing.assert_allclose(subjects["huge"], fit.draws("huge", "subject").median(axis=(0, 1)))
    probabilities = fit.draws("is_extreme", "subject").mean(axis=(0, 1))
    assert np.any((probabilities > 0) & (probabilities < 0.025))
    np.testing.assert_allclose(subjects["is_extreme"], probabilities)


@pytest.mark.slow
def test_latents_heavy_tailed_series_is_median_and_others_are_means(data):
    fit = run_short_fit(RecordingModel(), data, draws=400, tune=100)
    level = fit.draws("level", "subject").to_numpy().reshape(-1, 8).repeat(2, axis=1)
    latents = fit.latents(draws=len(level))
    np.testing.assert_allclose(latents["huge"], np.median(np.exp(25 * level), axis=0))
    np.testing.assert_allclose(latents["error"], data.trials["y"] - level.mean(axis=0))


def test_is_heavy_tailed_decaying_bounded_series_is_false():
    rates = np.random.default_rng(0).uniform(size=(200, 1))
    values = rates ** np.arange(400)
    assert not is_heavy_tailed(values[:, :5], values[:, :5].mean(axis=0))
    assert not is_heavy_tailed(values, values.mean(axis=0))
    assert is_heavy_tailed(1 / values[:, :9], np.mean(1 / values[:, :9], axis=0))


@pytest.mark.slow
def test_contrast_contradicted_by_subjects_is_withheld(tmp_path):
    groups = np.repeat(["a", "b"], 12)
    data = simulate_measurements(
        3.0 * (groups == "b"), 50, group=groups, age=np.tile(range(20, 32), 2)
    )
    fit = run_short_fit(Level(), data, "group", effects="age", draws=100, tune=100)
    for name in ("level", "size"):
        assert fit.contrast(name, rope=0.1).isna().all(axis=None)
    assert "Add group to the formula" in repr(fit.contrast("level"))
    assert "more than its formula allows" in repr(fit)
    assert fit.summary()[["median", "mean"]].isna().all(axis=None)
    assert "left empty" in fit.contrast("level").plot().get_suptitle().replace("\n", " ")
    assert "left empty" in fit.report(tmp_path / "report.html").read_text("utf-8")


def test_contrast_explained_by_covariate_is_reported():
    ages = np.arange(24)
    data = simulate_measurements(ages / 4, 50, group=np.where(ages < 12, "a", "b"), age=20 + ages)
    fit = run_short_fit(Level(), data, "group", effects="age", draws=100, tune=100)
    assert fit.contrast("level")["mean"].item() == pytest.approx(3, abs=0.2)


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_fit_results_ignore_edits_of_data_and_draws(fit):
    fit = bm.Fit(replace(fit.posterior))
    expected = [fit.subjects(), fit.summary(), fit.predict("level", "age")]
    fit.data.subjects.sort_values("age", ascending=False, inplace=True)
    fit.data.subjects["age"] *= 2
    fit.draws("level").values[:] = 0
    assert fit.data.subjects["age"].iloc[0] == 100
    actual = [fit.subjects(), fit.summary(), fit.predict("level", "age")]
    for actual_table, expected_table in zip(actual, expected, strict=True):
        pd.testing.assert_frame_equal(actual_table, expected_table)
