"""An undefined result is NaN or raises an error, and is never reported as an estimate."""

import numpy as np
import pytest
from helpers import Level, run_short_fit, simulate_measurements
from synthetic import make_choice_rt_trials

import bayes_models as bm
from bayes_models.sampling.transition import Kernel


class PartiallyDefinedModel(Level):
    derived = (
        bm.Derived("root", lambda p: np.sqrt(p.level)),
        bm.Derived("floored", lambda p: np.maximum(p.level, 100)),
    )


@pytest.mark.filterwarnings("ignore:invalid value")
def test_summary_with_undefined_or_constant_derived_quantity_shows_nan():
    data = simulate_measurements(np.linspace(-1, 2, 8), 10, arm=list("ab") * 4)
    fit = run_short_fit(PartiallyDefinedModel(), data, "arm")
    summary = fit.summary()
    assert summary.loc["root", "median":"mean_upper"].isna().all(axis=None)
    assert fit.contrast("root")[["mean", "lower", "upper", "p_positive"]].isna().all(axis=None)
    assert list(summary.loc["floored", "median"]) == [100, 100]
    assert summary.loc["floored", "r_hat"].isna().all()


def test_fit_each_no_finite_start_raises_model_error():
    trials = make_choice_rt_trials(subject_count=2)
    trials.loc[70, "rt"] = 0.05
    data = bm.read(trials, "choice_rt")
    with pytest.raises(bm.ModelError, match="data of s02 no finite likelihood"):
        bm.fit_each(bm.models.DDM(contaminant=0), data, bounds={"t": (0.1, 0.3)})


def test_fit_with_error_during_sampling_raises_it(monkeypatch):
    def raise_error(*arguments):
        raise IndexError("index 9 is out of bounds")

    monkeypatch.setattr(Kernel, "move_jointly", raise_error)
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        run_short_fit(Level(), simulate_measurements([0, 1, 2], 3))
