"""Estimates of new subjects, against the normal model's closed form."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import Level, Magnitude, Measurement, run_short_fit, simulate_measurements
from scipy import stats
from scipy.special import softmax

import bayes_models as bm
from bayes_models.posterior.new_subjects.hierarchy import build_new_hierarchy
from bayes_models.posterior.posterior import compute_fingerprint

TRIAL_COUNT = 4
AGES = np.linspace(20, 80, 20)


def simulate_new(means, **columns):
    frame = pd.DataFrame({"subject": [f"new{index}" for index in range(len(means))], **columns})
    frame = frame.loc[frame.index.repeat(TRIAL_COUNT)].reset_index(drop=True)
    frame["y"] = np.repeat(means, TRIAL_COUNT) + np.tile([-1, -0.5, 0.5, 1], len(means))
    return bm.read(frame, Measurement)


@pytest.fixture(scope="module")
def age_fit():
    means = AGES / 20 - 2 + np.random.default_rng(0).normal(size=len(AGES))
    data = simulate_measurements(means, TRIAL_COUNT, age=AGES, site=["x", "y"] * 10)
    return run_short_fit(Level(), data, "site", effects={"level": "age"}, draws=150, tune=100)


def test_estimates_and_percentiles_match_closed_form(age_fit):
    observed_means = [0.5, 0.5, 3.0]
    columns = {"age": [25, 75, 50], "site": ["y", "y", "X"]}
    table = age_fit.estimate_subjects(simulate_new(observed_means, **columns))
    assert list(table.columns[:-2]) == list(age_fit.subjects().columns)
    assert list(table["group"]) == ["y", "y", "x"]
    assert not table["chains_disagree"].any()
    draws = age_fit.idata["posterior"]
    intercept, slope = np.concatenate(draws["effect"].to_numpy()).T
    for (_, row), observed, age in zip(
        table.iterrows(), observed_means, columns["age"], strict=True
    ):
        prior_mean = intercept + slope * (age - AGES.mean())
        prior_variance = draws["group_spread"].sel(group=row["group"]).to_numpy().ravel() ** 2
        total_variance = prior_variance + 1 / TRIAL_COUNT
        weights = softmax(stats.norm.logpdf(observed, prior_mean, np.sqrt(total_variance)))
        mean = prior_mean + prior_variance / total_variance * (observed - prior_mean)
        variance = prior_variance / total_variance / TRIAL_COUNT
        assert row["level"] == pytest.approx(weights @ mean, abs=0.06)
        for column, probability in [("level_lower", 0.025), ("level_upper", 0.975)]:
            actual = weights @ stats.norm.cdf(row[column], mean, np.sqrt(variance))
            assert actual == pytest.approx(probability, abs=0.02)
        expected = (
            100 * weights @ stats.norm.cdf((mean - prior_mean) / np.sqrt(prior_variance + variance))
        )
        assert row["level_percentile"] == pytest.approx(expected, abs=3)
        assert row["size_percentile"] == row["level_percentile"]
    assert table["level_percentile"].iloc[0] > 65 > 35 > table["level_percentile"].iloc[1]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"age": [30]}, "no column 'site'"),
        ({"site": ["x"]}, "no column 'age'"),
        ({"age": [30], "site": ["z"]}, "level of site called 'z'"),
        ({"age": [np.nan], "site": ["x"]}, "'age'"),
    ],
)
def test_new_data_without_fitted_column_or_level_raises(age_fit, columns, message):
    with pytest.raises(bm.DataError, match=message):
        age_fit.estimate_subjects(simulate_new([0.0], **columns))


def test_new_data_of_other_task_raises(age_fit, study):
    with pytest.raises(bm.DataError, match="two_step task"):
        age_fit.estimate_subjects(study)


def test_extrapolated_covariate_or_fitted_id_gets_warning(age_fit):
    assert "20 to 80, for new0" in repr(
        age_fit.estimate_subjects(simulate_new([0.0], age=[90], site=["x"]))
    )
    assert "count twice" in repr(age_fit.estimate_subjects(age_fit.data.select_subjects(["3"])))


@pytest.mark.slow
def test_subject_with_two_modes_gets_both_in_proportion():
    fit = run_short_fit(Magnitude(), simulate_measurements([0.2, 1, 2, 4, 0.5, 3], 4), draws=200)
    row = fit.estimate_subjects(simulate_new([4.0])).iloc[0]
    grid = np.linspace(-4, 4, 801)
    means, sds = (
        fit.idata["posterior"][x].to_numpy().reshape(-1, 1) for x in ("group_mean", "group_spread")
    )
    density = stats.norm.pdf(grid, means, sds).mean(axis=0) * stats.norm.pdf(4, grid**2, 0.5)
    assert row["level"] == pytest.approx(np.average(grid, weights=density), abs=0.25)
    assert row["level_lower"] < -1.5 < 1.5 < row["level_upper"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["effects", "mixture", "joint"])
def test_subset_of_fitted_subjects_has_fitted_likelihood_and_prior(name):
    """Centres, spline knots and codes must be the fit's, not those of the subset."""
    fit = bm.load(Path(__file__).parents[1] / "storage" / "released" / f"{name}.nc")
    posterior = fit.posterior
    ids = posterior.data.subjects.index[:2]
    parts = {label: part.select_subjects(ids) for label, part in posterior.data.parts.items()}
    new_data = parts if posterior.data.is_joint else fit.data.select_subjects(ids)
    hierarchy, _ = build_new_hierarchy(posterior, new_data)
    actual = compute_fingerprint(hierarchy, posterior.subject_parameters[[0, -1]][:, :2])
    np.testing.assert_allclose(actual, posterior.internals["fingerprint"][:, :2])
    population = hierarchy.make_population(posterior.population.values)
    np.testing.assert_allclose(
        population.compute_subject_means(), posterior.population.compute_subject_means()[:, :2]
    )
    assert list(fit.estimate_subjects(new_data).index) == list(ids)


