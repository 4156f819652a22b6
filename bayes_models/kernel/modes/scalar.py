"""Compiled evaluation with floats: likelihoods, simulations and latent values."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numba
import numpy as np
from numba.extending import register_jitable

from ...utils.types import FloatArray, IndexArray
from ..context import LIKELIHOOD_ROW_COUNT, TaskContext
from ..frozen_source import FrozenSource
from ..numba_types import context as compiled
from ..numba_types.context_methods import free_state_arrays
from ..numba_types.math import JIT_OPTIONS
from .base import EvaluationMode, compile_inline, initialize_context


def build_scalar_loop(
    run_model: Callable, create_arguments: Callable, view_matrix: Callable, set_seed: Callable
) -> Callable:
    """Return the loop over subjects, from callables that are all compiled or all interpreted.

    `create_arguments` returns a new `p` and `task`, which `run_model` takes. `view_matrix`
    converts an array to the matrix type of that `task`.
    """

    def evaluate_subjects(
        constrained: FloatArray,
        constants: FloatArray,
        subject_indices: IndexArray,
        values: FloatArray,
        observed: FloatArray,
        starts: IndexArray,
        output: FloatArray,
        seed: int,
    ) -> FloatArray:
        """Return the log-likelihood of each row of `constrained`.

        If `seed` is not negative, write simulated outcomes to `values`. If `output` is not empty,
        write pointwise results to it.
        """
        if seed >= 0:
            set_seed(seed)
        log_likelihoods = np.empty(len(subject_indices))
        output_start = 0
        for index in range(len(subject_indices)):
            start = starts[subject_indices[index]]
            stop = starts[subject_indices[index] + 1]
            p, task = create_arguments(constrained[index], constants)
            initialize_context(
                task, view_matrix(values), view_matrix(observed), view_matrix(output), start, stop
            )
            task._output_offset = output_start - start
            if seed < 0 and output.size == 0:
                # The compiler removes the disabled branches from this separate call.
                task.simulating = task._is_pointwise = task.recording = False
                run_model(p, task)
            else:
                task.simulating = seed >= 0
                task._is_pointwise = output.size > 0
                task.recording = len(output) > LIKELIHOOD_ROW_COUNT
                run_model(p, task)
            log_likelihoods[index] = task._finalize_log_likelihood()
            output_start += stop - start
        return log_likelihoods

    return evaluate_subjects


@register_jitable
def seed_library_generators(seed: int) -> None:
    np.random.seed(seed)
    # With equal seeds, both generators would produce the same sequence.
    random.seed(np.random.randint(2**31))


@dataclass(frozen=True)
class ScalarMode(EvaluationMode):
    """Compiled evaluation with floats."""

    number_type = numba.float64
    cache_suffix = "scalar"

    def build_loop(self, source: FrozenSource) -> Callable:
        model_function = source.function
        context_type = compiled.ContextType(source, self.number_type)
        parameters_type = compiled.ParametersType(source, self.number_type)

        # Numba inlines this function, so that both structures are on the loop's stack.
        @compile_inline
        def create_arguments(constrained: FloatArray, constants: FloatArray) -> tuple:
            p = compiled.allocate_struct(parameters_type)
            compiled.set_constants(p, constants)
            for index in range(len(constrained)):
                compiled.view_parameters(p)[index] = constrained[index]
            return p, compiled.allocate_struct(context_type)

        @register_jitable(**JIT_OPTIONS)
        def run_model(p: object, task: TaskContext) -> None:
            model_function(p, task)
            free_state_arrays(task)

        set_seed = seed_library_generators if source.allows_library_random else np.random.seed
        return build_scalar_loop(run_model, create_arguments, compiled.view_matrix, set_seed)
