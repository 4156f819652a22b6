"""Seeds, the stopping rule, interrupts and the reporting of convergence."""

import _thread
import math
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import Level, Measurement, run_short_fit, simulate_measurements

import bayes_models as bm
from bayes_models.sampling import driver
from bayes_models.utils.progress import Progress


@pytest.fixture(scope="module")
def data():
    return simulate_measurements(np.linspace(-1, 1, 8), 5, site=list("aabbaabb"))


def get_subject_draws(fit):
    return fit.idata["posterior"]["person"].to_numpy()


def test_fit_draws_depend_on_seed_and_not_on_core_count(data):
    first = run_short_fit(Level(), data, seed=7, chains=3)
    np.testing.assert_array_equal(
        get_subject_draws(run_short_fit(Level(), data, seed=7, chains=3, cores=1)),
        get_subject_draws(first),
    )
    assert not np.allclose(
        get_subject_draws(run_short_fit(Level(), data, seed=8, chains=3)), get_subject_draws(first)
    )
    assert not np.allclose(get_subject_draws(first)[0], get_subject_draws(first)[1])


def test_fit_cached_and_fresh_code_give_equal_draws():
    data_expression = "simulate_measurements([0, 1, 2] * 20, 3)"
    expression = f"run_short_fit(Level(), {data_expression}).draws('level').sum().item()"
    script = f"from helpers import *; print({expression})"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1])
    assert float(output) == eval(expression)


def test_fit_stops_at_first_check_that_passes(data, monkeypatch):
    monkeypatch.setattr(driver, "DRAW_STAGES", (20, 40, 700, 3000))
    fit = bm.fit(Level(), data, seed=1)
    assert fit.converged
    assert get_subject_draws(fit).shape[1] == 700
    assert "set by checks of convergence" in fit.methods()


@pytest.mark.parametrize(
    ("draws", "remedy"), [(None, "Longer chains have been tried"), (20, "Without draws=")]
)
def test_failure_message_names_parameter_and_untried_remedy(data, monkeypatch, draws, remedy):
    monkeypatch.setattr(driver, "DRAW_STAGES", (20,))
    with pytest.warns(bm.ConvergenceWarning, match=f"have not mixed for level. {remedy}"):
        bm.fit(Level(), data, draws=draws, tune=20, seed=1)


def test_fit_with_discontinuous_likelihood_reports_divergences(data):
    class Truncated(bm.Model):
        tasks = (Measurement,)
        parameters = Level.parameters

        def run(p, task):
            for _ in task:
                task.measure(p.level)
            task.score(-math.inf if p.level > 0.8 else 0.0)

    with pytest.warns(bm.ConvergenceWarning, match="divergent.*likelihood is finite"):
        fit = bm.fit(Truncated(), data, draws=100, tune=50, seed=1)
    assert get_subject_draws(fit).shape[1] == 100
    assert get_subject_draws(fit).max() <= 0.8


def test_results_of_unconverged_fit_include_warning(model_free, hybrid, tmp_path):
    assert not model_free.converged
    results = [model_free.summary(), model_free.contrast("beta1"), model_free.check(draws=5)]
    for result in results:
        assert "NOT CONVERGED" in result.plot().get_suptitle()
    results += [model_free, model_free.subjects(), model_free.latents(draws=2), model_free.loo()]
    results += [
        model_free.summary().loc["alpha"],
        bm.compare({"a": hybrid, "b": model_free}, criterion="waic"),
    ]
    for result in results:
        assert "NOT CONVERGED" in repr(result)
        assert "too few effective draws" in result._repr_html_()
    assert "NOT CONVERGED" in model_free.report(tmp_path / "report.html").read_text(
        encoding="utf-8"
    )


class Needles(bm.Model):
    """A measurement over 50 has a likelihood with narrow modes at every 0.21."""

    tasks = (Measurement,)
    parameters = (bm.Parameter("level", prior=bm.Prior(0, 0.1, 1)),)

    def run(p, task):
        if task.read("y") > 50:
            task.score(-3000 * (1 + math.cos(30 * p.level)))
        else:
            task.measure(p.level)


@pytest.fixture(scope="module")
def needle_data():
    return simulate_measurements([-2, 2, -1, 1, 0, 100], 1)


def test_subjects_with_high_r_hat_are_reported(needle_data):
    fit = run_short_fit(Needles(), needle_data, draws=30, tune=10, chains=6)
    assert fit.subjects().loc["5", "chains_disagree"]
    assert any("disagree on" in note and "5 (R-hat" in note for note in fit.summary().notes)


@pytest.fixture
def interrupt_handler():
    """Restore the SIGINT handler, which a background process does not have."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("interrupt_handler")
@pytest.mark.parametrize("cores", [1, None])
def test_fit_keyboard_interrupt_keeps_completed_draws(study, monkeypatch, cores):
    interrupts = []

    def send_interrupt(self, stage, fraction=None):
        if fraction and fraction > 0.06 and not interrupts:
            interrupts.append(True)
            _thread.interrupt_main()

    monkeypatch.setattr(Progress, "show_stage", send_interrupt)
    fit = run_short_fit(
        bm.models.TwoStepHybrid(), study, draws=2000, tune=50, chains=4, cores=cores
    )
    assert get_subject_draws(fit).shape[0] == 4
    assert 50 < get_subject_draws(fit).shape[1] < 2000
    assert "interrupted" in repr(fit.summary())


@pytest.mark.parametrize(
    "settings", [{"draws": 0}, {"chains": 1.5}, {"target_accept": 80}, {"seed": -1}]
)
def test_fit_invalid_sampler_option_raises(data, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        bm.fit(Level(), data, **settings)
