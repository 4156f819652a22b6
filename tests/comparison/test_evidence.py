"""Bayes factors and marginal likelihoods, against closed forms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import Level, Measurement, run_short_fit, simulate_measurements
from normal_evidence import (
    compute_correlation_log_bf,
    compute_group_evidence,
    compute_log_evidence,
    compute_mixture_evidence,
    compute_slope_evidence,
)
from scipy import stats

import bayes_models as bm
from bayes_models.comparison.evidence.priors import make_correlation_prior
from bayes_models.numerics.log_means import estimate_bridge, estimate_log_mean
from bayes_models.numerics.normal_copula import NormalCopula
from bayes_models.posterior.contrasts import compute_main_effects
from bayes_models.reporting.evidence import (
    UNTESTED_SENTENCE,
    build_evidence_section,
    describe_bayes_factor,
)

SUBJECT_COUNT = 30
GROUP_INDICES = np.arange(SUBJECT_COUNT) % 2
SAMPLING = {"draws": 250, "tune": 200, "chains": 4, "target_accept": 0.9}


def fit_groups(difference, spread):
    means = difference * GROUP_INDICES + spread * np.random.default_rng(1).normal(
        size=SUBJECT_COUNT
    )
    data = simulate_measurements(means, 5, group=np.array(["a", "b"])[GROUP_INDICES])
    return run_short_fit(Level(), data, "group", **SAMPLING)


def assert_agreement(actual, mcse, expected):
    assert 0 < mcse < 0.2
    assert abs(actual - expected) < 3 * mcse


@pytest.fixture(scope="module")
def group_fit():
    return fit_groups(0.5, 1)


def test_bayes_factor_of_weak_contrast_matches_closed_form_at_each_width(group_fit):
    table = group_fit.compute_bayes_factor("level")
    assert table.index.equals(group_fit.contrast("level").index)
    null, *alternatives = (compute_group_evidence(group_fit.data, x) for x in (0, 1, 0.5, 2))
    row = table.iloc[0]
    assert_agreement(row["log_bf10"], row["mcse"], alternatives[0] - null)
    actual = np.log(row[["bf10", "bf10_narrow", "bf10_wide"]].to_numpy(float))
    np.testing.assert_allclose(actual, np.array(alternatives) - null, atol=0.1)
    assert row["prior_sd"] == pytest.approx(2 * np.sqrt(2))
    assert table.equals(group_fit.compute_bayes_factor("level"))


def test_bayes_factor_of_exponential_of_parameter_equals_that_of_parameter(group_fit):
    row = group_fit.compute_bayes_factor("size").iloc[0]
    expected = compute_group_evidence(group_fit.data) - compute_group_evidence(group_fit.data, 0)
    assert_agreement(row["log_bf10"], row["mcse"], expected)


@pytest.mark.parametrize(
    ("difference", "spread"), [(3, 1), pytest.param(1.5, 0, marks=pytest.mark.slow)]
)
def test_bayes_factor_far_beyond_all_draws_matches_closed_form(difference, spread):
    fit = fit_groups(difference, spread)
    expected = compute_group_evidence(fit.data) - compute_group_evidence(fit.data, 0)
    assert expected > 10
    row = fit.compute_bayes_factor("level").iloc[0]
    assert_agreement(row["log_bf10"], row["mcse"], expected)


@pytest.mark.slow
def test_bayes_factor_of_effect_matches_closed_form():
    generator = np.random.default_rng(2)
    age = generator.uniform(20, 80, SUBJECT_COUNT)
    data = simulate_measurements(0.06 * age - 3 + generator.normal(size=SUBJECT_COUNT), 5, age=age)
    fit = run_short_fit(Level(), data, effects={"level": "age"}, **SAMPLING)
    table = fit.compute_bayes_factor("level")
    assert list(table.index) == [("level", "age")]
    expected = compute_slope_evidence(data) - compute_slope_evidence(data, 0)
    assert_agreement(*table[["log_bf10", "mcse"]].iloc[0], expected)
    with pytest.raises(bm.ModelError, match="Did you mean 'age'"):
        fit.compute_bayes_factor("level", effect="ages")


@pytest.mark.slow
def test_bayes_factor_of_correlation_matches_closed_form():
    levels = np.random.default_rng(3).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 30)
    first, second = (simulate_measurements(x, 5, seed=i) for i, x in enumerate(levels.T))
    fit = bm.fit_joint({"a": (Level(), first), "b": (Level(), second)}, seed=1)
    table = fit.compute_bayes_factor("a.level", correlation="b.level")
    assert list(table.index) == [("a.level", "b.level")]
    assert_agreement(
        *table[["log_bf10", "mcse"]].iloc[0], compute_correlation_log_bf(first, second)
    )
    with pytest.raises(bm.ModelError, match="common parameter"):
        fit.compute_bayes_factor("a.level", correlation="a.size")


@pytest.mark.slow
def test_bayes_factor_of_condition_is_same_as_effect_and_as_contrast():
    trials = simulate_measurements(np.linspace(-1, 1, 12), 8).trials
    trials["cue"] = np.where(trials.index % 2, "on", "off")
    fit = run_short_fit(Level(), bm.read(trials, Measurement), effects={"level": "cue"}, **SAMPLING)
    slopes = fit.draws("level[cue: on - off]").to_numpy().ravel()
    expected = stats.norm.logpdf(0, 0, 2) - stats.gaussian_kde(slopes).logpdf(0)[0]
    for options in ({"effect": "cue"}, {"between": "cue"}):
        actual = fit.compute_bayes_factor("level", **options)["log_bf10"].item()
        assert actual == pytest.approx(expected, abs=0.25)


def test_bayes_factor_with_conflicting_arguments_raises(group_fit):
    with pytest.raises(ValueError, match="one at a time"):
        group_fit.compute_bayes_factor("level", between="group", effect="age")
    with pytest.raises(ValueError, match="requires correlation="):
        group_fit.compute_bayes_factor("level", control="size")
    with pytest.raises(bm.ModelError, match="no formula"):
        group_fit.compute_bayes_factor("level", effect="age")


def test_compare_by_evidence_matches_closed_form(group_fit):
    data = group_fit.data
    fits = {"groups": group_fit, "pooled": run_short_fit(Level(), data, **SAMPLING)}
    table = bm.compare(fits, "evidence")
    expected = {
        "groups": compute_group_evidence(data),
        "pooled": compute_log_evidence(data, np.full((SUBJECT_COUNT, 1), 2.0)),
    }
    assert list(table.index) == sorted(expected, key=expected.get, reverse=True)
    for name, row in table.iterrows():
        assert_agreement(row["log_evidence"], row["mcse"], expected[name])
    odds = np.exp(expected["groups"] - expected["pooled"])
    assert table.loc["groups", "probability"] == pytest.approx(odds / (1 + odds), abs=0.03)
    with pytest.raises(ValueError, match="all the data"):
        bm.compare(fits, "evidence", "trial")
    other_fit = run_short_fit(Level(), simulate_measurements(range(SUBJECT_COUNT), 5))
    with pytest.raises(bm.DataError, match="differ in y"):
        bm.compare({"groups": group_fit, "other": other_fit}, "evidence")


@pytest.mark.slow
def test_evidence_of_mixture_matches_closed_form():
    """Two identical components differ only in their hyperparameters, so labels can switch."""
    data = simulate_measurements(np.linspace(-1, 1, 6), 5)
    fit = bm.fit(bm.models.Mixture({"a": Level(), "b": Level()}), data, seed=1)
    row = bm.compare({"mixture": fit}, "evidence").iloc[0]
    assert_agreement(row["log_evidence"], row["mcse"], compute_mixture_evidence(data))


@pytest.mark.parametrize("dimension", [2, 3, 7])
def test_correlation_prior_matches_beta_margin_of_lkj(dimension):
    distribution = stats.beta(dimension / 2, dimension / 2, -1, 2)
    prior = make_correlation_prior(dimension)
    assert prior.log_null_density.value == pytest.approx(distribution.logpdf(0))
    assert prior.sd**2 == pytest.approx(distribution.expect(lambda r: np.arctanh(r) ** 2))


def test_monte_carlo_errors_of_log_means_are_calibrated():
    generator = np.random.default_rng(0)
    results = {"importance": [], "bridge": []}
    for _ in range(200):
        # With these log-normal weights, both constants are 1.
        target, proposal = generator.normal([[0.5], [-0.5]], 1, (2, 256))
        results["importance"].append(estimate_log_mean(proposal))
        results["bridge"].append(estimate_bridge(target, proposal))
    for estimates in results.values():
        scores = np.divide(*np.transpose(estimates))
        assert abs(scores.mean()) < 0.3
        assert 0.7 < scores.std() < 1.2


def test_normal_copula_density_matches_its_samples():
    generator = np.random.default_rng(0)
    draws = generator.gamma(2, size=(500, 2)) @ [[1, 0.5], [0, 1]]
    copula = NormalCopula.from_draws(draws)
    points = copula.sample_points(40_000, generator)
    reference = stats.multivariate_normal([2, 3], 0.3)
    ratios = np.exp(reference.logpdf(points) - copula.compute_log_density(points))
    assert ratios.mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("bf10", "expected"),
    [
        (0.05, "strong evidence for no difference"),
        (0.3, "moderate evidence for no difference"),
        (0.4, "cannot tell whether there is a difference"),
        (2.9, "cannot tell whether there is a difference"),
        (4e25, "extreme evidence for a difference (BF₁₀ = 4.00e+25"),
    ],
)
def test_report_claims_no_difference_only_below_one_third(bf10, expected):
    row = pd.Series({"bf10": bf10, "log_bf10": np.log(bf10), "bf10_narrow": 1, "bf10_wide": np.nan})
    assert expected in describe_bayes_factor("b - a", row, "difference")


def test_report_states_bayes_factor_or_that_equality_is_untested(group_fit):
    main_effects = compute_main_effects(group_fit.posterior)
    section = build_evidence_section(group_fit.posterior, main_effects, ["level"])
    expected = group_fit.compute_bayes_factor("level")["bf10"].item()
    assert f"BF₁₀ = {expected:#.3g}" in section.contrast_statements["level"][0]
    assert "Savage-Dickey" in group_fit.methods()
    without_model = replace(group_fit.posterior, attached_hierarchy=None)
    includes_zero = main_effects["level"].table.assign(lower=-1.0, upper=1.0)
    section = build_evidence_section(without_model, {"level": (includes_zero, None)}, ["level"])
    assert section.contrast_statements["level"] == [UNTESTED_SENTENCE]
