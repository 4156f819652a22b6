"""Moment matching, refits, forecasts and choice-only scoring, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from helpers import Level, Measurement, run_short_fit, simulate_measurements
from scipy import integrate, stats
from scipy.special import logsumexp

import bayes_models as bm
from bayes_models.comparison.high_pareto_k import count_repairable_subjects, match_subject_moments
from bayes_models.comparison.marginal import MarginalPosterior, compute_marginal_likelihood
from bayes_models.comparison.pointwise import compute_subject_block
from bayes_models.hierarchy.hyperparameters import HyperparameterModel
from bayes_models.hierarchy.likelihood import ChoiceOnlyScoring
from bayes_models.numerics.moment_matching import compute_log_mean_exp
from bayes_models.numerics.psis import compute_psis_weights

MEAN_GRID, SD_GRID = (
    grid.reshape(-1, 1) for grid in np.meshgrid(np.linspace(-6, 6, 301), np.arange(0.005, 4, 0.01))
)


def compute_log_evidence(outcomes):
    """Return Level's log evidence, up to a constant, by quadrature.

    `outcomes` has shape (subject, trial), with NaN for a held-out trial.
    """
    trial_counts = np.sum(~np.isnan(outcomes), axis=1)
    means = np.nanmean(outcomes, axis=1)
    within_subject = np.nansum(stats.norm.logpdf(outcomes, means[:, None]))
    within_subject += np.sum(0.5 * np.log(2 * np.pi / trial_counts))
    marginal_sd = np.sqrt(SD_GRID**2 + 1 / trial_counts)
    between_subject = stats.norm.logpdf(means, MEAN_GRID, marginal_sd).sum(axis=1, keepdims=True)
    return within_subject + logsumexp(between_subject - MEAN_GRID**2 / 8 - SD_GRID**2 / 2)


@pytest.mark.slow
def test_loo_with_outlying_subject_matches_exact_elpd():
    data = simulate_measurements([*np.linspace(-0.5, 0.5, 9), 3.5], 12)
    outcomes = data.rows["y"].reshape(10, -1)
    fit = bm.fit(Level(), data, seed=1)
    expected = compute_log_evidence(outcomes) - compute_log_evidence(outcomes[:-1])
    assert fit.loo(repair=False).pareto_k.iloc[-1] > 0.7
    assert "refit=True" in repr(fit.loo(repair=False))
    for score, expected_message in [
        (fit.loo(), "moments were matched"),
        (fit.loo(repair=False, refit=True), "fitted again"),
    ]:
        row = score.pointwise.iloc[-1]
        assert expected_message in repr(score)
        assert abs(row["elpd"] - expected) < max(4 * row["mcse"], 0.1)
    assert fit.loo().pareto_k.max() < 0.7
    assert len(fit.loo().plot().axes) == 2


def test_moment_matching_with_outlying_trial_reduces_error():
    trials = simulate_measurements(np.linspace(-2, 2, 10), 2).trials
    trials.loc[0, "y"] = 7.0
    outcomes = trials["y"].to_numpy().reshape(10, 2)
    fit = bm.fit(Level(), bm.read(trials, Measurement), seed=1)
    without_outlier = np.where(outcomes == 7, np.nan, outcomes)
    expected = compute_log_evidence(outcomes) - compute_log_evidence(without_outlier)
    unrepaired = fit.loo("trial", repair=False).pointwise.iloc[0]
    repaired = fit.loo("trial", repair=True).pointwise.iloc[0]
    assert unrepaired["pareto_k"] > 0.7 > repaired["pareto_k"]
    assert abs(repaired["elpd"] - expected) < 0.5 * abs(unrepaired["elpd"] - expected)


def test_psis_with_heavy_tails_matches_arviz():
    rng = np.random.default_rng(0)
    log_likelihood = rng.standard_t(4, (40, 1000)) * np.geomspace(0.01, 3, 40)[:, None]
    expected_log_weights, expected_pareto_k = array_stats.psislw(log_likelihood)
    weights, pareto_k = compute_psis_weights(log_likelihood)
    np.testing.assert_allclose(weights, np.exp(expected_log_weights), rtol=1e-9, atol=1e-300)
    np.testing.assert_allclose(pareto_k, expected_pareto_k, rtol=1e-9)


def test_psis_with_nearly_deterministic_choice_returns_nan_pareto_k():
    log_odds = np.random.default_rng(0).normal(25, 5, (1, 4000))
    log_likelihood = -np.logaddexp(0, -log_odds)
    assert array_stats.psislw(log_likelihood)[1] > 1
    assert np.isnan(compute_psis_weights(log_likelihood)[1])


def test_forecast_with_trial_count_conditions_only_on_training_trials():
    data = simulate_measurements(np.linspace(-2, 2, 10), 4)
    outcomes = data.rows["y"].reshape(10, 4)
    score = bm.fit(Level(), data, seed=1).forecast(train=2)
    assert list(score.pointwise.index.unique("trial")) == [3, 4]
    training_outcomes = np.where(np.arange(4) < 2, outcomes, np.nan)
    for subject_index in (0, 5):
        extended_outcomes = training_outcomes.copy()
        extended_outcomes[subject_index, 3] = outcomes[subject_index, 3]
        expected = compute_log_evidence(extended_outcomes) - compute_log_evidence(training_outcomes)
        row = score.pointwise.loc[str(subject_index), 4]
        assert row["elpd"] == pytest.approx(expected, abs=4 * row["mcse"])


def test_forecast_with_outlying_held_out_reward_is_unchanged():
    design = bm.Design(bm.tasks.Bandit(payoffs=[[-5, 10], [0, 2, 3], [1]]), 4, trials=20)
    model = bm.models.DeltaRule()
    trials = bm.simulate(model, design, dict(alpha=0.3, beta=0.3, stickiness=0), seed=1).trials
    with_outlier = trials.assign(reward=trials["reward"].mask(trials["trial"] == 20, 1e4))
    expected = run_short_fit(model, bm.read(trials, "bandit")).forecast()
    actual = run_short_fit(model, bm.read(with_outlier, "bandit")).forecast()
    pd.testing.assert_frame_equal(actual.pointwise, expected.pointwise)


@pytest.fixture(scope="module")
def intertemporal_fits():
    data = bm.examples.simulated_intertemporal(4)
    data = bm.read(data.trials[data.trials["trial"] <= 25], data.task)
    models = [bm.models.Hyperbolic(), bm.models.ScaledDifferenceDDM()]
    return {
        type(model).__name__: run_short_fit(model, data, draws=100, tune=60) for model in models
    }


def test_compare_with_and_without_rts_uses_choices_and_shared_lapse(intertemporal_fits):
    with pytest.raises(bm.DataError, match="outcomes='choices'"):
        bm.compare(intertemporal_fits)
    table = bm.compare(intertemporal_fits, unit="trial", outcomes="choices")
    lapse = float(intertemporal_fits["ScaledDifferenceDDM"].draws("contaminant", "mean").mean())
    choice_fit = intertemporal_fits["Hyperbolic"]
    elpd_without_lapse = choice_fit.loo("trial", repair=False).pointwise["elpd"]
    score = choice_fit.loo("trial", outcomes="choices", lapse=lapse, repair=False)
    expected = np.log((1 - lapse) * np.exp(elpd_without_lapse) + lapse / 2)
    np.testing.assert_allclose(score.pointwise["elpd"], expected)
    assert f"guesses on {lapse:.1%}" in repr(table)
    assert table["weight"].sum() == pytest.approx(1)
    np.testing.assert_allclose(table.by_person[table.index].sum(), table["elpd"])
    np.testing.assert_allclose(table.by_group["elpd_diff"], table["elpd_diff"])


def test_loo_of_choices_holds_out_rt_of_same_trial(intertemporal_fits):
    """The reference weights draws by 1 / p(choice, RT), and integrates RT out for P(choice)."""
    fit = intertemporal_fits["ScaledDifferenceDDM"]
    subject_draws = pd.DataFrame(
        {
            name: fit.draws(name, "subject").values[..., 0].ravel()
            for name in fit.posterior.quantities
        }
    )
    trial = fit.data.trials.iloc[0]
    value_difference = trial["amount_later"] - trial["amount_sooner"]
    value_difference /= np.log(trial["delay_later"])
    rt_grid = np.linspace(0, 6, 121)

    def compute_density(draw, rt, is_upper):
        drift = draw.v0 + draw.v1 * value_difference
        log_density = bm.wiener_log_density(
            rt, is_upper, drift, draw.a, draw.z, draw.t, 0, draw.sz_width
        )
        return (1 - draw.contaminant) * np.exp(log_density) + draw.contaminant / 12

    weights = []
    choice_probabilities = []
    for draw in subject_draws.itertuples():
        boundary_probabilities = [
            integrate.simpson([compute_density(draw, rt, is_upper) for rt in rt_grid], x=rt_grid)
            for is_upper in (0, 1)
        ]
        weights.append(1 / compute_density(draw, trial["rt"], trial["chose_later"]))
        choice_probability = boundary_probabilities[int(trial["chose_later"])]
        choice_probabilities.append(choice_probability / sum(boundary_probabilities))
    expected = np.log(np.average(choice_probabilities, weights=weights))
    actual = fit.loo("trial", outcomes="choices", repair=False).pointwise["elpd"].iloc[0]
    assert actual == pytest.approx(expected, abs=0.005)


def test_marginal_likelihood_of_choices_matches_simple_monte_carlo(intertemporal_fits):
    posterior = intertemporal_fits["ScaledDifferenceDDM"].posterior
    marginal = compute_marginal_likelihood(posterior, posterior.population, 1, ChoiceOnlyScoring())
    actual = marginal.log_likelihood[::5]
    population = posterior.population[np.repeat(np.arange(0, 200, 5), 2000)]
    subject_parameters = population.sample_subjects(np.random.default_rng(0)).values[:, 1]
    log_likelihood = posterior.hierarchy.components[0].compute_log_likelihood(
        subject_parameters, np.ones(len(subject_parameters), int), ChoiceOnlyScoring()
    )
    expected = compute_log_mean_exp(log_likelihood.reshape(40, -1))
    # A single draw may have an inner ESS of 8, and therefore an error of 0.35 or more.
    assert np.median(np.abs(actual - expected)) < 0.12 < np.std(expected) / 2
    assert compute_log_mean_exp(actual) == pytest.approx(compute_log_mean_exp(expected), abs=0.2)


def test_compare_with_heterogeneous_subjects_recommends_mixture():
    class Alternating(Level):
        def run(p, task):
            for trial in task:
                task.measure(p.level * (-1) ** trial)

    trials = simulate_measurements([0] * 12, 6).trials
    trials["y"] += np.where(trials.index < 48, 3, 3 * (-1) ** trials.index.to_numpy())
    data = bm.read(trials, Measurement)
    fits = {
        "alternating": run_short_fit(Alternating(), data),
        "level": run_short_fit(Level(), data),
    }
    table = bm.compare(fits, "waic")
    assert "4 of 12 people are clearly better described by alternating" in repr(table)
    np.testing.assert_allclose(table["weight"], [2 / 3, 1 / 3], atol=0.01)
    assert len(table.plot().axes) == 2


@pytest.fixture(scope="module")
def level_posterior():
    return run_short_fit(Level(), simulate_measurements(np.linspace(-2, 2, 40), 3)).posterior


@pytest.fixture(scope="module")
def level_marginals(level_posterior):
    return [compute_subject_block(level_posterior, index, None).marginals for index in range(40)]


def test_marginal_posterior_of_normal_model_matches_closed_form(level_posterior, level_marginals):
    hyperparameter_model = HyperparameterModel(level_posterior.hierarchy)
    likelihoods = [marginals.all_outcomes for marginals in level_marginals]
    marginal_posterior = MarginalPosterior(hyperparameter_model, likelihoods)
    positions = level_posterior.internals["position"].to_numpy()
    population = hyperparameter_model.compute_population(positions)
    outcomes = level_posterior.data.first_part.rows["y"].reshape(40, 3)
    hyperparameters = zip(
        population.values["group_mean"].ravel(),
        population.values["group_spread"].ravel(),
        strict=True,
    )
    log_likelihood = [
        stats.multivariate_normal(np.full(3, mean), np.eye(3) + sd**2).logpdf(outcomes).sum()
        for mean, sd in hyperparameters
    ]
    expected = marginal_posterior.compute_log_prior(positions) + log_likelihood
    actual = marginal_posterior.compute_log_density(positions)
    np.testing.assert_allclose(actual, expected, atol=0.05)


@pytest.mark.parametrize(("subject_count", "expected"), [(40, 10), (200, 2), (201, 0)])
def test_repair_budget_with_default_draws_matches_manual(subject_count, expected):
    assert count_repairable_subjects([2048] * subject_count, 4000) == expected


def test_repair_budget_with_more_draws_decreases():
    default_budget = count_repairable_subjects([2048] * 40, 4000)
    assert 0 < count_repairable_subjects([32768] + [2048] * 39, 4000) < default_budget
    assert 0 < count_repairable_subjects([2048] * 40, 16000) < default_budget
    assert count_repairable_subjects([32768] * 40, 4000) == 0


def test_moment_matching_over_budget_takes_first_subjects(level_posterior, level_marginals):
    subject_indices = np.arange(40)[::-1]
    matches = match_subject_moments(level_posterior, level_marginals, subject_indices)
    assert [match.unit_index for match in matches] == subject_indices[:10].tolist()
