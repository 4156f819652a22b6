"""Compiled evaluation with batches: the likelihoods of many parameter vectors of one subject."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ...utils.types import FloatArray, IndexArray
from ..frozen_source import FrozenSource
from ..links import LOG, LOGIT
from ..numba_types.batch import BATCH_WIDTH, Batch
from ..numba_types.context import (
    ContextType,
    ParametersType,
    allocate_struct,
    view_matrix,
)
from ..numba_types.context_methods import free_state_arrays
from ..numba_types.math import logistic
from ..numba_types.state_array import add_lanes, get_lanes
from .base import EvaluationMode, initialize_context, initialize_parameters


@dataclass(frozen=True)
class BatchedMode(EvaluationMode):
    """Compiled evaluation of BATCH_WIDTH parameter vectors at once, in `bit_width`-bit floats."""

    bit_width: int = 64

    @property
    def number_type(self) -> Batch:
        return Batch(self.bit_width)

    @property
    def cache_suffix(self) -> str:
        return f"batched{self.bit_width}"

    def build_loop(self, source: FrozenSource) -> Callable:
        model_function = source.function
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
            totals: FloatArray,
            pointwise: FloatArray,
        ) -> None:
            """Add each log-likelihood to `totals`, of shape (row, particle).

            `unconstrained` has shape (row * parameter, particle), and the particle count is a
            multiple of BATCH_WIDTH. Unless `pointwise` is empty, each trial's terms are added to
            it; its shape is (trial of any row, particle). A batch that raises an error gets NaN.
            """
            particles = view_matrix(unconstrained)
            matrix = view_matrix(values)
            output_start = 0
            for index in range(len(subject_indices)):
                start = starts[subject_indices[index]]
                stop = starts[subject_indices[index] + 1]
                for first_particle in range(0, totals.shape[1], BATCH_WIDTH):
                    p = allocate_struct(parameters_type)
                    parameters = initialize_parameters(p, fixed, constants)
                    for column in range(len(free)):
                        value = get_lanes(particles, index * len(free) + column, first_particle)
                        if links[column] == LOGIT:
                            value = logistic(value)
                        elif links[column] == LOG:
                            value = math.exp(value)
                        parameters[free[column]] = value
                    task = allocate_struct(context_type)
                    initialize_context(task, matrix, matrix, view_matrix(pointwise), start, stop)
                    task._density = 1.0
                    task._is_pointwise = pointwise.size > 0
                    task._output_offset = output_start - start
                    task._first_particle = first_particle
                    try:
                        model_function(p, task)
                    except Exception:
                        task._total = math.nan
                    free_state_arrays(task)
                    total = task._finalize_log_likelihood()
                    add_lanes(view_matrix(totals), index, first_particle, total)
                output_start += stop - start

        return evaluate_subjects
