"""A deferred buffer or an evaluation mode can be defined outside the kernel."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers import Level, simulate_measurements

import bayes_models as bm
from bayes_models.hierarchy.binding import bind_model
from bayes_models.kernel.deferred import DeferredBuffer, declare_buffer
from bayes_models.kernel.evaluator import LikelihoodEvaluator
from bayes_models.kernel.frozen_source import freeze_source
from bayes_models.kernel.modes.gradient import GradientMode
from bayes_models.kernel.modes.scalar import ScalarMode

CAPACITY = 4


@declare_buffer(DeferredBuffer("residual", CAPACITY, scalars_per_term=1, floats_per_term=1))
def flush_residuals(task):
    for index in range(task._residual_count):
        residual = task._residual_floats[index] - task._residual_scalars[index]
        task.score(-0.5 * residual * residual)
    task._residual_count = 0


def defer_residuals(p, task):
    for _ in task:
        task._residual_scalars[task._residual_count] = p.level
        task._residual_floats[task._residual_count] = task.read("y")
        task._residual_count += 1
        if task._residual_count == CAPACITY:
            flush_residuals(task)


def freeze_function(function, trial_matrix, **steps):
    return freeze_source(function, steps, ["level"], [], trial_matrix.names, [])


def test_declared_buffer_in_each_mode_gives_exact_likelihood(monkeypatch):
    # Only this package's functions may assign the attributes of `task`.
    monkeypatch.setattr("bayes_models.kernel.frozen_source.is_user_code", lambda code: False)
    trial_matrix = simulate_measurements([0, 1], 2 * CAPACITY + 1).rows
    source = freeze_function(defer_residuals, trial_matrix, _finish=flush_residuals)
    evaluator = LikelihoodEvaluator(source, np.array([0]), np.array([0]), np.zeros(1), np.zeros(0))
    levels = np.array([[0.3], [-0.2]])
    residuals = trial_matrix["y"].reshape(2, -1) - levels
    expected = -0.5 * (residuals**2).sum(axis=1)
    values, gradients = evaluator.compute_gradient(levels, trial_matrix)
    np.testing.assert_allclose(values, expected)
    np.testing.assert_allclose(gradients[:, 0], residuals.sum(axis=1))
    for variant in (evaluator, evaluator.to_interpreted()):
        np.testing.assert_allclose(variant.compute_log_likelihood(levels, trial_matrix), expected)


def test_source_without_declared_buffer_has_only_choice_buffer():
    source = freeze_function(Level.run, simulate_measurements([0], 1).rows)
    assert [buffer.name for buffer in source.buffers] == ["choice"]


def test_freeze_source_with_duplicate_buffer_name_raises():
    @declare_buffer(DeferredBuffer("residual", 2 * CAPACITY, 1, 1))
    def flush_larger_buffer(task):
        pass

    with pytest.raises(bm.ModelError, match="distinct names"):
        freeze_function(
            defer_residuals, simulate_measurements([0], 1).rows, _finish=flush_larger_buffer
        )


def test_get_driver_with_new_mode_compiles_its_loop():
    @dataclass(frozen=True)
    class ParameterCountMode(ScalarMode):
        cache_suffix = "parameter_count"

        def build_loop(self, source):
            parameter_count = len(source.parameters)
            return lambda offset: parameter_count + offset

    data = simulate_measurements([0], 1)
    source = bind_model(Level, data.task, data.rows).evaluator.source
    modes = [ParameterCountMode(), ScalarMode(), GradientMode(2), GradientMode(4)]
    assert len({mode.get_driver(source) for mode in modes}) == len(modes)
    assert ParameterCountMode().get_driver(source)(10) == 11
