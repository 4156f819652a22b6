"""Tests that the fit command resumes, and survives Ctrl-C, a full disk and a closed pipe."""

import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayes_models as bm
from bayes_models.cli import commands, fit_command, parsing
from bayes_models.sampling.driver import Sampler

SAMPLER_FLAGS = ["--draws", "30", "--tune", "20", "--chains", "1", "--target-accept", "0.8"]
MODEL_FLAGS = ["--task", "bandit", "--model", "WSLS", "--no-robustness"]


def write_trials(path):
    rng = np.random.default_rng(0)
    subject_indices = np.repeat(range(4), 20)
    trials = pd.DataFrame(
        {
            "subject": np.array(["Zoë", "李", "s3", "s4"])[subject_indices],
            "age": np.array([20, 25, 70, 75])[subject_indices],
            "site": np.array(["a", "b", "a", "b"])[subject_indices],
            "trial": np.tile(range(1, 21), 4),
            "choice": rng.integers(1, 3, 80),
            "reward": rng.integers(0, 2, 80),
        }
    )
    trials.to_csv(path, index=False)
    return trials


def build_arguments(directory, *flags):
    paths = [directory / "trials.csv", "--out", directory / "out"]
    return ["fit", *map(str, paths), *MODEL_FLAGS, *SAMPLER_FLAGS, *flags]


def invoke_fit(directory, *flags):
    return CliRunner().invoke(commands.app, build_arguments(directory, *flags))


def read_outputs(directory):
    return {path.name: path.read_bytes() for path in (directory / "out").iterdir()}


@pytest.fixture(autouse=True)
def report_stub(monkeypatch):
    """Replace the report by a stub, because it dominates the run time. test_cli.py covers it."""
    monkeypatch.setattr(
        fit_command, "report", lambda fits, path, **options: path.write_text(", ".join(fits))
    )


