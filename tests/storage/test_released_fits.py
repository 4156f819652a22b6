"""Fits saved by commit 7803b1c give that commit's results, also after they are saved again."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import Level, run_short_fit, simulate_measurements

import bayes_models as bm

DIRECTORY = Path(__file__).with_name("released")
GENERATOR = runpy.run_path(str(DIRECTORY / "make_fixtures.py"))
# The remaining fixtures are slow, because each compiles a different model.
DEFAULT_FIXTURES = {"delta_rule", "mixture", "effects"}
FIXTURES = [
    pytest.param(name, marks=[] if name in DEFAULT_FIXTURES else [pytest.mark.slow])
    for name in GENERATOR["FITS"]
]


def assert_released_results(fit, name):
    """Assert that `fit` reproduces the rows and columns stored for the fixture `name`."""
    expected_results = json.loads((DIRECTORY / f"{name}.json").read_text("utf-8"))
    actual_results = GENERATOR["compute_results"](fit)
    for title, expected in expected_results.items():
        actual = GENERATOR["encode_table"](actual_results[title])
        row_indices = [actual["index"].index(label) for label in expected["index"]]
        for column, expected_values in expected["columns"].items():
            actual_values = [actual["columns"][column][index] for index in row_indices]
            pd.testing.assert_series_equal(
                pd.Series(actual_values),
                pd.Series(expected_values),
                rtol=1e-7,
                atol=1e-9,
                obj=f"{title}: {column}",
            )


@pytest.mark.filterwarnings("error::bayes_models.DataWarning")
@pytest.mark.parametrize("name", FIXTURES)
def test_load_released_fit_gives_released_results(name):
    fit = bm.load(DIRECTORY / f"{name}.nc")
    assert_released_results(fit, name)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::bayes_models.DataWarning")
@pytest.mark.parametrize("name", GENERATOR["FITS"])
def test_save_released_fit_keeps_released_results(name, tmp_path):
    bm.load(DIRECTORY / f"{name}.nc").save(tmp_path / "fit.nc")
    assert_released_results(bm.load(tmp_path / "fit.nc"), name)


@pytest.mark.parametrize(
    "name", ["delta_rule", "mixture", "effects", pytest.param("joint", marks=pytest.mark.slow)]
)
def test_load_format_1_delta_rule_has_initial_value_0(name):
    fit = bm.load(DIRECTORY / f"{name}.nc")
    assert "DeltaRule(initial_value=0)" in repr(fit.model)
    assert "DeltaRule(initial_value=0)" in repr(fit.priors)


def test_predict_with_unconfirmed_sentinel_of_an_earlier_release_succeeds():
    data = simulate_measurements(np.arange(8) / 4, 5, age=[*range(20, 27), 999])
    data = bm.read(data.trials, data.task, confirm={"age": 999})
    fit = run_short_fit(Level(), data, effects="age")
    # Format 1 has no confirmations.
    parts = {
        label: replace(part, read_options={}) for label, part in fit.posterior.data.parts.items()
    }
    earlier_fit = bm.Fit(replace(fit.posterior, data=replace(fit.posterior.data, parts=parts)))
    assert earlier_fit.predict("level", "age").equals(fit.predict("level", "age"))
