"""Editing a model or a helper invalidates the compilation cache."""

import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from helpers import Measurement, run_short_fit, simulate_measurements
from scipy import stats

import bayes_models as bm
from bayes_models.hierarchy.binding import bind_model
from bayes_models.hierarchy.builder import build_hierarchy
from bayes_models.kernel.snapshot import Snapshot
from bayes_models.sampling import compilation
from bayes_models.sampling.target import Target

CELL_SOURCE = """
SCALE = 2.0
OFFSETS = np.array([1.0, 2.0])

def add_shift(x, shift=0.5):
    return x + shift

def make_scaler(factor):
    return lambda x: factor * add_shift(x)

scale_shifted = make_scaler(3.0)

class UserModel(bm.Model):
    parameters = (bm.Parameter("level"),)

    def run(p, task):
        for _ in task:
            task.measure(SCALE * scale_shifted(p.level) + OFFSETS[1] + library.extra(0.25))
"""
EDITS = [
    ("SCALE = 2.0", "SCALE = 2.5"),
    ("[1.0, 2.0]", "[1.0, 4.0]"),
    ("x + shift", "x - shift"),
    ("shift=0.5", "shift=0.75"),
    ("make_scaler(3.0)", "make_scaler(1.0)"),
    ("0.25", "0.35"),
    ("OFFSETS[1]", "OFFSETS[0]"),
    ("SCALE = 2.0", "SCALE = 2.0\nlibrary.extra = lambda x: -x"),
]


def run_cell(cell_source):
    library = types.ModuleType("my_helpers")
    library.extra = lambda x: x
    scope = {"np": np, "bm": bm, "library": library, "__name__": "__main__"}
    exec(cell_source, scope)
    return scope


@pytest.fixture(scope="module")
def data():
    return simulate_measurements([0.0, 1.0, 2.0], 4)


def get_cache_key(scope, data):
    return bind_model(scope["UserModel"], Measurement(), data.rows).evaluator.source.key


def test_cache_key_with_each_edit_changes(data):
    keys = [
        get_cache_key(run_cell(CELL_SOURCE.replace(*edit)), data) for edit in [("", ""), *EDITS]
    ]
    assert len(set(keys)) == len(keys)
    assert get_cache_key(run_cell("# a comment\n" + CELL_SOURCE), data) == keys[0]


def test_snapshot_with_module_freezes_only_accessed_attributes(data):
    """`bm.read` is not frozen, although the function contains both `bm.` and `.read`."""
    scope = run_cell(
        CELL_SOURCE.replace("SCALE * scale_shifted(p.level)", "bm.logistic(0) * task.read('y')")
    )
    actual = bm.log_likelihood(scope["UserModel"](), data, {"level": 0}).sum()
    assert actual == pytest.approx(stats.norm.logpdf(data.trials["y"] / 2, 2.25).sum())


def test_sampler_with_two_models_shares_compiled_graph(data):
    graph_counts = []
    log_likelihoods = []
    for cell_source in (CELL_SOURCE, CELL_SOURCE.replace(*EDITS[0])):
        target = Target(build_hierarchy(run_cell(cell_source)["UserModel"](), data))
        graph_counts.append(len(compilation._compiled_graphs))
        points = np.zeros((len(target.subject_indices), 1, 1))
        log_likelihoods.append(target.blocks[0].compute_batches(points, target.subject_indices))
    assert graph_counts[0] == graph_counts[1]
    expected = stats.norm.logpdf(data.trials["y"].to_numpy()[:, None], [5.25, 6.0]).sum(axis=0)
    np.testing.assert_allclose(np.sum(log_likelihoods, axis=(1, 2)), expected)


def test_fit_after_helper_edit_keeps_original_model(data):
    scope = run_cell(CELL_SOURCE)
    model = scope["UserModel"]()
    fit = run_short_fit(model, data)
    original_latents = fit.latents()
    original_log_likelihood = bm.log_likelihood(model, data, {"level": 0})
    scope["OFFSETS"][1] = 10
    edited_log_likelihood = bm.log_likelihood(model, data, {"level": 0})
    residuals = data.trials["y"] - (2 * 3 * 0.5 + 10 + 0.25)
    expected = (-0.5 * residuals**2 - 0.5 * np.log(2 * np.pi)).groupby(data.trials["subject"]).sum()
    np.testing.assert_allclose(edited_log_likelihood, expected)
    assert not np.allclose(edited_log_likelihood, original_log_likelihood)
    assert fit.latents().equals(original_latents)


@pytest.mark.slow
def test_new_process_with_edited_helper_file_recompiles(tmp_path):
    script = """
import bayes_models as bm, user_helpers
from helpers import simulate_measurements

class UserModel(bm.Model):
    parameters = (bm.Parameter("level"),)
    def run(p, task):
        task.score(user_helpers.add_constant(p.level))

model = bm.build(UserModel(), simulate_measurements([0, 0], 1))
print(model.compile_logp(model.potentials)(model.initial_point()))
"""
    paths = [str(tmp_path), str(Path(__file__).parents[1])]
    for constant in (1, 2):
        (tmp_path / "user_helpers.py").write_text(
            f"def add_constant(x):\n    return x + {constant}\n"
        )
        command = [sys.executable, "-B", "-c", f"import sys; sys.path += {paths!r}\n{script}"]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert float(output) == 2 * constant


def test_snapshot_with_aliased_module_hashes_its_helpers():
    helper_module = types.ModuleType("user_helpers")

    def call_default_module(level, module=helper_module):
        return module.add_constant(level)

    class UserModel(bm.Model):
        parameters = (bm.Parameter("level"),)

        def run(p, task):
            alias = helper_module
            task.score(alias.add_constant(p.level) + call_default_module(p.level))

    keys = set()
    for constant in (1, 2):
        helper_module.add_constant = lambda x, constant=constant: x + constant
        snapshot = Snapshot()
        log_probabilities = []
        snapshot.copy_function(UserModel.run)(
            types.SimpleNamespace(level=0.5), types.SimpleNamespace(score=log_probabilities.append)
        )
        assert log_probabilities == [1 + 2 * constant]
        keys.add(snapshot.digest.hexdigest())
    assert len(keys) == 2
