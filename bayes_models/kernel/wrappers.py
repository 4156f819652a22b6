"""Wrappers of a model function for session restarts, tied and trial-varying parameters.

The wrappers are Python functions that are compiled with the model, so they apply to any model.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .context import TaskContext
from .links import LOG, LOGIT
from .numba_types.math import logistic
from .trial_matrix import SESSION_LENGTH

DESIGN = "design"  # This column set holds the trial-level predictors.
MAX_PROBABILITY = 1 - 2.0**-53


def wrap_per_session(function: Callable) -> Callable:
    """Return a model function that calls `function` once for each of a subject's sessions."""

    def run_sessions(p: object, task: TaskContext) -> None:
        stop = task._stop
        while task._start < stop:
            task._stop = min(stop, task._start + int(task.read(SESSION_LENGTH)))
            function(p, task)
            task._start = task._trial_index = task._stop

    return run_sessions


def wrap_tied(function: Callable, sources: Mapping[int, int]) -> tuple[Callable, Callable]:
    """Return a wrapper of `function` that binds `p` to `task`, and the step that copies its ties.

    `sources` maps the index in `p` of each tied parameter to the index of its value.
    """
    target_indices = np.array(list(sources), dtype=np.int64)
    source_indices = np.array(list(sources.values()), dtype=np.int64)

    def copy_tied(task: TaskContext) -> None:
        for index in range(len(target_indices)):
            task._parameters[target_indices[index]] = task._parameters[source_indices[index]]

    def run_tied(p: object, task: TaskContext) -> None:
        task._bind_parameters(p)
        copy_tied(task)
        function(p, task)

    return run_tied, copy_tied


def chain_steps(first: Callable, second: Callable) -> Callable:
    """Return a step that runs the steps `first` and `second`, which take only `task`."""

    def run_steps(task: TaskContext) -> None:
        first(task)
        second(task)

    return run_steps


def wrap_trial_varying(
    function: Callable,
    parameter_count: int,
    targets: Sequence[int],
    links: Sequence[int],
    slope_targets: Sequence[int],
) -> tuple[Callable, Callable]:
    """Return a wrapper of `function`, and the step that updates its parameters on each trial.

    `targets` and `links` are the indices and link codes of the trial-varying parameters. After
    the model's `parameter_count` parameters, `p` has an intercept for each target and then a
    slope for each predictor. `slope_targets` is sorted, and has each slope's index in `targets`.
    """
    target_indices = np.array(targets)
    link_codes = np.array(links)
    slope_starts = np.searchsorted(slope_targets, np.arange(len(targets) + 1))
    first_slope = parameter_count + len(targets)

    def run_trial_varying(p: object, task: TaskContext) -> None:
        task._bind_parameters(p)
        values = task._parameters
        for index in range(len(target_indices)):
            intercept = values[parameter_count + index]
            if link_codes[index] == LOG:
                values[parameter_count + index] = math.log(intercept)
            elif link_codes[index] == LOGIT:
                intercept = min(intercept, MAX_PROBABILITY)
                values[parameter_count + index] = math.log(intercept / (1 - intercept))
            # NaN makes a read before the first trial detectable.
            values[target_indices[index]] = math.nan
        function(p, task)

    def enter_trial(task: TaskContext) -> None:
        values = task._parameters
        for index in range(len(target_indices)):
            value = values[parameter_count + index]
            for slope in range(slope_starts[index], slope_starts[index + 1]):
                value += values[first_slope + slope] * task.read_nth(DESIGN, slope)
            if link_codes[index] == LOG:
                value = math.exp(value)
            elif link_codes[index] == LOGIT:
                value = logistic(value)
            values[target_indices[index]] = value

    return run_trial_varying, enter_trial
