"""Tests that the notebooks store the outputs of a complete run, and execute with short chains."""

import re
from pathlib import Path

import nbformat
import pytest
from helpers import SHORT_SAMPLING, SHORT_STUDY
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
parametrize_notebooks = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
SHORT_SAMPLING_CELL = f"""
import functools, warnings
import bayes_models as bm
from bayes_models.sampling import driver
vars(driver).update({SHORT_SAMPLING}, DRAW_STAGES=(32,))  # A Bayes factor needs 32 draws.
bm.fit, bm.fit_joint = (functools.partial(fit, chains=1) for fit in (bm.fit, bm.fit_joint))
warnings.simplefilter("ignore", bm.ConvergenceWarning)
"""


def get_code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def assert_clean_outputs(notebook):
    """Assert that no cell wrote to stderr or raised, and that each plot call shows one figure."""
    for cell in get_code_cells(notebook):
        assert not [
            output for output in cell.outputs if output.get("name") == "stderr" or "ename" in output
        ]
        figure_count = sum("image/png" in output.get("data", {}) for output in cell.outputs)
        assert figure_count == len(re.findall(r"\.plot(?:_\w+)?\(", cell.source))


@parametrize_notebooks
def test_notebook_stored_outputs_come_from_one_complete_run(path):
    notebook = nbformat.read(path, as_version=4)
    execution_counts = [cell.execution_count for cell in get_code_cells(notebook)]
    assert execution_counts == list(range(1, len(execution_counts) + 1))
    assert_clean_outputs(notebook)
    assert "NOT CONVERGED" not in path.read_text("utf-8")


@pytest.mark.slow
@parametrize_notebooks
def test_notebook_in_new_kernel_runs_cleanly(path, request, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    directory = tmp_path / "clone" / "notebooks"
    directory.mkdir(parents=True)
    (directory.parent / "data").symlink_to(ROOT / "data")
    if "shared/data" in path.read_text("utf-8"):
        (tmp_path / "shared").symlink_to(request.getfixturevalue("shared").parent)
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", []):
            cell.source = f"replicates, sampler = 2, {SHORT_STUDY}"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SHORT_SAMPLING_CELL))
    html_outputs = []

    class RecordingClient(NotebookClient):
        def process_message(self, message, cell, index):
            html_outputs.append(message["content"].get("data", {}).get("text/html", ""))
            return super().process_message(message, cell, index)

    RecordingClient(notebook, timeout=900, resources={"metadata": {"path": directory}}).execute()
    assert any("<progress value" in html for html in html_outputs)
    assert_clean_outputs(notebook)
