"""Every entry of `population` and `params` is either used or rejected."""

import numpy as np
import pandas as pd
import pytest
from helpers import Level, Measurement, run_short_fit, simulate_measurements

import bayes_models as bm

DESIGN = bm.Design(Measurement, 2, trials=5)
DDM = {"v": 1, "a": 1.5, "z": 0.5, "t": 0.3, "contaminant": 0.02}
BANDIT = bm.Design(bm.tasks.Bandit(payoffs=[[0, 0, 1], [0, 1, 1]]), 4, trials=40)


@pytest.mark.parametrize(
    "entry",
    [(1, 0.5, 2), (), (np.nan, 1), (1, np.nan), (1, np.inf), (1, -1), None, "1", [(1, 0.5)]],
)
def test_simulate_malformed_entry_raises(entry):
    with pytest.raises(bm.ModelError, match="level"):
        bm.simulate(Level(), DESIGN, {"level": entry})


@pytest.mark.parametrize(
    ("model", "extra"),
    [
        (bm.models.DDM(), {"sv": (1.5, 0.2)}),
        (bm.models.DDM(), {"sv": (0, 0.2)}),
        (bm.models.DDM(), {"st": 0.1}),
        (bm.models.DDM(fixed={"z": 0.5}), {"z": 0.6}),
        (bm.models.DDM(fixed={"z": 0.5}), {"z": (0.5, 1)}),
        (bm.models.DDM(), {"z": (1, 0.5)}),
        (bm.models.DDM(), {"strategy": [1, 0]}),
        (bm.models.DDM(fixed={"sz": 0.1}), {"sz_width": 0.3}),
    ],
)
def test_simulate_and_studies_ignored_entry_raises(model, extra):
    for function in (bm.simulate, bm.recover_parameters):
        with pytest.raises(bm.ModelError, match=next(iter(extra))):
            function(model, bm.Design("choice_rt", 2), DDM | extra)


@pytest.mark.parametrize("extra", [{"levle": 1}, {"size": 5}, {"strategy": "WSLS"}])
def test_table_ignored_column_raises(extra):
    data = bm.simulate(Level(), DESIGN, {"level": (1, 0.1)}, seed=1)
    for function in (bm.simulate, bm.log_likelihood):
        with pytest.raises(bm.ModelError, match=next(iter(extra))):
            function(Level(), data, data.truth.assign(**extra))


@pytest.mark.parametrize("params", [{"level": 1, "lapse": 0.1}, {"level": (1, 0.5)}, [1, 2]])
def test_log_likelihood_ignored_entry_raises(params):
    with pytest.raises(bm.ModelError, match="params"):
        bm.log_likelihood(Level(), simulate_measurements([0, 1], 5), params)


def test_log_likelihood_constant_must_equal_model():
    params = {"alpha": 0.3, "beta": 3, "stickiness": 0, "initial_value": 0}
    model = bm.models.DeltaRule(initial_value=0, fixed={"stickiness": 0})
    data = bm.simulate(model, BANDIT, params, seed=1)
    expected = bm.log_likelihood(model, data, data.truth)
    np.testing.assert_allclose(bm.log_likelihood(model, data, params), expected)
    with pytest.raises(bm.ModelError, match="initial_value"):
        bm.log_likelihood(model, data, params | {"initial_value": 0.5})


def test_log_likelihood_result_tables_are_accepted():
    data = simulate_measurements([0, 1, 2], 5, age=[20, 30, 40])
    for table in (run_short_fit(Level(), data).subjects(), bm.fit_each(Level(), data)):
        expected = bm.log_likelihood(Level(), data, table[["level"]])
        plain = pd.DataFrame(table).join(data.subjects)
        assert bm.log_likelihood(Level(), data, plain).equals(expected)


def test_log_likelihood_unused_strategy_may_be_empty():
    model = bm.models.Mixture([bm.models.WSLS(), bm.models.DeltaRule()])
    table = pd.DataFrame(
        {"p_stay_win": 0.9, "p_shift_loss": 0.6, "alpha": 0.3, "beta": 3, "stickiness": 0},
        BANDIT.subjects().index,
    ).assign(strategy=["WSLS", "DeltaRule"] * 2)
    data = bm.simulate(model, BANDIT, table, seed=1)
    sparse = table.assign(alpha=table["alpha"].mask(table["strategy"] == "WSLS"))
    assert bm.log_likelihood(model, data, sparse).equals(bm.log_likelihood(model, data, data.truth))
    with pytest.raises(bm.ModelError, match="alpha"):
        bm.log_likelihood(model, data, table.assign(alpha=np.nan))
