import numpy as np
import pytest
from helpers import run_short_fit

import bayes_models as bm

PAYOFFS = [[-5, 10], [0, 2, 2, 2], [1]]
NO_BIAS = {"bias_2": 0, "bias_3": 0}


@pytest.fixture(scope="module")
def trials():
    design = bm.Design(bm.tasks.Bandit(payoffs=PAYOFFS), 30)
    return bm.simulate(bm.models.Baseline(), design, NO_BIAS, seed=1).trials.astype({"choice": int})


def test_simulate_declared_payoffs_give_expected_mean_rewards(trials):
    np.testing.assert_allclose(trials.groupby("choice")["reward"].mean(), [2.5, 1.5, 1], rtol=0.25)


def test_simulate_without_payoffs_resamples_rewards_and_adds_note(trials):
    data = bm.read(trials, "bandit")
    simulated = bm.simulate(bm.models.Baseline(), data, NO_BIAS, seed=2)
    assert list(simulated.trials.groupby("choice")["reward"].agg(set)) == list(map(set, PAYOFFS))
    assert "resampled" in repr(simulated)
    fit = run_short_fit(bm.models.WSLS(), data)
    assert "resampled" in repr(fit.check(draws=3))
    assert "A win is a reward above 0." in fit.summary().notes
    with pytest.raises(bm.DataError, match="payoffs="):
        bm.simulate(bm.models.Baseline(), bm.Design("bandit", 2), NO_BIAS)


@pytest.mark.parametrize("code", [0, -1, 999])
def test_read_missing_value_code_is_not_counted_as_option(trials, code):
    coded = trials.assign(choice=trials["choice"].mask(trials["trial"] == 3, code))
    with pytest.raises(bm.DataError, match=rf"missing=\{{'choice': {code}\}}"):
        bm.read(coded, "bandit")
    assert bm.read(coded, "bandit", missing=code).rows["n_options"][0] == 3


def test_read_zero_based_or_unchosen_options_are_encoded(trials):
    assert bm.read(trials.assign(choice=trials["choice"] - 1), "bandit").rows["n_options"][0] == 3
    data = bm.read(trials[trials["choice"] != 2], "bandit", options=3)
    assert set(data.rows["choice"]) == {0, 2}


def test_signatures_wood_data_match_documented_proportions(shared):
    data = bm.read(shared / "wood2005" / "igt.csv", "bandit")
    proportions = bm.signatures(data, "age_group").xs("share of choices", level="signature")["mean"]
    advantageous = proportions.unstack()[["option 3", "option 4"]].sum(axis=1)
    assert dict(advantageous) == pytest.approx({"younger": 0.556, "older": 0.528}, abs=5e-4)
