import numpy as np
import pandas as pd
import pytest
from helpers import Level, read_published_trials, simulate_measurements
from scipy import stats

import bayes_models as bm


@pytest.fixture(scope="module")
def dynamic_data():
    return bm.examples.simulated_dynamic(people=8, trials=150)


def test_fit_each_baseline_matches_closed_form(dynamic_data):
    table = bm.fit_each(bm.models.Baseline(), dynamic_data)
    counts = pd.crosstab(dynamic_data.trials["subject"], dynamic_data.trials["choice"]).to_numpy()
    expected_log_likelihood = -150 * stats.entropy(counts, axis=1)
    parameter_counts = dynamic_data.subjects["options"] - 1
    np.testing.assert_allclose(table["log_likelihood"], expected_log_likelihood, atol=1e-4)
    np.testing.assert_allclose(
        table["aic"], 2 * parameter_counts - 2 * expected_log_likelihood, atol=1e-3
    )
    np.testing.assert_allclose(
        table["bic"], np.log(150) * parameter_counts - 2 * expected_log_likelihood, atol=1e-3
    )
    assert table["bias_3"].isna().equals(parameter_counts == 1)


def test_fit_each_boundary_estimate_is_flagged():
    choices = [1, 1, 1, 2, 2, 2, 2, 2]
    rewards = [1, 1, 0, 0, 1, 0, 1, 1]
    frame = pd.DataFrame({"subject": "a", "trial": range(8), "choice": choices, "reward": rewards})
    row = bm.fit_each(bm.models.WSLS(), bm.read(frame, "bandit")).loc["a"]
    assert [row["p_stay_win"], row["p_shift_loss"]] == pytest.approx([1, 1 / 3], abs=1e-3)
    assert row["at_bound"]
    assert row["bound_parameters"] == "p_stay_win"


def test_fit_each_priors_and_bounds_match_normal_closed_form():
    data = simulate_measurements([-2, 0.5, 3], 4)
    subject_sums = data.rows.sum_by_subject(data.rows["y"])
    for arguments, expected in [
        ({}, subject_sums / 4),
        ({"method": "map"}, subject_sums / (4 + 1 / 5)),
        ({"priors": {"level": stats.norm(1, 0.5)}}, (subject_sums + 4) / 8),
        ({"bounds": {"level": (0, 2)}}, np.clip(subject_sums / 4, 0, 2)),
    ]:
        np.testing.assert_allclose(
            bm.fit_each(Level(), data, **arguments)["level"], expected, atol=1e-3
        )


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"method": "mle"}, "method must be 'ml' or 'map'; got 'mle'"),
        ({"method": "ml", "priors": {"level": bm.Prior()}}, "priors= requires method='map'"),
        ({"starts": 0}, "starts must be at least 1; got 0"),
        ({"priors": {"level": 3}}, "level needs a bm.Prior.*got 3"),
    ],
)
def test_fit_each_invalid_argument_raises_value_error(arguments, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        bm.fit_each(Level(), simulate_measurements([0, 1], 2), **arguments)


def test_akaike_weights_three_models_match_closed_form(dynamic_data):
    models = {
        "Hybrid": bm.models.Hybrid(gain=1, slope=5),
        "WSLS": bm.models.WSLS(),
        "Baseline": bm.models.Baseline(),
    }
    fits = {name: bm.fit_each(model, dynamic_data) for name, model in models.items()}
    weights = bm.akaike_weights(fits)
    aic = pd.DataFrame({name: table["aic"] for name, table in fits.items()})
    relative_likelihoods = np.exp(-0.5 * aic.sub(aic.min(axis=1), axis=0))
    np.testing.assert_allclose(
        weights, relative_likelihoods.div(relative_likelihoods.sum(axis=1), axis=0)
    )
    assert (weights.idxmax(axis=1) == dynamic_data.truth["strategy"]).mean() > 0.8
    means = bm.by_group(weights, dynamic_data, "age_group")
    assert means.loc["older", ("WSLS", "mean")] == pytest.approx(weights["WSLS"].iloc[8:].mean())
    other_fit = bm.fit_each(models["WSLS"], bm.examples.simulated_dynamic(8, 150, seed=2))
    with pytest.raises(bm.DataError, match="same subjects and outcomes"):
        bm.akaike_weights(fits | {"other": other_fit})


def test_fit_each_published_data_attains_published_log_posterior(shared):
    directory = shared / "nussenbaum2020"
    priors = dict.fromkeys(["alpha", "lam"], stats.beta(1.1, 1.1)) | {
        "stickiness": stats.norm(0, 10)
    }
    priors |= dict.fromkeys(["beta_mb", "beta_mf", "beta2"], stats.gamma(3))
    table = bm.fit_each(bm.models.TwoStepWeights(), read_published_trials(directory), priors=priors)
    published = pd.read_csv(directory / "published_fits.csv", index_col="subject_id")
    log_posterior_difference = table["log_posterior"] - np.log(0.5) + published["neg_log_posterior"]
    assert (log_posterior_difference > -0.01).mean() >= 0.98
    assert abs(log_posterior_difference.median()) < 0.001
