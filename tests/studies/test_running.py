"""Resumption, validation of settings, worker failures and executors of studies."""

import os
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import pandas as pd
import pytest
from helpers import SHORT_STUDY, Level, Measurement, run_short_fit
from typer.testing import CliRunner

import bayes_models as bm
from bayes_models.cli.commands import app
from bayes_models.cli.parsing import parse_model
from bayes_models.cli.study_config import run_study_file
from bayes_models.studies.executor import LocalPool

POPULATION = {"level": (0.5, 1)}
# With LOG_PATH, each replicate in a worker logs its process ID, and the third kills its worker.
NOTEBOOK_CELL = """
import math, os, signal
import bayes_models as bm

class NoisyTask(bm.Task):
    ordered = False
    columns = (bm.Number("y", outcome=True), bm.Hidden("noise"))

    @bm.step
    def measure(task, expected):
        if task.simulating:
            task.write("y", expected + task.read("noise"))
        task.score(-0.5 * (task.read("y") - expected) ** 2)

    def environment(self, rows, generator):
        if LOG_PATH and os.getpid() != PARENT_PID:
            with open(LOG_PATH, "a") as log_file:
                print(os.getpid(), file=log_file)
            with open(LOG_PATH) as log_file:
                if log_file.read().split()[2:3] == [str(os.getpid())]:
                    os.kill(os.getpid(), signal.SIGKILL)
        return {"noise": generator.normal(size=len(rows))}

def scale_level(level):
    return FACTOR * level

class ScaledLevel(bm.Model):
    parameters = (bm.Parameter("level"),)

    def run(p, task):
        for _ in task:
            task.measure(scale_level(p.level))
"""


def run_notebook_study(output_directory, factor=2, log_path="", replicates=5, **options):
    """Run a recovery study of a model that, as in a notebook, no worker can import."""
    namespace = {
        "__name__": "__main__",
        "FACTOR": factor,
        "LOG_PATH": str(log_path),
        "PARENT_PID": os.getpid(),
    }
    exec(NOTEBOOK_CELL, namespace)
    design = bm.Design(namespace["NoisyTask"], 6, trials=5)
    options = SHORT_STUDY | {"replicates": replicates, "folder": output_directory} | options
    return bm.recover_parameters(namespace["ScaledLevel"](), design, POPULATION, **options)


@pytest.fixture(scope="module")
def thread_pool():
    with ThreadPoolExecutor(2) as executor:
        yield executor


@pytest.fixture(scope="module")
def expected(tmp_path_factory, thread_pool):
    return run_notebook_study(tmp_path_factory.mktemp("study"), executor=thread_pool)


def assert_same_estimates(actual, expected):
    pd.testing.assert_frame_equal(actual.estimates, expected.estimates, check_exact=True)


def test_study_with_partial_output_resumes(tmp_path, thread_pool, expected):
    run_notebook_study(tmp_path, replicates=3, executor=thread_pool)
    intact_path, truncated_path, deleted_path = sorted(tmp_path.glob("replicates/*"))
    expected_mtime = intact_path.stat().st_mtime_ns
    truncated_path.write_text(truncated_path.read_text()[:50])
    deleted_path.unlink()
    assert_same_estimates(run_notebook_study(tmp_path, executor=thread_pool), expected)
    assert intact_path.stat().st_mtime_ns == expected_mtime
    assert expected.estimates["estimate"].is_unique


@pytest.mark.parametrize(
    ("change", "name"), [({"seed": 1}, "seed"), ({"draws": 50}, "draws"), ({"factor": 3}, "code")]
)
def test_study_with_changed_settings_raises_and_keeps_files(expected, thread_pool, change, name):
    expected_files = {path: path.read_bytes() for path in expected.folder.rglob("*.json")}
    with pytest.raises(bm.DataError, match=f"other settings: .*{name}"):
        run_notebook_study(expected.folder, executor=thread_pool, **change)
    assert {path: path.read_bytes() for path in expected.folder.rglob("*.json")} == expected_files


def test_default_output_directory_depends_on_settings(tmp_path, thread_pool, monkeypatch):
    monkeypatch.chdir(tmp_path)
    design = bm.Design(Measurement, 4, trials=3)
    options = SHORT_STUDY | {"executor": thread_pool}
    directories = [
        bm.recover_parameters(Level(), design, {"level": level}, replicates=2, **options).folder
        for level in [(0, 1), (0, 2), (0, 1)]
    ]
    assert directories[0] == directories[2] != directories[1]
    with pytest.raises(bm.DataError, match="population"):
        bm.recover_parameters(Level(), design, {"level": (0, 2)}, folder=directories[0], **options)


