import numpy as np
import pandas as pd
import pytest
from helpers import Level, run_short_fit, simulate_measurements
from scipy.special import expit

import bayes_models as bm


def test_fit_simulated_data_recovers_true_parameters(hybrid, study):
    assert hybrid.converged
    for (name, group), truth in study.true_population["median"].items():
        draws = hybrid.draws(name).sel(group=group)
        assert abs(draws.mean() - truth) < 3.5 * draws.std()
    assert hybrid.subjects()["stickiness"].corr(study.truth["stickiness"]) > 0.7


def test_contrast_two_groups_subtracts_first_from_second(hybrid):
    unconstrained = hybrid.idata["posterior"]["group_mean"].sel(parameter="omega")
    for scale, values in [("link", unconstrained), ("median", expit(unconstrained))]:
        draws = (values.sel(group="older") - values.sel(group="younger")).to_numpy().ravel()
        table = hybrid.contrast("omega", scale=scale, interval=0.8)
        assert list(table.columns) == ["mean", "lower", "upper", "p_positive"]
        expected = [draws.mean(), *np.quantile(draws, [0.1, 0.9]), np.mean(draws > 0)]
        np.testing.assert_allclose(table.loc["older - younger"], expected)
        assert "80%" in repr(table)


@pytest.mark.parametrize("scale", ["median", "mean"])
@pytest.mark.parametrize("name", ["beta1", "beta_mb"])
def test_contrast_each_scale_matches_summary_difference(hybrid, name, scale):
    by_group = hybrid.summary().loc[name, scale]
    contrast = hybrid.contrast(name, scale)
    assert contrast["mean"].item() == pytest.approx(by_group["older"] - by_group["younger"])
    assert f"population's {scale}" in repr(contrast)


def test_subjects_derived_quantity_is_computed_per_draw(hybrid):
    product = hybrid.draws("beta1", "subject") * hybrid.draws("omega", "subject")
    np.testing.assert_allclose(hybrid.subjects()["beta_mb"], product.mean(["chain", "draw"]))


def test_summary_unidentified_parameter_is_flagged(study):
    fit = run_short_fit(bm.models.TwoStepHybrid(fixed={"omega": 1}), study, draws=300, tune=100)
    is_flagged = fit.summary()["hardly_moved"]
    assert list(is_flagged[is_flagged].index.unique("parameter")) == ["lam"]
    with pytest.raises(bm.ModelError, match="omega is fixed"):
        fit.contrast("omega")


def test_latents_shuffled_input_keeps_row_index(study):
    shuffled = study.trials.sample(frac=1, random_state=1)
    model = bm.models.TwoStepHybrid(fixed={"alpha": 1})
    latents = run_short_fit(model, bm.read(shuffled, "two_step")).latents(draws=3)
    assert latents.index.equals(shuffled.index)
    # With a learning rate of 1, an option's value is its previous reward.
    trials = study.trials
    previous_reward = trials.groupby(["subject", "state", "choice2"])["reward"].shift(fill_value=0)
    np.testing.assert_allclose(
        latents["prediction_error"].sort_index(), trials["reward"] - previous_reward
    )


@pytest.mark.parametrize("people", ["fitted", "new"])
def test_check_misspecified_model_has_extreme_p_value(hybrid, model_free, people):
    row_label = ("younger", "effect on staying", "reward × transition")
    assert not hybrid.check(people=people).loc[row_label, "outside"]
    assert model_free.check(people=people).loc[row_label, "p_above"] < 0.02


def test_contrast_factorial_design_recovers_effects_and_interaction():
    group_levels = pd.MultiIndex.from_product([["old", "young"], [2, 4], range(3)]).to_frame(
        index=False
    )
    # Dropping one subject makes the group sizes unequal.
    group_levels = group_levels.iloc[1:]
    levels = 2.0 * (group_levels[0] == "young") + 3.0 * (
        (group_levels[0] == "young") & (group_levels[1] == 4)
    )
    data = simulate_measurements(
        levels.to_numpy(), 400, age=list(group_levels[0]), options=list(group_levels[1])
    )
    fit = run_short_fit(Level(), data, ["age", "options"], draws=200, tune=200)
    for arguments, expected in [
        ({}, {"young - old": 3.5}),
        ({"between": "options"}, {"4 - 2": 1.5}),
        ({"within": "options"}, {"young - old | options = 2": 2, "young - old | options = 4": 5}),
        ({"between": ["age", "options"]}, {"(young - old) × (4 - 2)": 3}),
    ]:
        assert dict(fit.contrast("level", **arguments)["mean"]) == pytest.approx(expected, abs=0.2)


def test_contrast_missing_level_combination_raises_data_error():
    data = simulate_measurements(np.zeros(6), 2, age=list("ooyyyy"), options=[2, 2, 2, 2, 4, 4])
    fit = run_short_fit(Level(), data, ["age", "options"])
    with pytest.raises(bm.DataError, match="no subjects"):
        fit.contrast("level")
    assert list(fit.contrast("level", within="options").index) == ["y - o | options = 2"]