@pytest.mark.slow
def test_trial_level_predictors_of_new_subject_keep_fitted_centres_and_codes():
    trials = simulate_measurements(range(4), 6).trials
    trials["dose"] = np.arange(24.0) ** 0.5
    trials["cue"] = ["off", "on"] * 9 + ["on"] * 6
    data = bm.read(trials, Measurement)
    fit = run_short_fit(Level(), data, effects={"level": "dose * cue"})
    hierarchy, _ = build_new_hierarchy(fit.posterior, data.select_subjects(["3"]))
    actual = compute_fingerprint(hierarchy, fit.posterior.subject_parameters[[0, -1]][:, 3:])
    np.testing.assert_allclose(actual, fit.posterior.internals["fingerprint"][:, 3:])


@pytest.mark.slow
def test_constant_that_depends_on_data_keeps_fitted_value():
    design = bm.Design(bm.tasks.Bandit(payoffs=[[-5, 10], [0, 2, 30], [1]]), 4, trials=20)
    model = bm.models.DeltaRule()
    trials = bm.simulate(model, design, dict(alpha=0.3, beta=0.1, stickiness=0), seed=1).trials
    posterior = run_short_fit(model, bm.read(trials, "bandit")).posterior
    data = posterior.data.first_part
    subset = data.select_subjects(data.subjects.index[:1])
    assert model.constants(subset.rows) != model.constants(data.rows)
    hierarchy, _ = build_new_hierarchy(posterior, subset)
    actual = compute_fingerprint(hierarchy, posterior.subject_parameters[[0, -1]][:, :1])
    np.testing.assert_allclose(actual, posterior.internals["fingerprint"][:, :1])


@pytest.mark.slow
def test_component_probabilities_match_closed_form():
    model = bm.models.Mixture({"low": Level(), "high": Level()})
    priors = {"low.level": bm.Prior(-2, 0.2, 0.5), "high.level": bm.Prior(2, 0.2, 0.5)}
    data = simulate_measurements([-2.5, -2, -1.5, -2, 1, 3], TRIAL_COUNT)
    fit = run_short_fit(model, data, priors=priors, draws=100)
    observed_means = np.array([-0.5, -0.2, 0.1])
    table = fit.estimate_subjects(simulate_new(observed_means))
    values = {
        name: x[:, 0, :, None] for name, x in fit.posterior.population.values.items() if x.ndim == 3
    }
    sds = np.hypot(values["group_spread"], TRIAL_COUNT**-0.5)
    densities = values["frequency"] * stats.norm.pdf(observed_means, values["group_mean"], sds)
    low, high = densities.mean(axis=0)
    np.testing.assert_allclose(table["share_high"], high / (low + high), atol=0.02)
