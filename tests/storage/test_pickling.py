"""Fits and their results survive `pickle` and `copy.deepcopy`."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import Level, run_short_fit, simulate_measurements

import bayes_models as bm

RELEASED_DIRECTORY = Path(__file__).with_name("released")
COPIERS = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
SCRIPT = """
import numpy as np
import bayes_models as bm

SCALE = 1.0

class Rating(bm.Task):
    ordered = False
    columns = (bm.Number("y", outcome=True),)

    @bm.step
    def draw_rating(task, expected):
        task.score(-0.5 * (task.read("y") - expected) ** 2)

class Scaled(bm.Model):
    tasks = (Rating,)
    parameters = (bm.Parameter("level"),)
    derived = (bm.Derived("size", lambda p: np.exp(p.level)),)

    def run(p, task):
        for _ in task:
            task.draw_rating(SCALE * p.level)
"""


@pytest.fixture(scope="module")
def fit():
    data = simulate_measurements(range(6), 4, group=list("aaabbb"), age=[20, 35, 50] * 2)
    return run_short_fit(Level(), data, "group", effects="group + age")


@pytest.mark.parametrize("copier", COPIERS)
def test_copy_fit_with_cached_results_gives_same_results(fit, copier):
    expected = [fit.summary(), fit.latents(), fit.loo().pointwise, fit.predict("size", "age")]
    assert fit.pymc_model.coords["group"] == tuple(fit.idata["posterior/group"].values)
    duplicate = copier(fit)
    actual = [
        duplicate.summary(),
        duplicate.latents(),
        duplicate.loo().pointwise,
        duplicate.predict("size", "age"),
    ]
    for actual_table, expected_table in zip(actual, expected, strict=True):
        pd.testing.assert_frame_equal(actual_table, expected_table)
    assert not np.shares_memory(duplicate.idata["posterior/person"], fit.idata["posterior/person"])


@pytest.mark.parametrize("name", ["mixture", "joint"])
@pytest.mark.slow
def test_pickle_of_composite_fit_gives_same_check(name):
    fit = bm.load(RELEASED_DIRECTORY / f"{name}.nc")
    expected = fit.check(draws=3)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).check(draws=3), expected)


@pytest.mark.parametrize("copier", COPIERS)
def test_copy_of_result_keeps_plot_notes_and_attributes(fit, copier):
    comparison = bm.compare({"first": fit, "second": fit}, "waic")
    for table in [fit.summary(), fit.contrast("size"), fit.predict("size", "age"), comparison]:
        duplicate = copier(table)
        assert repr(duplicate) == repr(table)
        assert duplicate.plot().get_supxlabel() == table.plot().get_supxlabel()
        plt.close("all")
    for duplicate in (copier(comparison), comparison.round(2)):
        pd.testing.assert_frame_equal(duplicate.by_person, comparison.by_person)
    assert isinstance(comparison.round(2).plot, pd.plotting.PlotAccessor)


def test_pickle_of_summary_holds_no_trials(fit):
    assert fit.data.trials["y"].to_numpy()[0].tobytes() not in pickle.dumps(fit.summary())


def test_unpickle_in_same_process_leaves_notebook_class_unchanged():
    notebook_globals = {"__name__": "__main__"}
    exec(SCRIPT, notebook_globals)
    run = notebook_globals["Scaled"].run
    fit = run_short_fit(Level(), simulate_measurements(range(4), 2))
    fit.attached_model = notebook_globals["Scaled"]()
    assert type(pickle.loads(pickle.dumps(fit)).attached_model) is notebook_globals["Scaled"]
    assert notebook_globals["Scaled"].run is run


@pytest.mark.slow
def test_unpickle_in_new_process_runs_model_from_main(tmp_path):
    writer_code = """
import pickle
import pandas as pd
data = bm.read(pd.DataFrame({"subject": np.arange(20) // 5, "y": np.sin(range(20))}), Rating)
fit = bm.fit(Scaled(), data, draws=30, tune=30, chains=2, cores=1, seed=1, progress=False)
fit.loo(), fit.data, fit.pymc_model
with open("fit.pickle", "wb") as file:
    pickle.dump((fit, fit.summary(), fit.latents()), file)
"""
    reader_code = """
import pickle
with open("fit.pickle", "rb") as file:
    fit, summary, latents = pickle.load(file)
assert fit.summary().equals(summary) and fit.latents().equals(latents)
assert len(summary.plot().axes) == 2
assert fit.forecast(3).elpd < 0
"""
    environment = os.environ | {"MPLBACKEND": "agg"}
    for code in (SCRIPT + writer_code, reader_code):
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
