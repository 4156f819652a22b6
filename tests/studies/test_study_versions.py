"""A study resumes after a patch release, and rejects replicates of another model or release."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import pytest
from helpers import SHORT_STUDY, Level, Measurement

import bayes_models as bm
from bayes_models.kernel import frozen_source
from bayes_models.studies import checkpoint

# This directory is the output of `run_study` under manifest format 1. It is never regenerated.
(RELEASED_STUDY,) = Path(__file__).with_name("released").iterdir()


def run_study(task=Measurement, **options):
    design = bm.Design(task, 4, trials=3)
    with ThreadPoolExecutor(1) as executor:
        options = SHORT_STUDY | {"replicates": 2, "executor": executor} | options
        return bm.recover_parameters(Level(), design, {"level": (0, 1)}, **options)


def read_files(directory):
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes()) for path in directory.rglob("*.json")
    }


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    working_directory = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(working_directory)
        return run_study().folder.resolve()


@pytest.mark.filterwarnings("error::bayes_models.DataWarning")
def test_study_after_patch_releases_reuses_replicates(finished_directory, monkeypatch):
    monkeypatch.chdir(finished_directory.parents[1])
    expected_files = read_files(finished_directory.parent)
    major, minor, *_ = version("bayes-models").split(".")
    monkeypatch.setattr(checkpoint, "version", lambda name: f"{major}.{minor}.99")
    monkeypatch.setattr(
        frozen_source, "describe_toolchain", lambda: ("other Python, Numba and NumPy",)
    )
    assert run_study().folder.resolve() == finished_directory
    assert read_files(finished_directory.parent) == expected_files


def test_study_after_minor_release_raises(finished_directory, monkeypatch):
    monkeypatch.setattr(checkpoint, "version", lambda name: "0.99.0")
    with pytest.raises(bm.DataError, match="2 replicates from another release"):
        run_study(folder=finished_directory)


def test_study_with_changed_likelihood_and_same_simulation_raises(finished_directory):
    class WiderMeasurement(Measurement):
        name = "Measurement"

        @bm.step
        def measure(task, expected):
            if task.simulating:
                task.write("y", expected + task.read("noise"))
            task.score(-0.499 * (task.read("y") - expected) ** 2 - 0.5 * math.log(2 * math.pi))

    with pytest.raises(bm.DataError, match=r"other settings: model code\."):
        run_study(WiderMeasurement, folder=finished_directory)


def test_study_with_format_1_directory_raises_or_warns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = shutil.copytree(RELEASED_STUDY, tmp_path / "studies" / RELEASED_STUDY.name)
    expected_files = read_files(directory)
    with pytest.raises(bm.DataError, match="2 replicates from another release"):
        run_study(folder=directory)
    with pytest.warns(bm.DataWarning, match=f"{directory.name} holds 2 replicates"):
        assert run_study().folder.resolve() != directory
    assert read_files(directory) == expected_files
