"""Every documented formula function gives the design that its definition gives."""

import numpy as np
import pandas as pd
import pytest
from helpers import Level, Measurement, run_short_fit, simulate_measurements
from scipy.interpolate import BSpline, CubicSpline

import bayes_models as bm
from bayes_models.data.groups import find_groups
from bayes_models.data.joint import JointData
from bayes_models.hierarchy.design.effects import expand_formula
from bayes_models.hierarchy.design.formula import FUNCTIONS


def compute_b_spline(x):
    knots = [*[x.min()] * 4, np.median(x), *[x.max()] * 4]
    return BSpline.design_matrix(x, knots, 3).toarray()[:, 1:]


def compute_natural_spline(x):
    knots = np.quantile(np.unique(x), np.linspace(0, 1, 4))
    return CubicSpline(knots, np.eye(4), bc_type="natural")(x)[:, 1:]


REFERENCES = {
    "log({})": np.log,
    "sqrt({})": np.sqrt,
    "exp({})": np.exp,
    "exp(-{} / 2)": lambda x: np.exp(-x / 2),
    "log(sqrt({}) + 1)": lambda x: np.log(np.sqrt(x) + 1),
    "poly({}, 2)": lambda x: np.column_stack([x, x**2]),
    "poly(sqrt({}), degree=2)": lambda x: np.column_stack([np.sqrt(x), x]),
    "bs({}, df=4)": compute_b_spline,
    "cr({}, df=3)": compute_natural_spline,
    "C({})": lambda x: pd.get_dummies(x, drop_first=True).to_numpy(float),
}
VALUES = np.array([1, 2, 3, 5, 6, 8, 9])


def test_references_cover_every_function():
    assert {formula.partition("(")[0] for formula in REFERENCES} == {*FUNCTIONS, "C"}


@pytest.mark.parametrize("dtype", ["Int64", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize("column", ["score", "load"])
@pytest.mark.parametrize("formula", REFERENCES)
def test_expand_formula_function_spans_reference_design(formula, column, dtype):
    trials = pd.DataFrame({"subject": np.arange(98) // 7, "y": np.sin(range(98))})
    trials["score"] = pd.array(np.tile(VALUES, 2).repeat(7), dtype)
    trials["load"] = pd.array(np.tile(VALUES, 14), dtype)
    data = bm.read(trials, Measurement)
    all_data = JointData({data.task.name: data}, data.subjects)
    groups = find_groups(data.subjects, None)
    expanded = expand_formula(formula.format(column), "level", data, all_data, groups)
    if column == "score":
        actual = expanded.regressions[""].design.to_numpy()[:, 1:]
    else:
        actual = np.column_stack([column.values for column in expanded.slopes])
    x = np.resize(VALUES, len(actual)).astype(float)
    expected = np.column_stack([np.ones(len(x)), REFERENCES[formula](x)])
    actual = np.column_stack([np.ones(len(x)), actual])
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual @ np.linalg.lstsq(actual, expected)[0], expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("formula", [name for name in REFERENCES if not name.startswith("C")])
def test_predict_after_load_follows_function(formula, tmp_path):
    scores = np.tile(VALUES, 3).astype(float)
    basis = REFERENCES[formula](scores).reshape(len(scores), -1)
    expected = (basis[:, -1] - basis[:, -1].mean()) / basis[:, -1].std()
    data = simulate_measurements(expected, 200, score=scores)
    run_short_fit(Level(), data, effects=formula.format("score"), tune=100).save(
        tmp_path / "fit.nc"
    )
    actual = bm.load(tmp_path / "fit.nc", model=Level()).predict("level", "score", VALUES)
    np.testing.assert_allclose(actual["mean"], expected[: len(VALUES)], atol=0.15)


@pytest.mark.slow
def test_effects_standardised_function_equals_precomputed_column():
    scores = np.tile(VALUES, 2)
    data = simulate_measurements(
        np.log(scores), 20, score=scores, logged=np.log(scores), sex=list("fm") * 7
    )
    for term in ("{}", "{} * sex"):
        actual, expected = (
            run_short_fit(Level(), data, effects=term.format(predictor), draws=200, tune=100)
            for predictor in ("log(score)", "logged")
        )
        ratios = [
            (fit.effects(standardised=True)["mean"] / fit.effects()["mean"]).to_numpy()
            for fit in (actual, expected)
        ]
        np.testing.assert_allclose(ratios[0], ratios[1])
        assert ratios[0][1] == pytest.approx(np.log(scores).std(ddof=1))
