"""The simulated dynamic study has the pattern of Worthy et al. (2014)."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_models as bm

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
CELL_COLUMNS = ["age_group", "schedule", "options"]
# The paper pools two and four options in the decreasing-optimal task.
PUBLISHED_SHARES = {
    ("younger", "increasing-optimal", 2): 0.45,
    ("older", "increasing-optimal", 2): 0.52,
    ("younger", "increasing-optimal", 4): 0.68,
    ("older", "increasing-optimal", 4): 0.44,
    ("younger", "decreasing-optimal", 2): 0.39,
    ("older", "decreasing-optimal", 2): 0.23,
    ("younger", "decreasing-optimal", 4): 0.39,
    ("older", "decreasing-optimal", 4): 0.23,
}


@pytest.fixture(scope="module")
def trials():
    return pd.read_csv(DATA_DIRECTORY / "simulated_dynamic.csv")


@pytest.fixture(scope="module")
def subjects(trials):
    table = pd.read_csv(DATA_DIRECTORY / "simulated_dynamic_subjects.csv", index_col="subject")
    return table.assign(share=trials.groupby("subject")["increasing"].mean())


def test_shipped_study_cells_are_near_published_shares(subjects):
    actual = subjects.groupby(CELL_COLUMNS)["share"].mean().to_dict()
    assert actual == pytest.approx(PUBLISHED_SHARES, abs=0.08)


def test_shipped_study_omega_correlates_with_increasing_choices_in_both_schedules(subjects):
    correlations = [
        group["true_omega"].corr(group["share"]) for _, group in subjects.groupby("schedule")
    ]
    assert len(correlations) == 2
    assert min(correlations) >= 0.4


def test_simulated_dynamic_reproduces_shipped_study(trials, subjects):
    data = bm.examples.simulated_dynamic()
    np.testing.assert_array_equal(data.trials["choice"].astype(int), trials["choice"])
    np.testing.assert_allclose(data.truth["omega"], subjects["true_omega"], rtol=1e-3)
    scores = data.subjects[[*bm.examples.MEMORY_CORRELATIONS, "memory"]]
    assert scores.notna().eq(data.subjects["age_group"] == "older", axis=0).all(axis=None)
