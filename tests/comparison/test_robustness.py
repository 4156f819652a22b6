"""Tests of a contrast under variants of the model, and without each subject."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import Level, run_short_fit, simulate_measurements
from scipy import stats
from scipy.special import logsumexp, softmax

import bayes_models as bm
from bayes_models.comparison.influence import summarize_weighted_draws
from bayes_models.comparison.robustness import stack_contrasts
from bayes_models.hierarchy.builder import build_hierarchy
from bayes_models.hierarchy.variants import list_variants
from bayes_models.posterior.contrasts import ContrastResult
from bayes_models.posterior.summaries import describe_draws

GROUP_SIZE = 8
TRIAL_COUNT = 10
PRIOR = bm.Prior(0, 0.5, 1)
SAMPLER = {"draws": 1000, "tune": 200, "target_accept": 0.95}


def compute_exact_posterior(data, prior):
    """Return the posterior mean of the contrast in `Level`, and the log evidence, by quadrature.

    The group means are integrated out in closed form, given a grid of the groups' SDs.
    """
    pooled_sd = prior.spread * stats.halfnorm.ppf(np.arange(0.5, 400) / 400)[:, None]
    log_ratio = 0.4 / np.sqrt(2) * stats.norm.ppf(np.arange(0.5, 40) / 40)
    subject_means = data.trials.groupby("subject")["y"].mean()
    log_evidence = 0
    contrast = 0
    for sign, (_, y) in zip((-1, 1), subject_means.groupby(data.subjects["site"]), strict=True):
        variance = (pooled_sd * np.exp(sign * log_ratio)) ** 2 + 1 / TRIAL_COUNT
        precision = len(y) / variance + prior.sd**-2
        mean = y.sum() / variance / precision
        contrast += sign * mean
        log_evidence += 0.5 * (
            mean**2 * precision
            - np.sum(y**2) / variance
            - len(y) * np.log(2 * np.pi * variance)
            - np.log(precision * prior.sd**2)
        )
    return np.sum(softmax(log_evidence) * contrast), logsumexp(log_evidence)


def compute_exact_elpd(data, prior):
    log_evidence = compute_exact_posterior(data, prior)[1]
    return sum(
        log_evidence - compute_exact_posterior(data.without(subject), prior)[1]
        for subject in data.subjects.index
    )


@pytest.fixture(scope="module")
def data():
    means = np.random.default_rng(0).normal(np.repeat([-1.0, 1.0], GROUP_SIZE), 0.7)
    return simulate_measurements(means, TRIAL_COUNT, site=np.repeat(["a", "b"], GROUP_SIZE))


@pytest.fixture(scope="module")
def fit(data):
    return run_short_fit(Level(), data, "site", priors={"level": PRIOR}, **SAMPLER)


@pytest.fixture(scope="module")
def table(fit):
    return fit.check_robustness("level")


@pytest.mark.parametrize(("variant", "factor"), [("wider priors", 2), ("narrower priors", 0.5)])
def test_check_robustness_prior_variant_matches_quadrature(data, table, variant, factor):
    prior = bm.Prior(0, factor * PRIOR.sd, factor * PRIOR.spread)
    row = table.loc[variant, "b - a"]
    assert row["mean"] == pytest.approx(compute_exact_posterior(data, prior)[0], abs=0.05)
    expected_difference = compute_exact_elpd(data, prior) - compute_exact_elpd(data, PRIOR)
    assert row["elpd_diff"] == pytest.approx(expected_difference, abs=0.5)


def test_check_robustness_has_original_contrast_and_weighted_stacked_mean(fit, table):
    contrast = fit.contrast("level")
    assert table.index.names == ["variant", "contrast"]
    np.testing.assert_array_equal(table.loc["as fitted"][contrast.columns], contrast)
    variants = table.drop("stacked")
    assert variants["weight"].sum() == pytest.approx(1, abs=1e-4)
    expected_mean = variants["weight"] @ variants["mean"]
    assert table.loc["stacked", "mean"].item() == pytest.approx(expected_mean, abs=0.01)


def test_check_robustness_inapplicable_variants_have_notes(table):
    assert "'correlated' was not fitted. The model has one parameter" in repr(table)
    assert "flags nobody" in repr(table)


def test_check_robustness_second_parameter_reuses_refits(fit, table, monkeypatch):
    monkeypatch.delattr("bayes_models.comparison.refits.refit_posterior")
    size_table = fit.check_robustness("size", "link")
    assert size_table["elpd_diff"].equals(table["elpd_diff"])
    assert "_refits" not in vars(pickle.loads(pickle.dumps(fit)))


def test_check_robustness_unknown_variant_raises(fit):
    with pytest.raises(bm.ModelError, match="wider priors"):
        fit.check_robustness("level", variants="wide priors")


def test_stack_contrasts_interval_is_that_of_mixture():
    quantiles = stats.norm.ppf(np.arange(0.5, 4000) / 4000)[:, None]
    results = {
        label: ContrastResult(describe_draws(draws, pd.Index(["b - a"]), 0.9), draws)
        for label, draws in {"as fitted": quantiles, "other": quantiles + 10}.items()
    }
    stacked = stack_contrasts(results, pd.Series({"as fitted": 0.75, "other": 0.25}), 0.9)
    expected = [2.5, stats.norm.ppf(0.05 / 0.75), 10 + stats.norm.isf(0.05 / 0.25), 0.625]
    np.testing.assert_allclose(stacked.iloc[0], expected, atol=0.01)


def test_alternative_keeps_priors_formulas_and_correlations(study):
    class TwoRates(bm.models.TwoStepHybrid):
        @property
        def alternatives(self):
            return {"fixed trace": replace(self, fixed={"lam": 1})}

    priors = {"omega": bm.Prior(sd=0.3), "lam": bm.Prior(1)}
    effects = {"alpha": "age_group", "lam": "age_group"}
    hierarchy = build_hierarchy(
        TwoRates(), study, "age_group", priors, effects, ["lam", "omega", "beta1"]
    )
    variant = list_variants(hierarchy)["fixed trace"]()
    assert variant.quantities.names == ["alpha", "omega", "beta1", "beta2", "stickiness"]
    assert variant.parameters[1].prior == bm.Prior(0, 0.3, 1.5)
    assert variant.effects.formulas == {"alpha": "age_group"}
    assert variant.correlations.sets == [["omega", "beta1"]]


def test_check_robustness_without_flagged_equals_fit_without_them(data):
    trials = data.trials.assign(rt=np.where(data.trials["subject"] == "0", 0.1, 0.5))
    flagged_data = bm.read(trials, data.task)
    table = run_short_fit(Level(), flagged_data, "site").check_robustness(
        "level", variants="without flagged"
    )
    expected = run_short_fit(Level(), flagged_data.without(0), "site").contrast("level")
    rows = table.loc["without flagged"]
    np.testing.assert_allclose(rows[expected.columns], expected)
    assert rows["weight"].isna().all()
    assert abs(rows["elpd_diff"].item()) < 3
    assert "NOT CONVERGED: the variants 'without flagged'" in repr(table)


def test_summarize_weighted_draws_recovers_shifted_normal():
    draws = np.random.default_rng(0).permutation(stats.norm.ppf(np.arange(0.5, 20000) / 20000))
    weights = softmax(0.5 * draws)[None]
    expected = [0.5, *stats.norm.interval(0.9, 0.5), stats.norm.cdf(0.5)]
    for is_median in (False, True):
        actual = summarize_weighted_draws(draws, weights, 0.9, is_median)
        np.testing.assert_allclose(actual[0], expected, atol=0.005)


def test_compute_influence_shifts_match_quadrature(data, fit):
    table = fit.compute_influence("level", refit=False)
    full_contrast = compute_exact_posterior(data, PRIOR)[0]
    expected = [
        compute_exact_posterior(data.without(subject), PRIOR)[0] - full_contrast
        for subject in data.subjects.index
    ]
    assert table.index.equals(data.subjects.index)
    assert np.ptp(expected) > 0.2
    np.testing.assert_allclose(table["shift"], expected, atol=0.03)


@pytest.mark.slow
def test_compute_influence_outlier_is_refitted():
    means = np.append(np.random.default_rng(1).normal(0, 0.2, 2 * GROUP_SIZE - 1), 8)
    data = simulate_measurements(means, TRIAL_COUNT, site=np.repeat(["a", "b"], GROUP_SIZE))
    fit = run_short_fit(Level(), data, "site", **SAMPLER)
    outlier = data.subjects.index[-1]
    row = fit.compute_influence("level").loc[outlier]
    expected = compute_exact_posterior(data.without(outlier), Level.parameters[0].prior)[0]
    assert row["refitted"]
    assert row["mean"] == pytest.approx(expected, abs=0.03)
    assert f"for {outlier}, so their shift" in repr(fit.compute_influence("level", refit=False))
