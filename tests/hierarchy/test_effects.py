"""Formulas, against a normal model whose posterior has a closed form."""

import json

import h5netcdf
import numpy as np
import pandas as pd
import pytest
from helpers import Level, Measurement, run_short_fit, simulate_measurements
from scipy import stats
from scipy.special import softmax

import bayes_models as bm

SUBJECT_COUNT = 60
TRIAL_COUNT = 10


@pytest.fixture(scope="module")
def subjects():
    generator = np.random.default_rng(0)
    is_older = np.arange(SUBJECT_COUNT) % 2 == 1
    table = pd.DataFrame(
        {
            "age_group": np.where(is_older, "older", "younger"),
            "âge en mois": generator.normal(np.where(is_older, 840, 280), 60),
            "memory": np.where(is_older, generator.normal(50, 10, SUBJECT_COUNT), np.nan),
            "site": generator.choice(list("abc"), SUBJECT_COUNT),
        }
    )
    table["level"] = generator.normal(2 - table["âge en mois"] / 400, 0.4)
    table["level"] += np.nan_to_num(0.05 * (table["memory"] - 50))
    return table


@pytest.fixture(scope="module")
def data(subjects):
    return simulate_measurements(subjects["level"], TRIAL_COUNT, **subjects.drop(columns="level"))


@pytest.fixture(scope="module")
def fit(data):
    return bm.fit(Level(), data, effects={"level": "âge en mois"}, seed=1)


@pytest.fixture(scope="module")
def grouped_fit(data):
    return bm.fit(Level(), data, "age_group", effects="age_group + memory", seed=1)


def test_effects_slope_matches_exact_posterior_in_original_units(fit, data, subjects):
    months = subjects["âge en mois"].to_numpy()
    y = data.rows["y"].reshape(SUBJECT_COUNT, -1).mean(axis=1)
    design = np.column_stack([np.ones(SUBJECT_COUNT), months - months.mean()])
    prior = np.diag([2, 2 / np.sqrt(2) / months.std()]) ** 2
    log_weights = []
    means = []
    variances = []
    for between_sd in np.arange(0.005, 2, 0.01):
        covariance = design @ prior @ design.T + (between_sd**2 + 1 / TRIAL_COUNT) * np.eye(
            SUBJECT_COUNT
        )
        gain = prior @ design.T @ np.linalg.inv(covariance)
        log_weights.append(stats.multivariate_normal(cov=covariance).logpdf(y) - between_sd**2 / 2)
        means.append((gain @ y)[1])
        variances.append((prior - gain @ design @ prior)[1, 1])
    mean = softmax(log_weights) @ means
    sd = np.sqrt(softmax(log_weights) @ variances)
    row = fit.effects().loc["level", "âge en mois"]
    assert fit.converged
    np.testing.assert_allclose(
        row[["mean", "lower", "upper"]].astype(float),
        mean + sd * np.array([0, -1.96, 1.96]),
        atol=0.2 * sd,
    )
    standardised = fit.effects(standardised=True)["mean"].iloc[1]
    assert standardised == pytest.approx(row["mean"] * months.std(ddof=1))


def test_predict_linear_effect_matches_regression_line(fit, subjects):
    intercept, slope = fit.effects()["mean"]
    months = subjects["âge en mois"]
    table = fit.predict("level", "âge en mois", [300, 800])
    np.testing.assert_allclose(
        table["mean"], intercept + slope * (table.index - months.mean()), atol=0.02
    )
    assert (
        len(fit.predict("size", "âge en mois").plot().axes[0].lines[1].get_xdata()) == SUBJECT_COUNT
    )
    with pytest.raises(bm.DataError, match="so not to 5000"):
        fit.predict("level", "âge en mois", [5000])


def test_summary_with_covariates_averages_over_subjects(fit, subjects):
    draws = fit.idata["posterior"].to_dataset().stack(sample=["chain", "draw"])
    months = subjects["âge en mois"].to_numpy()[:, None]
    unconstrained = draws["effect"].values[0] + draws["effect"].values[1] * (months - months.mean())
    size = np.exp(unconstrained + draws["group_spread"].values.ravel() ** 2 / 2).mean()
    assert fit.summary().loc[("size", "everyone"), "mean"] == pytest.approx(size, rel=1e-6)


def test_effects_covariate_of_one_group_keeps_all_subjects(grouped_fit, subjects):
    row = grouped_fit.effects().loc["level", "memory"]
    assert row["lower"] < 0.05 < row["upper"]
    assert row["lower"] > 0
    assert len(grouped_fit.subjects()) == SUBJECT_COUNT
    difference = -subjects.groupby("age_group")["level"].mean().diff().iloc[-1]
    assert grouped_fit.contrast("level", "link")["mean"].item() == pytest.approx(
        -difference, abs=0.2
    )


def test_contrast_rope_and_standardised_scale_match_draws(grouped_fit):
    posterior = grouped_fit.idata["posterior"].sel(parameter="level")
    difference = posterior["group_mean"].diff("group").squeeze()
    d = difference / np.sqrt((posterior["group_spread"] ** 2).mean("group"))
    assert grouped_fit.contrast("level", "standardised")["median"].item() == pytest.approx(
        d.median()
    )
    rope_probability = ((difference >= 1) & (difference <= 1.4)).mean()
    assert 0.05 < rope_probability < 0.95
    assert grouped_fit.contrast("level", "link", rope=(1, 1.4))[
        "p_in_rope"
    ].item() == pytest.approx(rope_probability)


