"""Compiled evaluation with dual numbers: likelihoods and their gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import numba
import numpy as np

from ...utils.types import FloatArray, IndexArray
from ..frozen_source import FrozenSource
from ..links import apply_inverse_link
from ..numba_types.context import (
    ContextType,
    ParametersType,
    allocate_struct,
    view_matrix,
)
from ..numba_types.context_methods import free_state_arrays
from ..numba_types.dual import Dual, get_derivative, get_primal, seed_tangent
from .base import EvaluationMode, initialize_context, initialize_parameters

MAX_LANE_COUNT = 16
INDICES = numba.int64[::1]
VECTOR = numba.float64[::1]
MATRIX = numba.float64[:, ::1]
# This is the Numba signature of the loop that `GradientMode.build_loop` returns.
GRADIENT_SIGNATURE = numba.types.Tuple((VECTOR, MATRIX))(
    MATRIX, INDICES, INDICES, VECTOR, VECTOR, INDICES, MATRIX, INDICES
)


@dataclass(frozen=True)
class GradientMode(EvaluationMode):
    """Compiled evaluation with dual numbers that carry `lane_count` derivatives."""

    lane_count: int

    @classmethod
    def from_parameter_count(cls, parameter_count: int) -> GradientMode:
        """Round `parameter_count` up to a power of two, since other vector widths are slower."""
        return cls(min(MAX_LANE_COUNT, max(2, 1 << (parameter_count - 1).bit_length())))

    @property
    def number_type(self) -> Dual:
        return Dual(self.lane_count)

    @property
    def cache_suffix(self) -> str:
        return f"gradient{self.lane_count}"

    def build_loop(self, source: FrozenSource) -> Callable:
        model_function = source.function
        lane_count = self.lane_count
        context_type = ContextType(source, self.number_type)
        parameters_type = ParametersType(source, self.number_type)

        def evaluate_subjects(
            unconstrained: FloatArray,
            free: IndexArray,
            links: IndexArray,
            fixed: FloatArray,
            constants: FloatArray,
            subject_indices: IndexArray,
            values: FloatArray,
            starts: IndexArray,
        ) -> tuple[FloatArray, FloatArray]:
            """Return the log-likelihood of each row of `unconstrained`, and its gradient."""
            log_likelihoods = np.empty(len(subject_indices))
            gradients = np.empty((len(subject_indices), len(free)))
            matrix = view_matrix(values)
            for index in range(len(subject_indices)):
                # Each pass differentiates with respect to at most `lane_count` parameters.
                for first_column in range(0, len(free), lane_count):
                    stop_column = first_column + lane_count
                    p = allocate_struct(parameters_type)
                    parameters = initialize_parameters(p, fixed, constants)
                    for column in range(len(free)):
                        value, derivative = apply_inverse_link(
                            links[column], unconstrained[index, column]
                        )
                        derivative = derivative if first_column <= column < stop_column else 0.0
                        parameters[free[column]] = seed_tangent(
                            parameters[0], value, derivative, column % lane_count
                        )
                    task = allocate_struct(context_type)
                    start = starts[subject_indices[index]]
                    stop = starts[subject_indices[index] + 1]
                    initialize_context(task, matrix, matrix, matrix, start, stop)
                    model_function(p, task)
                    free_state_arrays(task)
                    total = task._finalize_log_likelihood()
                    log_likelihoods[index] = get_primal(total)
                    for column in range(first_column, min(stop_column, len(free))):
                        gradients[index, column] = get_derivative(total, column - first_column)
            return log_likelihoods, gradients

        return evaluate_subjects