@pytest.fixture(scope="module")
def finished_fit_content(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    write_trials(directory / "trials.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit_command, "report", lambda fits, path, **options: path)
        result = invoke_fit(directory, "--seed", "1")
    assert result.exit_code == 0, result.output
    return read_outputs(directory)["WSLS.nc"]


@pytest.fixture
def directory(finished_fit_content, tmp_path):
    """Return a directory with the trials and the outputs of a finished run with seed 1."""
    write_trials(tmp_path / "trials.csv")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "WSLS.nc").write_bytes(finished_fit_content)
    (tmp_path / "out" / "report.html").write_text("WSLS")
    return tmp_path


@pytest.mark.parametrize("flags", [[], ["--seed", "1", "--cores", "1"]])
def test_fit_same_settings_skips_model(directory, flags):
    expected_outputs = read_outputs(directory)
    result = invoke_fit(directory, *flags)
    assert result.exit_code == 0, result.output
    assert "Skipping WSLS" in result.output
    assert read_outputs(directory) == expected_outputs


@pytest.mark.parametrize(
    ("flags", "setting"),
    [
        (["--seed", "2"], "seed"),
        (["--draws", "21"], "draws"),
        (["--tune", "21"], "tune"),
        (["--chains", "2"], "chains"),
        (["--target-accept", "0.9"], "target_accept"),
        (["--group", "site"], "group"),
        (["--prior", "p_stay_win:sd=0.5"], "priors"),
        (["--effect", "p_stay_win=age"], "effects"),
        (["--correlated"], "correlated"),
        (["--where", "site=a"], "data"),
    ],
)
def test_fit_other_settings_fails_and_names_them(directory, flags, setting):
    expected_outputs = read_outputs(directory)
    result = invoke_fit(directory, *flags)
    assert result.exit_code == 1
    assert f"other settings: {setting}. " in result.stderr
    assert read_outputs(directory) == expected_outputs


@pytest.mark.parametrize("column", ["reward", "age"])
def test_fit_edited_data_file_fails(directory, column):
    trials = write_trials(directory / "trials.csv")
    trials.loc[:19, column] = {"reward": 1 - trials["reward"], "age": 21}[column]
    trials.to_csv(directory / "trials.csv", index=False)
    assert "other settings: data" in invoke_fit(directory).stderr


def test_fit_damaged_or_unrelated_output_is_kept(directory):
    (directory / "out" / "WSLS.nc").write_text("other")
    assert "cannot be reused" in invoke_fit(directory).stderr
    (directory / "out" / "WSLS.nc").unlink()
    assert "report.html exists" in invoke_fit(directory).stderr
    assert read_outputs(directory) == {"report.html": b"WSLS"}


@pytest.mark.slow
def test_fit_added_model_fits_only_that_model(directory, finished_fit_content):
    result = invoke_fit(directory, "--model", "DeltaRule", "--effect", "alpha=age")
    assert result.exit_code == 0, result.output
    outputs = read_outputs(directory)
    assert outputs["WSLS.nc"] == finished_fit_content
    assert outputs["report.html"] == b"WSLS, DeltaRule"
    result = invoke_fit(directory, "--model", "DeltaRule", "--effect", "alpha=age")
    assert result.output.count("Skipping") == 2


def test_fit_interrupted_exits_130_and_keeps_finished_outputs(directory, monkeypatch):
    advance_run = Sampler.advance_run

    def interrupt_sampling(*arguments):
        advance_run(*arguments)
        raise KeyboardInterrupt

    expected_outputs = read_outputs(directory)
    with monkeypatch.context() as patch:
        patch.setattr(Sampler, "advance_run", interrupt_sampling)
        assert invoke_fit(directory, "--overwrite", "--seed", "2").exit_code == 130
    assert read_outputs(directory).items() > expected_outputs.items()
    partial_path = directory / "out" / "WSLS.partial.nc"
    assert bm.load(partial_path).posterior.sampling.is_interrupted

    partial_path.replace(directory / "out" / "WSLS.nc")
    result = invoke_fit(directory, "--seed", "2")
    assert result.exit_code == 0
    assert "Resuming from" in result.output
    assert not (directory / "out" / "WSLS.checkpoint.nc").exists()
    assert not bm.load(directory / "out" / "WSLS.nc").posterior.sampling.is_interrupted


@pytest.mark.parametrize("has_temporary_space", [True, False])
def test_fit_full_disk_saves_copy_or_prints_summary(directory, monkeypatch, has_temporary_space):
    write_bytes = Path.write_bytes

    def write_to_full_disk(path, content):
        if path.parent.name == "out" or not has_temporary_space:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    expected_outputs = read_outputs(directory)
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    result = invoke_fit(directory, "--overwrite", "--seed", "2")
    assert result.exit_code == 1
    assert "No space left" in result.stderr
    assert read_outputs(directory) == expected_outputs
    if has_temporary_space:
        (fallback_path,) = directory.glob("bayes-models-*/WSLS.nc")
        assert str(fallback_path) in result.stderr
        assert bm.load(fallback_path).posterior.sampling.seed == 2
    else:
        assert "p_stay_win" in result.stdout
        assert "--seed 2" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [["demo"], ["study", "absent.toml"], ["fit", "absent.csv", "--task=bandit", "--model=WSLS"]],
)
@pytest.mark.parametrize("output_name", ["file", "file/results"])
def test_command_unusable_output_directory_fails_before_reading(tmp_path, arguments, output_name):
    (tmp_path / "file").write_text("text")
    result = CliRunner().invoke(commands.app, [*arguments, "--out", str(tmp_path / output_name)])
    assert result.exit_code == 1
    assert "Cannot write to the output directory" in result.stderr


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_inspect_narrow_encoding_escapes_characters(tmp_path, encoding):
    write_trials(tmp_path / "trials.csv")
    result = CliRunner(charset=encoding).invoke(
        commands.app, ["inspect", str(tmp_path / "trials.csv")]
    )
    assert result.exit_code == 0, result.output
    assert "\\u674e" in result.stdout


@pytest.mark.slow
def test_fit_closed_pipe_still_writes_outputs(tmp_path):
    write_trials(tmp_path / "trials.csv")
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-m", "bayes_models", *build_arguments(tmp_path)]
    result = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE, text=True)
    os.close(write_descriptor)
    assert result.returncode == 0, result.stderr
    assert "Broken" not in result.stderr
    assert read_outputs(tmp_path).keys() == {"WSLS.nc", "report.html"}


def test_parse_confirmations_columns_and_values_returns_both():
    confirmations = parsing.parse_confirmations(["age=99", "score", "age=999"])
    assert confirmations == {"age": ["99", "999"], "score": True}


@pytest.mark.parametrize("confirmation", ["reward=-999", "reward"])
def test_inspect_confirm_accepts_suspicious_value(tmp_path, confirmation):
    trials = write_trials(tmp_path / "trials.csv")
    trials.loc[3, "reward"] = -999
    trials.to_csv(tmp_path / "trials.csv", index=False)
    arguments = ["inspect", str(tmp_path / "trials.csv")]
    assert "-999" in CliRunner().invoke(commands.app, arguments).stderr
    assert CliRunner().invoke(commands.app, [*arguments, "--confirm", confirmation]).exit_code == 0