def test_contrast_without_group_term_adds_note(data):
    fit = run_short_fit(Level(), data, "age_group", effects="site")
    assert "has no term for this contrast" in repr(fit.contrast("level"))


def test_sensitivity_dominant_prior_is_diagnosed(data, grouped_fit):
    assert (grouped_fit.sensitivity().loc["level", "prior"] < 0.05).all()
    narrow_prior_fit = run_short_fit(
        Level(), data, priors={"level": bm.Prior(3, 0.05)}, draws=500, tune=100
    )
    assert narrow_prior_fit.sensitivity().loc[("level", "everyone"), "diagnosis"] != ""


def test_prior_check_interval_matches_prior_quantiles(data):
    row = bm.prior_check(Level(), data, priors={"level": bm.Prior(5, 2)}, draws=1000).iloc[0]
    np.testing.assert_allclose([row["lower"], row["upper"]], [5 - 3.92, 5 + 3.92], atol=0.5)


@pytest.mark.parametrize(
    ("formula", "term_count"),
    [
        ("bs(`âge en mois`, df=4)", 5),
        ("cr(`âge en mois`, df=3)", 4),
        ("poly(âge en mois, 2) + log(âge en mois + 1)", 4),
        ("age_group * site", 6),
        ("~ AGE_GROUP + age_group:âge en mois", 4),
    ],
)
def test_build_formula_gives_expected_term_count(data, formula, term_count):
    assert len(bm.build(Level(), data, effects=formula).coords["term"]) == term_count


@pytest.mark.parametrize(
    ("edit_table", "formula", "message"),
    [
        (
            lambda t: t.assign(memory=t["memory"].mask(t.index == 3)),
            "age_group + memory",
            "no value for 3\\.",
        ),
        (lambda t: t.assign(site=t["site"].mask(t.index == 4)), "site", "no value for 4\\."),
        (
            lambda t: t.assign(years=t["âge en mois"] / 12),
            "âge en mois + years",
            "years is collinear with âge",
        ),
        (
            lambda t: t[(t["site"] != "c") | t["memory"].notna()],
            "age_group * site",
            "younger - older × site: c - a is an empty",
        ),
        (lambda t: t.assign(iq=["n.a.", *range(59)]), "iq", "'n.a.' as text"),
        (lambda t: t, "memroy", "Did you mean 'memory'"),
        (lambda t: t, "y", "outcome"),
    ],
)
def test_build_invalid_design_raises_with_cause(subjects, edit_table, formula, message):
    table = edit_table(subjects).reset_index(drop=True)
    with pytest.raises(bm.DataError, match=message):
        bm.build(
            Level(),
            simulate_measurements(table["level"], 2, **table.drop(columns="level")),
            effects=formula,
        )


def test_formula_text_is_never_executed(subjects, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "open('ran','w')"
    columns = {code: subjects["level"], "label": np.resize([code, "{" + code + "}"], SUBJECT_COUNT)}
    data = simulate_measurements(subjects["level"], 2, **columns)
    for formula in [code, f"I({code})", "{" + code + "}", f"log({code})", "log(label.x)", "9**9"]:
        with pytest.raises((bm.ModelError, bm.DataError)):
            bm.build(Level(), data, effects=formula)
    run_short_fit(Level(), data, effects=f"`{code}` + label").save("fit.nc")
    assert len(bm.load("fit.nc", Level()).predict("level", code)) == 25
    with h5netcdf.File("fit.nc", "a") as file:
        record = json.loads(file.attrs["bayes_models_record"])
        record["effects"]["formulas"]["level"] = f"log({code})"
        file.attrs["bayes_models_record"] = json.dumps(record)
    with pytest.raises((bm.ModelError, bm.DataError)):
        bm.load("fit.nc", Level()).predict("level", code)
    assert not (tmp_path / "ran").exists()


def test_load_fit_with_effects_preserves_results(grouped_fit, tmp_path):
    grouped_fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc", Level())
    for query in [bm.Fit.effects, bm.Fit.summary, lambda fit: fit.predict("size", "memory")]:
        pd.testing.assert_frame_equal(query(loaded), query(grouped_fit))
    assert "memory" in loaded.report(tmp_path / "page.html").read_text("utf-8")


@pytest.mark.slow
def test_reliability_matches_disattenuated_correlation():
    generator = np.random.default_rng(1)
    true_values = generator.multivariate_normal([0, 0.5], [[1, 0.7], [0.7, 1]], 200)
    index = pd.MultiIndex.from_product(
        [range(200), [1, 2], range(3)], names=["subject", "session", "n"]
    )
    trials = pd.DataFrame({"y": generator.normal(true_values.repeat(3))}, index).reset_index()
    fit = bm.fit(Level(), bm.read(trials, Measurement), effects="session", seed=1)
    moments = trials.groupby(["subject", "session"])["y"].mean().unstack().cov() - np.eye(2) / 3
    disattenuated = moments.iloc[0, 1] / np.sqrt(np.diag(moments).prod())
    assert fit.reliability()["mean"].item() == pytest.approx(disattenuated, abs=0.025)
    medians = fit.summary()["median"].droplevel("group")
    observed = trials.groupby("session")["y"].mean()
    np.testing.assert_allclose(
        medians[["level[session = 1]", "level[session = 2]"]], observed, atol=0.02
    )
    assert medians["level[session: 2 - 1]"] == pytest.approx(observed.diff().iloc[-1], abs=0.02)
