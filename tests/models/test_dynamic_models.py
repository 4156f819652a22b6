"""The readings of `Hybrid`'s Equation 8, and the regression of increasing choices."""

import numpy as np
import pandas as pd
import pytest
import references
from scipy import stats

import bayes_models as bm
from bayes_models.models import Hybrid

PARAMS = dict(eta=0.4, alpha=0.3, theta=0.1, omega=0.7, beta=0.1, stickiness=0.5)


@pytest.fixture(scope="module")
def data():
    return bm.simulate(Hybrid(gain=1, slope=5), bm.examples.worthy_design(4), PARAMS, seed=1)


@pytest.mark.parametrize(
    "model", [Hybrid(), *Hybrid().alternatives.values(), Hybrid(gain=1, slope=5)], ids=repr
)
def test_hybrid_each_reading_equals_reference(data, model):
    generator = np.random.default_rng(3)
    params = pd.DataFrame(generator.random((8, 6)), data.subjects.index, list(PARAMS))
    expected = [
        references.compute_hybrid(params.loc[subject_id], trials, model, data)
        for subject_id, trials in data.trials.groupby("subject")
    ]
    np.testing.assert_allclose(bm.log_likelihood(model, data, params), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("gain", "slope", "expected"),
    [
        (5, 0, [(1, 0), (1, "schedule")]),
        (1, 0, [(5, 0), (1, "schedule")]),
        (1, 5, [(5, 0), (1, 0)]),
        (1, "schedule", [(5, 0), (1, 0)]),
        (2, 0, [(5, 0), (1, 0), (1, "schedule")]),
    ],
)
def test_alternatives_are_other_readings_with_same_settings(gain, slope, expected):
    settings = {"initial_value": 20, "fixed": {"eta": 0.5}}
    actual = Hybrid(gain=gain, slope=slope, **settings).alternatives
    assert list(actual.values()) == [
        Hybrid(gain=gain, slope=slope, **settings) for gain, slope in expected
    ]


@pytest.mark.parametrize("unit", [100, 0.01])
def test_hybrid_schedule_slope_is_invariant_to_reward_unit(data, unit):
    scaled = bm.read(data.trials.assign(reward=unit * data.trials["reward"]), "dynamic")
    expected = bm.log_likelihood(Hybrid(gain=1, slope=5), data, PARAMS)
    for slope in ["schedule", 5 * unit]:
        actual = bm.log_likelihood(
            Hybrid(gain=1, slope=slope), scaled, PARAMS | {"beta": PARAMS["beta"] / unit}
        )
        np.testing.assert_allclose(actual, expected)


def test_hybrid_schedule_slope_of_unknown_schedule_comes_from_rewards(data):
    trials = data.trials
    rewards = 3 * trials["state"] - 40 * trials["increasing"] + 11 * trials["options"]
    rows = bm.read(trials.assign(reward=rewards), "dynamic").rows
    assert Hybrid(slope="schedule").constants(rows)["slope"] == pytest.approx(3)


@pytest.mark.parametrize("name", ["gain", "slope", "initial_value"])
@pytest.mark.parametrize("value", [np.nan, np.inf, "5"])
def test_hybrid_invalid_setting_raises_model_error(name, value):
    with pytest.raises(bm.ModelError, match=f"{name}= must be a finite number"):
        Hybrid(**{name: value})


def test_increasing_regression_maximum_likelihood_reproduces_block_shares():
    population = dict.fromkeys(["level", "linear", "quadratic", "cubic", "quartic"], (0, 0.5))
    model = bm.models.IncreasingRegression()
    data = bm.simulate(model, bm.examples.worthy_design(4), population, seed=2)
    trials = data.trials.assign(block=(data.trials["trial"] - 1) // 50)
    shares = trials.groupby(["subject", "block"])["increasing"].mean().unstack().to_numpy(float)
    table = bm.fit_each(model, data)
    np.testing.assert_allclose(table["p_increasing"], shares.mean(axis=1), atol=1e-3)
    np.testing.assert_allclose(table["p_change"], shares[:, 4] - shares[:, 0], atol=1e-3)
    expected = -50 * stats.bernoulli.entropy(shares).sum(axis=1)
    expected -= 250 * np.log(data.subjects["options"].to_numpy(float) / 2)
    np.testing.assert_allclose(table["log_likelihood"], expected, atol=1e-3)


def test_increasing_regression_restarted_sessions_have_their_own_blocks(data):
    model = bm.models.IncreasingRegression()
    params = dict(level=0.3, linear=1.0, quadratic=-0.5, cubic=0.2, quartic=0.4)
    retest = bm.simulate(model, data, params, seed=2)
    sessions = [data.trials.assign(session=1), retest.trials.assign(session=2)]
    combined = bm.read(pd.concat(sessions, ignore_index=True), "dynamic")
    expected = sum(bm.log_likelihood(model, session, params) for session in (data, retest))
    np.testing.assert_allclose(bm.log_likelihood(model, combined, params), expected)
