import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import Level, run_short_fit, simulate_measurements
from scipy import stats

import bayes_models as bm


@pytest.fixture
def table():
    values = np.random.default_rng(0).normal(size=(80, 3)) @ [[1, 0.4, 0], [0, 1, 0], [1, 1, 1]]
    return pd.DataFrame(values, columns=list("xyz"))


def test_correlate_pearson_and_partial_match_closed_forms(table):
    row = bm.correlate(table["x"], table["y"][::-1]).iloc[0]
    expected = stats.pearsonr(table["x"], table["y"])
    np.testing.assert_allclose(row[["r", "p"]], expected)
    np.testing.assert_allclose(row[["lower", "upper"]], expected.confidence_interval(), atol=0.05)
    (_, xy, xz), (_, _, yz), _ = table.corr().to_numpy()
    partial_r = bm.correlate(table["x"], table["y"], control=table["z"], resamples=10)["r"].item()
    assert partial_r == pytest.approx((xy - xz * yz) / np.sqrt((1 - xz**2) * (1 - yz**2)))


def test_correlate_skipped_method_lists_and_drops_outlier(table):
    expected_r = table["x"].corr(table["y"])
    table.loc[7, ["x", "y"]] = 12, -12
    assert bm.correlate(table["x"], table["y"], resamples=10)["r"].item() < 0
    actual = bm.correlate(table["x"], table["y"], method="skipped", resamples=30)
    assert actual["r"].item() == pytest.approx(expected_r, abs=0.08)
    assert any(" 7," in note for note in actual.notes)


def test_correlate_shrunk_estimates_raises_data_error():
    estimates = run_short_fit(Level(), simulate_measurements(range(8), 3)).subjects()
    with pytest.raises(bm.DataError, match="shrunk"):
        bm.correlate(estimates["level"], estimates["size"])


def test_correlate_unconfirmed_sentinel_raises_data_error():
    ages = pd.Series([*range(20, 39), 999], name="age")
    scores = pd.Series(np.sin(range(20)), name="score")
    with pytest.raises(bm.DataError, match="'age', for 19: 999"):
        bm.correlate(ages, scores)
    actual = bm.correlate(ages, scores, confirm=True, resamples=20)["r"].item()
    assert actual == pytest.approx(np.corrcoef(ages, scores)[0, 1])


def compute_partial_r(table, first, second):
    """Return the partial correlation given all other columns, from the precision matrix."""
    precision = pd.DataFrame(np.linalg.inv(table.cov()), table.columns, table.columns)
    return -precision.loc[first, second] / np.sqrt(
        precision.loc[first, first] * precision.loc[second, second]
    )


def test_correlate_several_columns_gives_rows_of_separate_calls(table):
    table.loc[3, "z"] = np.nan
    actual = bm.correlate(table["x"], table[["y", "z"]], resamples=20)
    for name in "yz":
        expected = bm.correlate(table["x"], table[name], resamples=20).iloc[0]
        pd.testing.assert_series_equal(actual.loc[f"x with {name}"], expected)
    assert list(actual["people"]) == [80, 79]
    assert "z: Left out for a missing value: 3." in actual.notes


def test_correlate_control_others_matches_precision_matrix(table):
    table["w"] = table["y"] + np.random.default_rng(1).normal(size=len(table))
    actual = bm.correlate(
        table["x"], [table["y"], table["z"]], control=table["w"], control_others=True, resamples=10
    )
    expected = [compute_partial_r(table, "x", name) for name in "yz"]
    np.testing.assert_allclose(actual["r"], expected)
    assert "controlling for w, the other of y and z" in actual.notes[-1]


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_correlate_alternative_matches_scipy(table, alternative):
    actual = bm.correlate(table["x"], table["y"], alternative=alternative, resamples=10)
    expected = stats.pearsonr(table["x"], table["y"], alternative=alternative).pvalue
    assert actual["p"].item() == pytest.approx(expected)


@pytest.mark.parametrize(("r", "expected"), [(0.381, 0.015), (0.328, 0.033), (0.123, 0.251)])
def test_correlate_one_sided_p_matches_hunter_2018(r, expected):
    noise = np.random.default_rng(0).normal(size=(32, 2))
    first, second = np.linalg.qr(noise - noise.mean(axis=0)).Q.T
    y = pd.Series(r * first + np.sqrt(1 - r * r) * second)
    actual = bm.correlate(pd.Series(first), y, alternative="greater", resamples=10)
    assert actual["p"].item() == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("factor", [1, -3e6])
def test_correlate_variable_determined_by_control_raises_data_error(table, factor):
    with pytest.raises(bm.DataError, match="'y' is constant given y, z"):
        bm.correlate(table["x"], table["y"], control=[factor * table["y"] + 2, table["z"]])


def test_correlate_invalid_arguments_raise_errors(table):
    with pytest.raises(bm.DataError, match="'y' is constant, so"):
        bm.correlate(table["x"], 0 * table["y"] + 0.1)
    with pytest.raises(bm.DataError, match=r"distinct name; got \['y', 'y'\]"):
        bm.correlate(table["x"], [table["y"], np.exp(table["y"])])
    with pytest.raises(bm.DataError, match="0 subjects have every value"):
        bm.correlate(table["x"], table["y"].rename(index="s{}".format))
    with pytest.raises(bm.DataError, match=r"y must be a pandas Series.*got float"):
        bm.correlate(table["x"], [0.1, 0.2])
    with pytest.raises(ValueError, match="alternative 'positive'"):
        bm.correlate(table["x"], table["y"], alternative="positive")


def test_correlate_hierarchical_accepts_only_single_population():
    data = simulate_measurements(range(8), 3, site=list("aaaabbbb"), age=range(30, 38))
    score = pd.Series(np.sin(range(8)), data.subjects.index, name="score")
    levels = run_short_fit(Level(), data).subjects()["level"]
    actual = bm.correlate(score, levels, hierarchical=True, resamples=10)
    assert actual["r"].item() == pytest.approx(np.corrcoef(score, levels)[0, 1])
    assert any("shrunk toward one common mean" in note for note in actual.notes)
    with pytest.raises(bm.DataError, match="hierarchical=True accepts"):
        bm.correlate(score, score**2, control=[np.exp(levels)])
    for settings in [{"group": "site"}, {"effects": "age"}]:
        levels = run_short_fit(Level(), data, **settings).subjects()["level"]
        with pytest.raises(bm.DataError, match="without group=, effects= or correlated="):
            bm.correlate(score, levels, hierarchical=True)


@pytest.mark.parametrize("method", ["pearson", "skipped"])
def test_correlate_plot_points_have_reported_correlation(table, method):
    table.loc[7, ["x", "y"]] = 12, -12
    result = bm.correlate(
        table["x"], table[["y", "z"]], control_others=True, method=method, resamples=10
    )
    figure = pickle.loads(pickle.dumps(result)).plot()
    plt.close(figure)
    for axes, name, expected_r in zip(figure.axes, "yz", result["r"], strict=True):
        retained, outliers, line = (line.get_xydata() for line in axes.lines)
        assert np.corrcoef(retained.T)[0, 1] == pytest.approx(expected_r)
        assert len(retained) + len(outliers) == len(table)
        assert bool(len(outliers)) == (method == "skipped")
        np.testing.assert_allclose(np.polyfit(*line.T, 1), np.polyfit(*retained.T, 1))
        assert axes.get_xlabel() == f"{name}, adjusted"
        assert np.vstack([retained, outliers])[:, 0].mean() == pytest.approx(table[name].mean())
