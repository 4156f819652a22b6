"""Sessions and trial-level predictors, against the plain model evaluated on each subset."""

import numpy as np
import pandas as pd
import pytest
from helpers import Level, Measurement, simulate_measurements
from scipy.special import expit, logit

import bayes_models as bm
from bayes_models.hierarchy.builder import build_hierarchy

MODEL = bm.models.DeltaRule(initial_value=0)  # The default differs between subsets of trials.
VALUES = {"alpha": 0.3, "beta": 2.0, "stickiness": 0.4}


@pytest.fixture(scope="module")
def trials():
    design = bm.Design(bm.tasks.Bandit(payoffs=[[0, 1], [0, 0, 1]]), 3, trials=40)
    table = bm.simulate(MODEL, design, VALUES, seed=1).trials
    return table.assign(session=1 + (table["trial"] > 25))


def compute_log_likelihood(trials, values=VALUES, **settings):
    return bm.log_likelihood(MODEL, bm.read(trials, "bandit", **settings), values)


def test_log_likelihood_sessions_restart_or_carry_learning(trials):
    renumbered = trials.assign(trial=trials.groupby(["subject", "session"]).cumcount() + 1).sample(
        frac=1
    )
    restarted = sum(
        compute_log_likelihood(session_trials) for _, session_trials in trials.groupby("session")
    )
    continuous = compute_log_likelihood(trials.drop(columns="session"))
    assert not np.allclose(restarted, continuous)
    for actual, expected in [
        (compute_log_likelihood(renumbered), restarted),
        (compute_log_likelihood(trials, learning="restart"), restarted),
        (compute_log_likelihood(trials), continuous),
        (compute_log_likelihood(renumbered, learning="carry"), continuous),
    ]:
        np.testing.assert_allclose(actual, expected)
    with pytest.raises(bm.DataError, match=r"columns=\{'session'"):
        compute_log_likelihood(renumbered.drop(columns="session"))
    with pytest.raises(bm.DataError, match="number the sessions"):
        compute_log_likelihood(
            renumbered.assign(session=renumbered["session"].map({1: "pre", 2: "post"})),
            learning="carry",
        )


def test_session_effects_give_expected_likelihood_and_gradient(trials):
    data = bm.read(trials, "bandit", learning="restart")
    hierarchy = build_hierarchy(MODEL, data, effects={"alpha": "session", "beta": "session"})
    term = hierarchy.components[0].terms[0]
    subject_indices = np.arange(3)
    unconstrained = np.tile([logit(0.3), np.log(2), 0.4, 1.0, -0.6], (3, 1))
    expected = sum(
        compute_log_likelihood(
            session_trials,
            VALUES | {"alpha": expit(logit(0.3) + code), "beta": 2 * np.exp(-0.6 * code)},
        )
        for code, (_, session_trials) in zip([-0.5, 0.5], trials.groupby("session"), strict=True)
    )
    values, gradients = term.compute_gradient(unconstrained, subject_indices)
    np.testing.assert_allclose(
        [values, term.compute_log_likelihood(unconstrained, subject_indices)], [expected] * 2
    )
    steps = 1e-6 * np.eye(5)
    numeric = [
        (
            term.compute_log_likelihood(unconstrained + x, subject_indices)
            - term.compute_log_likelihood(unconstrained - x, subject_indices)
        )
        / 2e-6
        for x in steps
    ]
    np.testing.assert_allclose(gradients, np.transpose(numeric), atol=1e-6)


def test_trial_predictors_with_cross_level_interaction_give_expected_likelihood():
    data = simulate_measurements([0, 1, 2, 3], 6, age=[20, 30, 50, 70])
    x = np.random.default_rng(0).normal(5, 2, 24)
    trials = data.trials.assign(x=x, stim=np.resize(list("abc"), 24))
    hierarchy = build_hierarchy(Level(), bm.read(trials, Measurement), effects="x + stim * age")
    assert hierarchy.quantities.names == [
        "level",
        "level[x]",
        "level[stim: b - a]",
        "level[stim: c - a]",
    ]
    assert hierarchy.effects.terms[-1].label == "level[stim: c - a] ~ age"
    expected = 1 + 0.2 * (x - x.mean()) + np.resize(np.array([0, 0.3, 0.9]) - 0.4, 24)
    total = -0.5 * ((trials["y"] - expected) ** 2 + np.log(2 * np.pi)).sum()
    actual = hierarchy.components[0].compute_log_likelihood(
        np.tile([1, 0.2, 0.3, 0.9], (4, 1)), np.arange(4)
    )
    assert actual.sum() == pytest.approx(total)
    with pytest.raises(bm.DataError, match="'x' has no value on trial 2 of 0"):
        bm.build(Level(), bm.read(trials.assign(x=pd.Series(x).drop(1)), Measurement), effects="x")


def test_build_varying_parameter_read_outside_loop_raises():
    class Hoisted(Level):
        def run(p, task):
            level = p.level
            for _ in task:
                task.measure(level)

    data = bm.read(simulate_measurements([0, 1], 4).trials.assign(x=range(8)), Measurement)
    with pytest.raises(bm.ModelError, match=r"level = p.level\n.*varies between trials"):
        bm.build(Hoisted(), data, effects="x")


def test_read_dynamic_task_resets_state_in_each_session():
    population = {"p_stay_win": 0.8, "p_shift_loss": 0.4}
    parts = [
        bm.simulate(bm.models.WSLS(), bm.Design("dynamic", 2, trials=20), population, seed=n)
        for n in (1, 2)
    ]
    trials = pd.concat(term.trials.assign(session=n) for n, term in enumerate(parts))
    data = bm.read(trials.drop(columns="state"), "dynamic")
    np.testing.assert_array_equal(data.rows["state"], trials["state"].iloc[data.order])
