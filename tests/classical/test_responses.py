"""Tests of each subject's response summary, and of the paired difference."""

import numpy as np
import pandas as pd
import pytest
from helpers import simulate_measurements
from scipy import stats

import bayes_models as bm


@pytest.fixture
def trials():
    rng = np.random.default_rng(0)
    offers = bm.tasks.intertemporal_offers(30)
    frame = pd.concat([offers.assign(subject=f"s{index}") for index in range(5)], ignore_index=True)
    ratios = frame["amount_sooner"] / frame["amount_later"]
    frame["chose_later"] = 1.0 * (rng.random(len(frame)) > ratios)
    frame["rt"] = rng.uniform(500, 4000, len(frame)).round()
    frame.loc[frame["subject"] == "s4", "chose_later"] = 0
    frame.loc[[3, 40], ["chose_later", "rt"]] = np.nan
    return frame.sample(frac=1, random_state=0)


def test_summarize_responses_matches_pandas_in_seconds(trials):
    actual = bm.summarize_responses(bm.read(trials, "intertemporal", rt_unit="ms", deadline=6))
    expected_shares = trials.groupby("subject")["chose_later"].mean()
    np.testing.assert_allclose(actual["share_later"], expected_shares)
    for statistic in ("mean", "median"):
        expected = trials.pivot_table("rt", "subject", "chose_later", statistic) / 1000
        names = [f"{statistic}_rt_sooner", f"{statistic}_rt_later"]
        np.testing.assert_allclose(actual[names], expected)
    assert np.isnan(actual.loc["s4", "mean_rt_later"])


def test_summarize_responses_without_rts_has_only_share(trials):
    data = bm.read(trials.drop(columns="rt"), "intertemporal")
    assert list(bm.summarize_responses(data)) == ["share_later"]


def test_summarize_responses_untimed_task_raises_data_error():
    with pytest.raises(bm.DataError, match="timed binary choice task"):
        bm.summarize_responses(simulate_measurements(range(3), 3))


def test_paired_difference_matches_students_sleep_data():
    # Student (1908) gives a mean difference of 1.58 hours, and Fisher (1925) t = 4.06.
    first = pd.Series([1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4, 2.0], name="laevo")
    second = pd.Series([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0], name="dextro")
    result = bm.compute_paired_difference(first, second[::-1], interval=0.9)
    row = result.loc["laevo - dextro"]
    np.testing.assert_allclose(row[["mean_x", "mean_y", "difference"]], [2.33, 0.75, 1.58])
    assert row["t"] == pytest.approx(4.06, abs=0.005)
    assert row["p"] == pytest.approx(2 * stats.t.sf(row["t"], 9))
    margin = stats.t.ppf(0.95, 9) * 1.58 / row["t"]
    np.testing.assert_allclose(row[["lower", "upper"]], [1.58 - margin, 1.58 + margin])
    assert row["people"] == 10
    assert "Left out for a missing value: 10." in result.notes


def test_paired_difference_invalid_variables_raise_data_error():
    scores = pd.Series(np.sin(range(8)), name="score")
    with pytest.raises(bm.DataError, match="x - y does not vary"):
        bm.compute_paired_difference(scores, scores + 1)
    with pytest.raises(bm.DataError, match="0 subjects have both values"):
        bm.compute_paired_difference(scores, scores.rename(index="s{}".format))
    with pytest.raises(bm.DataError, match="999 looks like a code"):
        bm.compute_paired_difference(scores, scores.mask(scores.index == 2, 999))
    estimates = scores**2
    estimates.attrs["shrunk"] = True
    with pytest.raises(bm.DataError, match="shrunk"):
        bm.compute_paired_difference(scores, estimates)
