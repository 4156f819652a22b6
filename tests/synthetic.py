"""DataFrames of simulated trials for every built-in task, generated without the package."""

import numpy as np
import pandas as pd
from scipy.special import expit


def make_frame(subject_count, trial_count):
    indices = np.repeat(np.arange(subject_count), trial_count)
    return pd.DataFrame(
        {
            "subject": [f"s{index + 1:02}" for index in indices],
            "trial": np.tile(np.arange(1, trial_count + 1), subject_count),
            "age": 20 + 3 * indices,
            "age_group": np.where(indices % 2, "older", "younger"),
        }
    )


def make_bandit_trials(seed=0, subject_count=8, trial_count=60):
    rng = np.random.default_rng(seed)
    trials = make_frame(subject_count, trial_count)
    trials["choice"] = rng.integers(1, 4, len(trials))
    trials["reward"] = 5 * rng.integers(-4, 20, len(trials))
    return trials


def make_two_step_trials(seed=0, subject_count=8, trial_count=60):
    rng = np.random.default_rng(seed)
    trials = make_frame(subject_count, trial_count)
    trials["choice1"] = rng.integers(1, 3, len(trials))
    is_common = rng.random(len(trials)) < 0.7
    trials["state"] = np.where(is_common, trials["choice1"], 3 - trials["choice1"])
    trials["choice2"] = rng.integers(1, 3, len(trials))
    trials["reward"] = rng.integers(2, size=len(trials))
    return trials


def make_dynamic_trials(seed=0, subject_count=8, trial_count=60):
    rng = np.random.default_rng(seed)
    trials = make_frame(subject_count, trial_count)
    increasing = rng.integers(2, size=(subject_count, trial_count))
    history = np.hstack([np.tile([0, 1], (subject_count, 5)), increasing])
    states = np.lib.stride_tricks.sliding_window_view(history, 10, axis=1).sum(axis=2)[:, :-1]
    trials["choice"] = 2 - increasing.ravel()
    trials["increasing"] = increasing.ravel()
    trials["reward"] = (40 - 10 * increasing + 5 * states).ravel()
    return trials


def make_intertemporal_trials(seed=0, subject_count=8, trial_count=60):
    rng = np.random.default_rng(seed)
    trials = make_frame(subject_count, trial_count)
    row_count = len(trials)
    trials["amount_later"] = rng.integers(20, 90, row_count)
    trials["amount_sooner"] = (trials["amount_later"] * rng.uniform(0.2, 0.98, row_count)).round()
    trials["delay_sooner"] = 7 * rng.integers(2, size=row_count)
    trials["delay_later"] = 7 * rng.integers(2, 25, row_count)
    later_value = trials["amount_later"] / (1 + 0.02 * trials["delay_later"])
    sooner_value = trials["amount_sooner"] / (1 + 0.02 * trials["delay_sooner"])
    trials["chose_later"] = 1 * (rng.random(row_count) < expit(0.4 * (later_value - sooner_value)))
    trials["rt"] = (0.3 + rng.lognormal(-0.5, 0.6, row_count)).round(3)
    return trials


def make_choice_rt_trials(seed=0, subject_count=8, trial_count=60):
    rng = np.random.default_rng(seed)
    trials = make_frame(subject_count, trial_count)
    trials["response"] = 1 * (rng.random(len(trials)) < 0.7)
    trials["rt"] = (0.3 + rng.lognormal(-0.5, 0.6, len(trials))).round(3)
    return trials


TRIAL_MAKERS = {
    "bandit": make_bandit_trials,
    "two_step": make_two_step_trials,
    "dynamic": make_dynamic_trials,
    "intertemporal": make_intertemporal_trials,
    "choice_rt": make_choice_rt_trials,
}


def assert_same_rows(actual, expected):
    """Assert that `actual` and `expected` have equal subjects and trial matrices."""
    assert list(actual.subjects.index) == list(expected.subjects.index)
    assert actual.rows.names == expected.rows.names
    np.testing.assert_array_equal(actual.rows.starts, expected.rows.starts)
    np.testing.assert_allclose(actual.rows.values, expected.rows.values, rtol=1e-12, atol=1e-12)
