"""Contrasts and predictions at values of the predictors, against closed forms of the draws."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import Level, Measurement, run_short_fit, simulate_measurements

import bayes_models as bm
from bayes_models.data.groups import find_groups
from bayes_models.data.joint import join_data
from bayes_models.hierarchy.builder import build_hierarchy
from bayes_models.hierarchy.design.effects import expand_formula

SUBJECT_COUNT = 40
TRIAL_COUNT = 36
CUE_EFFECTS = {"low": 0.0, "mid": 0.3, "top": 0.9}


@pytest.fixture(scope="module")
def data():
    generator = np.random.default_rng(0)
    is_second = np.arange(SUBJECT_COUNT) % 2 == 1
    trials = simulate_measurements(
        generator.normal(0.5 * is_second, np.where(is_second, 0.9, 0.2)),
        TRIAL_COUNT,
        site=np.where(is_second, "b", "a"),
        age=generator.uniform(20, 70, SUBJECT_COUNT),
        sex=np.resize(list("ffmm"), SUBJECT_COUNT),
    ).trials
    trials["cue"] = np.resize(list(CUE_EFFECTS), len(trials))
    trials["dose"] = generator.uniform(1, 5, len(trials))
    trials["y"] += trials["cue"].map(CUE_EFFECTS) + 0.2 * (trials["dose"] - 3)
    return bm.read(trials, Measurement)


@pytest.fixture(scope="module")
def plain_fit(data):
    return run_short_fit(Level(), data, "site", draws=150, tune=100)


@pytest.fixture(scope="module")
def slope_fit(data):
    formula = 'level ~ C(cue, Treatment("mid")) + dose'
    return run_short_fit(Level(), data, "site", effects=formula, draws=100, tune=100)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def get_link_draws(fit, name):
    return np.concatenate(fit.draws(name, "link").to_numpy())


def test_compute_contrasts_rows_equal_each_contrast(plain_fit):
    for scale in ("median", "standardised", "spread"):
        table = plain_fit.compute_contrasts(scale, interval=0.8)
        assert table.index.names == ["parameter", "contrast"]
        for name in ("level", "size"):
            expected = plain_fit.contrast(name, scale, interval=0.8)
            np.testing.assert_array_equal(table.loc[name], expected)
    assert len(table.plot().axes) == 2


def test_spread_contrast_matches_draws_and_lognormal_formula(plain_fit):
    sds = np.concatenate(plain_fit.idata["posterior"]["group_spread"].to_numpy())[..., 0]
    table = plain_fit.contrast("level", scale="spread")
    assert table["mean"].item() == pytest.approx(np.diff(sds).mean())
    means = plain_fit.data.trials.groupby(["site", "subject"])["y"].mean()
    sample_sds = np.sqrt(means.groupby("site").var() - 1 / TRIAL_COUNT)
    assert 0 < table["lower"].item() < sample_sds["b"] - sample_sds["a"] < table["upper"].item()
    assert "spread" in table.plot().axes[0].get_xlabel()
    size_sds = np.exp(get_link_draws(plain_fit, "level") + sds**2 / 2) * np.sqrt(np.expm1(sds**2))
    actual = plain_fit.contrast("size", scale="spread", interval=0.5)[["lower", "upper"]]
    np.testing.assert_allclose(actual.iloc[0], np.quantile(np.diff(size_sds), [0.25, 0.75]), 0.06)


def test_subjects_intervals_are_quantiles_of_draws(plain_fit):
    table = plain_fit.subjects(interval=0.8)
    expected = plain_fit.draws("size", "subject").quantile([0.1, 0.9], ["chain", "draw"])
    np.testing.assert_allclose(table[["size_lower", "size_upper"]].T, expected)
    assert list(plain_fit.subjects(interval=None)) == ["level", "size", "group", "chains_disagree"]
    simulated = bm.simulate(Level(), plain_fit.data, table, seed=1)
    np.testing.assert_allclose(simulated.truth["level"], table["level"])


def test_contrast_and_predict_at_covariates_match_coefficients(data):
    fit = run_short_fit(Level(), data, "site", effects="level ~ site * age + T(sex, 'm')")
    effects = fit.effects().loc["level", "mean"]
    ages = np.array([30, 60])
    expected = effects["site: b - a"] + effects["site: b - a × age"] * (
        ages - data.subjects["age"].mean()
    )
    table = fit.contrast("level", "link", at={"age": ages, "sex": "f"})
    assert list(table.index) == ["b - a | age = 30", "b - a | age = 60"]
    np.testing.assert_allclose(table["mean"], expected)
    assert "It is for sex = f." in repr(table)
    curves = fit.predict("level", "age", ages, by="site", at={"sex": "f"})
    np.testing.assert_allclose(curves.loc["b", "mean"] - curves.loc["a", "mean"], expected)
    assert len(curves.plot().axes[0].lines) == 2
    actual = fit.contrast("level", "link", between="sex").loc["f - m", "mean"]
    assert actual == pytest.approx(effects["sex: f - m"])
    assert list(fit.predict("level", "sex").index) == ["m", "f"]


@pytest.mark.parametrize(
    "formula",
    [
        'C(sex, Treatment("m"))',
        "C(sex, Treatment(reference='m'))",
        'C(sex, contr.treatment(base="m"))',
        'T(sex, ref="m")',
        'relevel(sex, ref = "M")',
        "level ~ C(sex, 'm')",
        {"level": "level ~ T(sex, 'm')"},
        ["level ~ T(sex, 'm')"],
    ],
)
def test_formula_reference_level_spellings_give_same_design(data, formula):
    effects = build_hierarchy(Level(), data, effects=formula).effects
    assert [term.name for term in effects.terms] == ["intercept", "sex: f - m"]
    np.testing.assert_array_equal(effects.design[:, 1], data.subjects["sex"] == "f")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ age", "takes a parameter on the left of ~: There is no parameter 'y'"),
        ("size ~ age", "size is fixed or derived"),
        ({"level": "size ~ age"}, "must be its key, level"),
        (["level ~ age", "level ~ sex"], "two formulas"),
        (["age"], "gives each parameter its formula"),
        ("cue + (cue|subject)", "already has an intercept"),
        ("C(sex, Sum)", "Other codings are not supported"),
        ("C(sex, Treatment(open('x')))", "Other codings are not supported"),
        ("C(sex, Treatment('x'))", "no level of sex called 'x'.*f, m"),
    ],
)
def test_formula_unsupported_syntax_raises_with_reason(data, formula, message):
    with pytest.raises((bm.ModelError, bm.DataError), match=message):
        build_hierarchy(Level(), data, effects=formula)


def compute_level_draws(fit, cue, dose):
    """Return the group means of `level`, from the definitions of the slopes."""
    differences = {x: get_link_draws(fit, f"level[cue: {x} - mid]") for x in ("low", "top")}
    shift = differences.get(cue, 0) - sum(differences.values()) / 3
    centred_dose = dose - fit.data.trials["dose"].mean()
    return get_link_draws(fit, "level") + shift + centred_dose * get_link_draws(fit, "level[dose]")


@pytest.mark.slow
def test_derived_quantity_by_condition_matches_closed_form(slope_fit):
    mean_dose = slope_fit.data.trials["dose"].mean()
    expected = np.exp(compute_level_draws(slope_fit, "top", mean_dose))
    actual = np.concatenate(slope_fit.draws("size[cue = top]").to_numpy())
    np.testing.assert_allclose(actual, expected, rtol=0.02)
    subjects = slope_fit.draws("size[cue = top]", "subject")
    np.testing.assert_allclose(subjects, np.exp(slope_fit.draws("level[cue = top]", "subject")))
    assert f"dose at its mean, {mean_dose:.4g}" in repr(slope_fit.contrast("size[cue = top]"))
    assert "cue averaged equally" in repr(slope_fit.summary())


@pytest.mark.slow
def test_contrast_between_conditions_matches_slopes_and_cell_means(slope_fit):
    table = slope_fit.contrast("level", between="cue")
    assert list(table.index) == ["low - mid", "top - mid", "top - low"]
    expected = get_link_draws(slope_fit, "level[cue: top - mid]").mean()
    assert table.loc["top - mid", "mean"] == pytest.approx(expected)
    trials = slope_fit.data.trials
    low, mid, top = (trials["y"] - 0.2 * trials["dose"]).groupby(trials["cue"]).mean()
    np.testing.assert_allclose(table["mean"], [low - mid, top - mid, top - low], atol=0.03)
    table = slope_fit.contrast("size", between=["site", "cue"], at={"dose": 4.5})
    top, low = (np.exp(compute_level_draws(slope_fit, cue, 4.5)) for cue in ("top", "low"))
    actual = table.loc["(b - a) × (top - low)", "mean"]
    assert actual == pytest.approx(np.diff(top - low).mean(), abs=0.02)
    assert "It is for dose = 4.5." in repr(table)
    table = slope_fit.compute_contrasts(within="cue")
    assert list(table.index.unique("parameter")) == ["level", "size"]


@pytest.mark.slow
def test_spread_contrast_within_condition_matches_level_value(slope_fit):
    for name in ("level", "size"):
        actual = slope_fit.contrast(name, "spread", within="cue").loc["b - a | cue = top"]
        expected = slope_fit.contrast(f"{name}[cue = top]", "spread").iloc[0]
        np.testing.assert_allclose(actual, expected)


@pytest.mark.slow
def test_predict_along_trial_predictor_matches_slopes_after_load(slope_fit, tmp_path):
    slope_fit.save(tmp_path / "fit.nc")
    table = bm.load(tmp_path / "fit.nc").predict("level", "dose", [2, 4], by=["site", "cue"])
    for (site, cue, dose), row in table.iterrows():
        expected = compute_level_draws(slope_fit, cue, dose)[:, "ab".index(site)]
        assert row["mean"] == pytest.approx(expected.mean())
    assert len(table.plot().axes[0].lines) == 6
    assert "dose at its mean" in repr(slope_fit.predict("size", "cue"))
    with pytest.raises(bm.ModelError, match="Ask for level instead"):
        slope_fit.predict("level[cue = top]", "dose")
    with pytest.raises(bm.DataError, match="dose is a number"):
        slope_fit.contrast("level", within="dose")
    with pytest.raises(bm.DataError, match="observed range"):
        slope_fit.contrast("level", at={"dose": 9})


def test_slope_codes_at_a_trial_equal_its_design_row(data):
    formula = "T(cue, 'top') * bs(dose, df=4) + log(dose)"
    design = expand_formula(
        formula, "level", data, join_data({"": data}, []), find_groups(data.subjects, None)
    )
    trials = data.trials.iloc[data.order]
    for index in (0, 7, 500):
        setting = dict(trials.iloc[index][["cue", "dose"]])
        actual = [column.evaluate_at(setting) for column in design.slopes]
        np.testing.assert_allclose(actual, [column.values[index] for column in design.slopes])
