"""Simulated bandit payoffs follow the course of the observed ones."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import run_short_fit
from payoff_scenarios import make_means, simulate_bandit

import bayes_models as bm
from bayes_models.studies.scenario import build_scenario_from_spec
from bayes_models.tasks.payoffs.selection import estimate_payoffs

POPULATION = {"alpha": 0.4, "beta": 5, "stickiness": 0}
STATIONARY = "pooled over subjects and trials"


def read_scenario(scenario, subject_count=12, noise_sd=None, seed=1):
    rng = np.random.default_rng(seed)
    means = make_means(scenario, rng, subject_count)
    return means, bm.read(simulate_bandit(means, rng, noise_sd), "bandit", options=means.shape[2])


def draw_payoffs(data, draw_count=20):
    """Return payoffs of shape (draw, trial, option)."""
    rng = np.random.default_rng(0)
    draws = [list(data.task.environment(data.rows, rng).values()) for _ in range(draw_count)]
    return np.swapaxes(draws, 1, 2)


@pytest.mark.parametrize(
    ("scenario", "subject_count", "noise_sd", "max_error"),
    [
        ("shared reversals", 12, None, 0.04),
        ("shared reversals", 2, None, 0.08),
        ("counterbalanced", 12, None, 0.05),
        ("counterbalanced", 2, None, 0.1),
        ("counterbalanced reversals", 12, None, 0.04),
        ("individual reversals", 12, None, 0.08),
        ("shared drift", 12, 0.1, 0.07),
        ("three drifts", 12, 0.1, 0.1),
        ("individual drift", 12, 0.1, 0.15),
    ],
)
def test_environment_changing_payoffs_follow_true_means(
    scenario, subject_count, noise_sd, max_error
):
    means, data = read_scenario(scenario, subject_count, noise_sd)
    expected = means.reshape(len(data.rows), -1)
    pooled = data.trials.groupby("choice", observed=True)["reward"].mean().to_numpy()
    error = np.abs(draw_payoffs(data, 100).mean(axis=0) - expected).mean()
    assert error < max_error < np.abs(pooled - expected).mean()


@pytest.mark.parametrize("scenario", ["stationary", "rare option"])
@pytest.mark.parametrize(("subject_count", "noise_sd"), [(2, None), (12, None), (12, 0.3)])
def test_environment_stationary_payoffs_are_pooled(scenario, subject_count, noise_sd):
    _, data = read_scenario(scenario, subject_count, noise_sd)
    assert STATIONARY in data.task.simulation_notes(data.rows)[0]
    observed = data.trials.groupby("choice", observed=True)["reward"].mean()
    np.testing.assert_allclose(draw_payoffs(data, 50).mean(axis=(0, 1)), observed, atol=0.02)


def test_environment_sessions_keep_their_payoffs():
    rng = np.random.default_rng(0)
    means = make_means("stationary", rng, 6, 40)
    placebo = simulate_bandit(means, rng).assign(session="placebo")
    drug = simulate_bandit(1 - means, rng).assign(
        session="drug", reward=lambda table: 10 + table["reward"]
    )
    data = bm.read(pd.concat([placebo, drug], ignore_index=True), "bandit")
    is_drug = (data.trials["session"] == "drug").to_numpy()[data.order]
    payoffs = draw_payoffs(data).mean(axis=0)
    np.testing.assert_allclose(payoffs[is_drug].mean(axis=0), [10.7, 10.3], atol=0.12)
    np.testing.assert_allclose(payoffs[~is_drug].mean(axis=0), [0.3, 0.7], atol=0.12)


def test_environment_correct_choice_is_used_unless_it_holds_accuracy():
    means, data = read_scenario("individual reversals", 4)
    trials = data.trials.assign(choice=data.rows["choice"])
    best_option = means.argmax(axis=2).ravel()
    for column, is_used in [(best_option, True), (1 * (trials["choice"] == best_option), False)]:
        data = bm.read(trials.assign(correct_choice=column), "bandit")
        assert ("correct_choice" in data.task.simulation_notes(data.rows)[0]) == is_used


@pytest.mark.slow
def test_environment_affine_rewards_give_affine_payoffs():
    _, data = read_scenario("shared drift", 6, 0.1)
    points = bm.read(data.trials.assign(reward=100 * data.trials["reward"] + 7), data.task)
    np.testing.assert_allclose(draw_payoffs(points, 2), 100 * draw_payoffs(data, 2) + 7)


def test_environment_unchosen_option_raises_data_error():
    _, data = read_scenario("stationary", 2)
    with pytest.raises(bm.DataError, match=r"Option 3 .* payoffs="):
        draw_payoffs(bm.read(data.trials, "bandit", options=3))


def test_estimate_payoffs_copy_of_rows_is_not_estimated_again():
    _, data = read_scenario("shared reversals", 2)
    assert estimate_payoffs(pickle.loads(pickle.dumps(data.rows))) is estimate_payoffs(data.rows)


@pytest.mark.slow
def test_simulate_recorded_payoffs_are_paid_exactly():
    rng = np.random.default_rng(0)
    payoffs = rng.normal(size=(3, 30, 2))
    trials = simulate_bandit(payoffs, rng, noise_sd=1e-12)
    trials[["payoff1", "payoff2"]] = payoffs.reshape(-1, 2)
    data = bm.read(trials.sample(frac=1, random_state=0), "bandit")
    simulated = bm.simulate(bm.models.DeltaRule(), data, POPULATION, seed=1).trials
    expected = simulated["payoff1"].where(simulated["choice"] == "1", simulated["payoff2"])
    np.testing.assert_array_equal(simulated["reward"], expected)


def test_scenario_observed_data_remain_the_template():
    means, data = read_scenario("shared reversals")
    scenario = build_scenario_from_spec({"task": (bm.models.DeltaRule(), data, POPULATION)}, None)
    np.testing.assert_array_equal(scenario.hierarchy.data.first_part.rows.values, data.rows.values)
    rows = scenario.simulate_dataset(np.random.default_rng(0)).hierarchy.data.first_part.rows
    best_option = means.argmax(axis=2).ravel()
    observed = np.mean(data.rows["choice"] == best_option)
    assert np.mean(rows["choice"] == best_option) == pytest.approx(observed, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["shared reversals", "counterbalanced reversals"])
def test_check_true_model_passes_on_reversals(scenario):
    _, data = read_scenario(scenario)
    fit = run_short_fit(bm.models.DeltaRule(), data, draws=200, tune=200)
    assert not fit.check(draws=200, interval=0.99, seed=1)["outside"].any()


@pytest.mark.slow
def test_environment_real_reversals_are_inferred(shared):
    trials = pd.read_csv(shared / "zorowitz2023_reversal" / "trials.csv")
    for columns in ([], ["correct_choice"]):
        data = bm.read(trials.drop(columns=columns), "bandit")
        is_correct = trials[["correct_choice"]].to_numpy()[data.order] == [1, 2, 3]
        payoffs = draw_payoffs(data)
        assert payoffs[:, is_correct].mean() == pytest.approx(0.8, abs=0.02)
        assert payoffs[:, ~is_correct].mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.slow
def test_environment_real_walks_are_inferred(shared):
    trials = pd.read_csv(shared / "chakroun2020" / "trials.csv")
    data = bm.read(trials[["subject", "trial", "choice", "reward"]], "bandit")
    expected = trials.filter(like="payoff").to_numpy()[data.order]
    assert np.corrcoef(draw_payoffs(data).mean(axis=0).ravel(), expected.ravel())[0, 1] > 0.75


@pytest.mark.slow
def test_environment_iowa_decks_are_pooled(shared):
    data = bm.read(shared / "wood2005" / "igt.csv", "bandit")
    assert STATIONARY in data.task.simulation_notes(data.rows)[0]
