"""Fixtures that several test modules share."""

import warnings
from pathlib import Path

import matplotlib
import pytest

import bayes_models as bm

matplotlib.use("agg")
SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return SHARED_DATA_DIRECTORY


@pytest.fixture(scope="session")
def study():
    return bm.examples.simulated_two_step(people=12, trials=120)


@pytest.fixture(scope="session")
def hybrid(study):
    return bm.fit(bm.models.TwoStepHybrid(), study, "age_group", seed=1)


@pytest.fixture(scope="session")
def model_free(study):
    """Return a fit whose chains are too short to converge."""
    with warnings.catch_warnings(action="ignore", category=bm.ConvergenceWarning):
        model = bm.models.TwoStepHybrid(fixed={"omega": 0})
        return bm.fit(model, study, "age_group", draws=50, tune=100, seed=1)
