"""Tests of the commands' outputs and error messages."""

import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import bayes_models as bm
from bayes_models.cli.commands import app

SAMPLER_FLAGS = ["--draws", "20", "--tune", "30", "--chains", "2", "--seed", "1"]


def invoke_command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.fixture
def command(study, tmp_path):
    study.trials.rename(columns={"subject": "id"}).to_csv(tmp_path / "trials.csv", index=False)
    ages = study.subjects.assign(age=[25] * 12 + [70] * 12)[["age"]].rename_axis("id")
    ages.to_csv(tmp_path / "ages.csv")
    return [
        *["fit", tmp_path / "trials.csv", "--task", "two_step", "--out", tmp_path / "out"],
        *["--column", "subject=id", "--subjects", tmp_path / "ages.csv", "--missing", "choice1=0"],
        *["--age-group", "<script>$x^$=18", "--age-group", "older=60", *SAMPLER_FLAGS],
        *["--no-robustness", "--title", "Ageing & <planning>"],
    ]


def test_fit_two_models_writes_report_and_fits(command, tmp_path):
    models = ["--model", "TwoStepHybrid", "--model", "two_step_hybrid:omega=0"]
    result = invoke_command(*command, *models, "--prior", "omega:sd=0.5", "--target-accept", "0.8")
    assert result.exit_code == 0, result.output
    assert "NOT CONVERGED" in result.output
    fit = bm.load(tmp_path / "out" / "TwoStepHybrid.nc")
    assert fit.priors.loc["omega", "group mean"] == "Normal(0, 0.5)"
    assert bm.load(tmp_path / "out" / "two_step_hybrid_omega_0.nc").model.fixed == {"omega": 0}

    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "older - &lt;script&gt;$x^$" in page
    assert "<script" not in page
    assert "<h1>Ageing &amp; &lt;planning&gt;</h1>" in page
    assert "No contrast was checked against lapses" in page
    assert "simulated" in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"#][^"]*)"', page)} == {"data:"}

    assert "--overwrite" in invoke_command(*command, *models).output


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--model", "TwoStepHybird"], "Did you mean 'TwoStepHybrid'"),
        (["--model", "TwoStepHybrid", "--column", "state"], "NAME=VALUE"),
        (["--model", "TwoStepHybrid", "--group", "site"], "no group column 'site'"),
        (["--model", "TwoStepHybrid", "--prior", "gamma:sd=1"], "no free parameter 'gamma'"),
    ],
)
def test_fit_invalid_flag_prints_one_line_and_writes_nothing(
    command, tmp_path, flags, expected_message
):
    result = invoke_command(*command, *flags)
    assert result.exit_code == 1
    assert expected_message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_demo_short_chains_writes_report_and_fits(tmp_path):
    result = invoke_command("demo", "--out", tmp_path, *SAMPLER_FLAGS)
    assert result.exit_code == 0, result.output
    assert "older - younger" in result.output
    assert "Table of medians with lapses" in (tmp_path / "report.html").read_text("utf-8")
    assert {path.name for path in tmp_path.iterdir()} == {
        "report.html",
        "hybrid.nc",
        "model-free.nc",
    }


def test_help_flag_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "bayes_models", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "demo" in result.stdout
    assert not re.search(r"\b(pymc|nutpie|arviz|numba|pandas)\b", result.stderr)
