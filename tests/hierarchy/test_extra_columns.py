"""`task.read` of columns that the task does not declare, against a closed form."""

import numpy as np
import pytest
from helpers import Level, Measurement, run_short_fit, simulate_measurements
from scipy.stats import norm

import bayes_models as bm

CUE_COLUMN = "cue"


class Weighted(Level):
    def run(p, task):
        for _ in task:
            task.record("comment", 1.0)
            task.measure(p.level * task.read("dose") + task.read(CUE_COLUMN) + task.read("memory"))


@pytest.fixture(scope="module")
def trials():
    generator = np.random.default_rng(0)
    table = simulate_measurements(np.zeros(6), 40, memory=np.arange(6) / 4).trials
    table["dose"] = generator.uniform(1, 3, len(table))
    table["cue"] = generator.choice(["red", "blue"], len(table))
    table["comment"] = None
    table["y"] += compute_expected(table, 2)
    return table.sample(frac=1, random_state=0)


def compute_expected(trials, level):
    return level * trials["dose"] + (trials["cue"] == "red") + trials["memory"]


def read_trials(trials):
    subjects = trials.groupby("subject")[["memory"]].first().reset_index()
    return bm.read(trials.drop(columns="memory"), Measurement, subjects=subjects)


def test_log_likelihood_reads_trial_subject_and_text_columns(trials):
    terms = (trials["y"] - compute_expected(trials, 1.5)).map(norm.logpdf)
    actual = bm.log_likelihood(Weighted(), read_trials(trials), {"level": 1.5})
    np.testing.assert_allclose(actual, terms.groupby(trials["subject"]).sum())


def test_missing_value_in_extra_column_raises(trials):
    data = read_trials(trials.assign(dose=trials["dose"].drop(41)))
    with pytest.raises(bm.DataError, match=r"'dose', which has no value on trial \d+ of 1\. Fill"):
        bm.log_likelihood(Weighted(), data, {"level": 1.5})


def test_simulate_keeps_extra_columns_and_writes_them(trials, tmp_path):
    simulated = bm.simulate(Weighted(), read_trials(trials), {"level": 5}, seed=1)
    simulated.write(tmp_path / "trials.csv")
    table = bm.read(tmp_path / "trials.csv", Measurement).trials
    assert (table["y"] - compute_expected(table, 5)).std() == pytest.approx(1, abs=0.15)


def test_simulate_with_column_that_follows_from_outcomes_raises(trials):
    data = read_trials(trials.assign(dose=trials["y"] ** 3))
    with pytest.raises(bm.DataError, match="reads dose, which follows from the observed outcomes"):
        bm.simulate(Weighted(), data, {"level": 5}, seed=1)


@pytest.mark.slow
def test_fit_with_extra_columns_survives_saving_and_passes_check(trials, tmp_path):
    data = read_trials(trials)
    run_short_fit(Weighted(), data, draws=100, tune=100).save(tmp_path / "fit.nc")
    fit = bm.load(tmp_path / "fit.nc", Weighted())
    np.testing.assert_allclose(fit.subjects()["level"], 2, atol=0.2)
    assert "reads cue as 0 for blue, 1 for red" in repr(fit.data)
    assert not fit.check(by="dose", interval=0.99)["outside"].any()
    constant_fit = run_short_fit(Level(), fit.data, draws=100, tune=100)
    assert not constant_fit.data.extra_columns
    assert constant_fit.check(by="dose", interval=0.99)["outside"].any()
    np.testing.assert_allclose(bm.fit_each(Weighted(), data)["level"], 2, atol=0.25)
