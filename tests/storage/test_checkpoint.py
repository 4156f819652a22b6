"""A fit that is stopped at any moment resumes to the same draws, and no other fit is replaced."""

import numpy as np
import pytest
from helpers import Level, Magnitude, Measurement, run_short_fit, simulate_measurements

import bayes_models as bm
from bayes_models.sampling import driver
from bayes_models.storage import checkpoint


class Crash(Exception):
    pass


@pytest.fixture(scope="module")
def data():
    return simulate_measurements(np.linspace(0, 3, 8), 5, site=list("aabbaabb"))


@pytest.fixture
def crash_fit(monkeypatch, tmp_path):
    """Return a function that leaves the checkpoint of a fit which crashed at `iteration`."""
    finish_segment = driver.Sampler.finish_segment

    def run_until_crash(iteration, *arguments, **options):
        def crash_sampler(sampler, run):
            if run.trace.length > iteration:
                raise Crash
            return finish_segment(sampler, run)

        with monkeypatch.context() as patch:
            patch.setattr(driver, "SEGMENT_SECONDS", 0.01)
            patch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 0)
            patch.setattr(checkpoint, "MAX_WRITING_SHARE", np.inf)
            patch.setattr(driver.Sampler, "finish_segment", crash_sampler)
            with pytest.raises(Crash):
                run_short_fit(*arguments, checkpoint=tmp_path / "fit.nc", **options)
        return tmp_path / "fit.nc"

    return run_until_crash


@pytest.mark.parametrize(
    ("model", "iteration"),
    [(Level(), 4), (Level(), 45), (bm.models.Mixture([Level(), Magnitude()]), 20)],
    ids=["warm-up", "draws", "mixture"],
)
def test_resumed_fit_equals_uninterrupted_fit(data, crash_fit, monkeypatch, model, iteration):
    expected = run_short_fit(model, data, "site", seed=5)
    path = crash_fit(iteration, model, data, "site", seed=5)
    with pytest.raises(bm.DataError, match="checkpoint of an unfinished fit"):
        bm.load(path)
    monkeypatch.delattr(driver.Sampler, "start_run")
    # The seed comes from the file.
    resumed = run_short_fit(model, data, "site", seed=None, cores=1, checkpoint=path)
    assert resumed.idata["posterior"].identical(expected.idata["posterior"])
    assert resumed.idata["sample_stats"].identical(expected.idata["sample_stats"])

    monkeypatch.delattr(driver.Sampler, "complete_run")
    finished = run_short_fit(model, data, "site", seed=5, checkpoint=path)
    assert finished.idata["posterior"].equals(expected.idata["posterior"])
    assert bm.load(path).idata["posterior"].equals(expected.idata["posterior"])


@pytest.mark.parametrize("is_finished", [False, True])
def test_checkpoint_of_other_fit_is_refused_and_kept(data, crash_fit, is_finished):
    path = crash_fit(5, Level(), data)
    if is_finished:
        run_short_fit(Level(), data, checkpoint=path)
    content = path.read_bytes()

    def run_edited(p, task):
        for _ in task:
            task.measure(2 * p.level)

    edited = type("Level", (Level,), {"run": run_edited, "tasks": (Measurement,)})()
    requests = {
        "model": (edited, data, {}),
        "data": (Level(), data.without(["1"]), {}),
        "group": (Level(), data, {"group": "site"}),
        "priors": (Level(), data, {"priors": {"level": {"sd": 1}}}),
        "draws, seed": (Level(), data, {"draws": 40, "seed": 2}),
    }
    for expected, (model, other_data, options) in requests.items():
        with pytest.raises(bm.DataError, match=f"other settings: {expected}\\."):
            run_short_fit(model, other_data, checkpoint=path, **options)
    assert path.read_bytes() == content


def test_checkpoint_path_with_other_content_is_refused_and_kept(data, tmp_path):
    path = tmp_path / "trials.csv"
    path.write_text("subject,y\n")
    with pytest.raises(bm.DataError, match="not a saved fit"):
        run_short_fit(Level(), data, checkpoint=path)
    assert path.read_text() == "subject,y\n"