def test_power_with_unknown_parameter_writes_no_output(tmp_path, thread_pool):
    design = bm.Design(Measurement, {"a": 3, "b": 3}, trials=3)
    options = {"folder": tmp_path, "executor": thread_pool}
    with pytest.raises(bm.ModelError, match="Did you mean 'level'"):
        bm.power(Level(), design, POPULATION, contrast="levl", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_study_with_killed_worker_repeats_only_running_replicates(tmp_path, expected):
    log_path = tmp_path / "process_ids.log"
    actual = run_notebook_study(tmp_path / "study", log_path=log_path, workers=2)
    assert_same_estimates(actual, expected)
    process_ids = log_path.read_text().split()
    # The killed replicate is repeated, as is the other worker's if it had started one.
    assert len(process_ids) in (5 + 1, 5 + 2)
    assert process_ids[2] not in process_ids[3:]


@pytest.mark.slow
def test_local_pool_with_always_crashing_job_fails_only_that_job():
    jobs = {"concurrent": partial(time.sleep, 2), "crashing": partial(os._exit, 1), "queued": int}
    with LocalPool(2) as pool:
        futures = dict(pool.iter_completed(jobs))
    assert isinstance(futures["crashing"].exception(), BrokenExecutor)
    assert futures["concurrent"].result() is None
    assert futures["queued"].result() == 0


@pytest.mark.slow
def test_study_with_broken_external_pool_keeps_completed_replicates(
    tmp_path, thread_pool, expected
):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.raises(BrokenExecutor):
        run_notebook_study(tmp_path, log_path=tmp_path / "process_ids.log", executor=pool)
    assert len(list(tmp_path.glob("replicates/*"))) == 2
    assert_same_estimates(run_notebook_study(tmp_path, executor=thread_pool), expected)


@pytest.mark.slow
def test_study_on_dask_cluster_gives_same_estimates(tmp_path, expected):
    from distributed import Client

    network_options = {"host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, **network_options) as client:
        assert_same_estimates(run_notebook_study(tmp_path, executor=client), expected)


def test_study_with_failed_replicate_reports_and_retries_it(tmp_path, thread_pool):
    class FailingTask(Measurement):
        def environment(self, rows, generator):
            if os.environ.get("INJECT_FAILURE"):
                raise ArithmeticError("injected failure")
            return super().environment(rows, generator)

    class SecondJobFailsExecutor(ThreadPoolExecutor):
        started_count = 0

        def submit(self, job):
            def run_job():
                self.started_count += 1
                with pytest.MonkeyPatch.context() as patch:
                    if self.started_count == 2:
                        patch.setenv("INJECT_FAILURE", "1")
                    return job()

            return super().submit(run_job)

    def run_recovery(executor):
        design = bm.Design(FailingTask, 4, trials=3)
        options = SHORT_STUDY | {"replicates": 3, "folder": tmp_path, "executor": executor}
        return bm.recover_parameters(Level(), design, POPULATION, **options)

    with SecondJobFailsExecutor(1) as executor:
        table = run_recovery(executor)
    assert list(table.replicates["status"]) == ["not converged", "failed", "not converged"]
    assert "1 of 3 replicates failed" in repr(table)
    assert "ArithmeticError: injected failure" in repr(table)
    assert "2 of 3 replicates did not converge" in repr(table)
    assert set(table.estimates["replicate"]) == {0, 2}
    assert set(run_recovery(thread_pool).estimates["replicate"]) == {0, 1, 2}


POWER_CONFIG = """
study = "power"
model = "Hyperbolic:beta=0.3"
contrast = "k"
people = [3, 4]
replicates = 2
draws = 30
tune = 30
chains = 1
target_accept = 0.8

[design]
task = "intertemporal"
people = "people.csv"
trials = 30
deadline = 6

[population]
k = {younger = [0.01, 0.5], older = [0.03, 0.5]}
"""


def test_study_command_with_config_writes_results_or_reports_errors(tmp_path):
    (tmp_path / "people.csv").write_text("Age Group;site\nyounger;=a\nolder;b\n")
    config_path = tmp_path / "study.toml"
    config_path.write_text(POWER_CONFIG)
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    command = ["study", str(config_path), "--out", str(output_directory)]
    results_path = output_directory / "results.csv"
    results_path.write_text("unrelated content")
    assert "is not a study's" in CliRunner().invoke(app, command).output
    results_path.unlink()
    result = CliRunner().invoke(app, [*command, "--workers", "1"])
    assert result.exit_code == 0, result.output
    table = pd.read_csv(results_path)
    assert list(table["people"]) == [6, 8, 6, 8]
    assert table["truth"].iloc[0] == pytest.approx(0.01 - 0.03)  # The contrast is younger - older.
    assert (output_directory / "results.png").stat().st_size > 10_000

    for valid_text, invalid_text, expected_message in [
        ("contrast", "contrst", "Did you mean 'contrast'"),
        ("draws = 30", "draws = 31", "other settings: draws"),
        ("replicates = 2", 'replicates = "2"', "an integer"),
        ("[design]", "[design", "line 12"),
    ]:
        config_path.write_text(POWER_CONFIG.replace(valid_text, invalid_text))
        result = CliRunner().invoke(app, command)
        assert result.exit_code == 1
        assert "study.toml" in result.output
        assert expected_message in result.output


@pytest.mark.slow
def test_study_config_with_saved_fit_or_several_models_runs(tmp_path, thread_pool):
    def run_config(study_name, study_config):
        path = tmp_path / f"{study_name}.toml"
        options = "replicates = 2\ndraws = 30\ntune = 30\nchains = 1\ntarget_accept = 0.8\n"
        path.write_text(f'study = "{study_name}"\n{options}{study_config}')
        return run_study_file(path, parse_model, folder=tmp_path / study_name, executor=thread_pool)

    data = bm.examples.simulated_intertemporal(4)
    run_short_fit(bm.models.Hyperbolic(fixed={"beta": 0.3}), data).save(tmp_path / "fit.nc")
    recovery = run_config("recovery", 'model = "fit.nc"')
    assert len(recovery.estimates.query("level == 'person'")) == 2 * 4

    design_config = '[design]\ntask = "intertemporal"\npeople = 4\n'
    models_config = "".join(
        f'[models.{name}]\nmodel = "Hyperbolic:beta={beta}"\npopulation = {{k = [0.02, 0.3]}}\n'
        for name, beta in [("deterministic", 3), ("noisy", 0.05)]
    )
    confusion_matrix = run_config("model-recovery", design_config + models_config)
    assert confusion_matrix.to_numpy().tolist() == [[1, 0], [0, 1]]
