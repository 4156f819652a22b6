"""Test that the manual's code runs, that its links resolve, and that it matches the package."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import dask
import matplotlib.pyplot as plt
import pytest
from helpers import SHORT_SAMPLING, SHORT_STUDY
from markdown.extensions.toc import slugify
from typer.testing import CliRunner

import bayes_models as bm
from bayes_models.cli import app
from bayes_models.sampling import driver

ROOT = Path(__file__).parents[1]
PAGE_TEXTS = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
API_ENTRIES = re.findall(r"^::: bayes_models\.(\S+)", PAGE_TEXTS["docs/api.md"], re.MULTILINE)
PAPERS_PAGE = "docs/papers.md"
LOCAL_SCHEDULER_OPTIONS = {"host": "127.0.0.1", "dashboard_address": None}
# The `sbatch` mock runs the job script locally and prints a job ID in SLURM's format.
SLURM_MOCK_SCRIPTS = {
    "sbatch": '#!/bin/sh\nbash -c "$(cat "$1")" >/dev/null 2>&1 &\necho "Submitted batch job $!"\n',
    "scancel": "#!/bin/sh\nexit 0\n",
}


def find_code_blocks(language):
    """Return the fenced code blocks in `language`, by the path of each page that has any."""
    pattern = re.compile(rf"^```{language}\n(.*?)^```$", re.DOTALL | re.MULTILINE)
    return {page: blocks for page, text in PAGE_TEXTS.items() if (blocks := pattern.findall(text))}


def find_paper_calls():
    """Return (item, calls) for each row of the tables in `PAPERS_PAGE`."""
    rows = re.findall(
        r"^\| (?!in the paper )(.+?) \|(.*?)\|", PAGE_TEXTS[PAPERS_PAGE], re.MULTILINE
    )
    return [(item, re.findall(r"`(.+?)`", cell)) for item, cell in rows]


def remove_code_blocks(text):
    return re.sub(r"^```.*?^```$", "", text, flags=re.DOTALL | re.MULTILINE)


def list_anchors(path):
    """Return the anchors that the site generates for the headings of the page at `path`."""
    prose = remove_code_blocks(path.read_text("utf-8"))
    return [slugify(heading, "-") for heading in re.findall(r"^#+ (.+)", prose, re.MULTILINE)]


@pytest.fixture
def working_directory(monkeypatch, tmp_path):
    """Change to a temporary directory that has `data/`, and shorten the default sampling."""
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    for name, value in SHORT_SAMPLING.items():
        monkeypatch.setattr(driver, name, value)
    return tmp_path


@pytest.fixture
def slurm_mock(monkeypatch, tmp_path):
    # Importing dask_jobqueue registers its configuration, and replaces the SIGINT handler.
    sigint_handler = signal.getsignal(signal.SIGINT)
    import_module("dask_jobqueue")
    signal.signal(signal.SIGINT, sigint_handler)
    for name, script in SLURM_MOCK_SCRIPTS.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with dask.config.set({"jobqueue.slurm.scheduler-options": LOCAL_SCHEDULER_OPTIONS}):
        yield


def test_code_blocks_use_only_tested_languages():
    languages = {
        language
        for text in PAGE_TEXTS.values()
        for language in re.findall(r"^```(.*)", text, re.MULTILINE)[::2]
    }
    assert languages == {"python", "sh", "toml", "text"}
    # Blocks of type `text` are not executed, so they are reserved for the models' equations.
    assert all(page.startswith("docs/models/") for page in find_code_blocks("text"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_models.errors.ConvergenceWarning")
@pytest.mark.usefixtures("working_directory", "slurm_mock")
@pytest.mark.parametrize("page", sorted(find_code_blocks("python").keys() - {PAPERS_PAGE}))
def test_python_blocks_with_short_sampling_run_and_print(page, capsys):
    code = "\n".join(find_code_blocks("python")[page])
    study_arguments = ", ".join(f"{name}={value}" for name, value in SHORT_STUDY.items())
    code = re.sub(r"replicates=\d+|(?=executor=)", f"replicates=2, {study_arguments}, ", code)
    code = re.sub(r"pm\.sample\(\d+, chains=\d+", "pm.sample(25, tune=25, chains=1", code)
    code = re.sub(r"(cores|processes|jobs)=\d+", r"\1=1", code)
    exec(code, {"__name__": "__main__"})
    assert "simulated" in capsys.readouterr().out


def test_papers_page_has_a_call_in_every_row_except_screenshots():
    rows = find_paper_calls()
    assert len(rows) > 40
    assert [item for item, calls in rows if not calls and "screenshot" not in item.lower()] == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_models.errors.ConvergenceWarning")
def test_papers_page_calls_run_with_short_sampling(working_directory, monkeypatch):
    for name in ("fit", "fit_joint"):
        monkeypatch.setattr(bm, name, partial(getattr(bm, name), chains=1))
    # A smaller study replaces the shipped one.
    (working_directory / "data").unlink()
    (working_directory / "data").mkdir()
    study = bm.examples.simulated_dynamic(people=24, trials=100)
    trials = study.trials.drop(columns=study.subjects.columns, errors="ignore")
    trials.to_csv("data/simulated_dynamic.csv", index=False)
    study.subjects.to_csv("data/simulated_dynamic_subjects.csv")
    namespace = {}
    exec("\n".join(find_code_blocks("python")[PAPERS_PAGE]), namespace)
    for item, calls in find_paper_calls():
        for call in calls:
            assert eval(call, namespace) is not None, item
        plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("page", find_code_blocks("sh"))
def test_shell_commands_succeed_or_are_run_by_ci(page, working_directory):
    ci_commands = (ROOT / ".ci/run").read_text().splitlines()
    for line in "".join(find_code_blocks("sh")[page]).replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line.removeprefix("python3 dev.py "), comments=True)
        if program == "bayes-models":
            result = CliRunner().invoke(app, arguments)
            assert result.exit_code == 0, result.output
            assert list(working_directory.glob("*/report.html"))
        else:
            assert line.partition("#")[0].strip() in ci_commands


@pytest.mark.slow
def test_study_settings_on_dask_scheduler_write_all_replicates(working_directory):
    from distributed import LocalCluster

    ((settings,),) = find_code_blocks("toml").values()
    study_settings = "".join(f"{name} = {value}\n" for name, value in SHORT_STUDY.items())
    (working_directory / "settings.toml").write_text(f"replicates = 2\n{study_settings}{settings}")
    with LocalCluster(n_workers=1, threads_per_worker=1, **LOCAL_SCHEDULER_OPTIONS) as cluster:
        flags = ["--out", "out", "--scheduler", cluster.scheduler_address]
        result = CliRunner().invoke(app, ["study", "settings.toml", *flags])
    assert result.exit_code == 0, result.output
    # The file has a header, and 2 replicates for each of 3 sample sizes.
    lines = (working_directory / "out" / "replicates.csv").read_text().splitlines()
    assert len(lines) == 1 + 3 * 2


@pytest.mark.parametrize("page", PAGE_TEXTS)
def test_relative_links_resolve_to_files_and_anchors(page):
    prose = remove_code_blocks(PAGE_TEXTS[page])
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        relative_path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / relative_path if relative_path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


def test_site_navigation_lists_every_page():
    configuration = (ROOT / "mkdocs.yml").read_text()
    for path in (ROOT / "docs").rglob("*.md"):
        assert f"- {path.relative_to(ROOT / 'docs').as_posix()}\n" in configuration


@pytest.mark.parametrize("name", bm.models.__all__)
def test_model_page_lists_default_links_and_priors(name):
    (page_text,) = (text for text in PAGE_TEXTS.values() if text.startswith(f"# {name}\n"))
    model = getattr(bm.models, name)()
    # A mixture's priors are listed on the pages of its components.
    parameters = () if isinstance(model, bm.models.Mixture) else model.parameters
    for parameter in parameters:
        prefix = f"| `{parameter.name}` |"
        (row,) = (line for line in page_text.splitlines() if line.startswith(prefix))
        mean_prior, spread_prior = model.priors.loc[parameter.name].iloc[2:]
        assert row.endswith(f"| {parameter.link} | {mean_prior} | {spread_prior} |")
        assert (f"`{parameter.name}` × R" in page_text) == bool(parameter.per)


def test_api_reference_lists_every_public_name():
    expected = set(bm.__all__) - {"models", "tasks"}
    expected |= {f"models.{name}" for name in bm.models.__all__}
    expected |= {f"tasks.{name}" for name in bm.tasks.__all__ if name not in bm.__all__}
    assert expected <= set(API_ENTRIES)


@pytest.mark.slow
def test_site_build_renders_api_reference_without_warnings(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "warning" not in (result.stdout + result.stderr).lower()

    html = (tmp_path / "site" / "api.html").read_text("utf-8")
    assert "Ctrl-C" in html  # This text comes from the docstring of `bm.fit`.
    for member in dir(bm.Fit):
        assert member.startswith("_") or f'id="bayes_models.Fit.{member}"' in html
    # mkdocstrings silently omits a listed member that was renamed or has no docstring.
    pattern = r"^::: (\S+)\n +options: \{members: \[(.+)\]\}"
    for owner, members in re.findall(pattern, PAGE_TEXTS["docs/api.md"], re.MULTILINE):
        for member in members.split(", "):
            assert f'id="{owner}.{member}"' in html
