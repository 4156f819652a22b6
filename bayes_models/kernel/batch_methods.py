"""The methods of `TaskContext` that accumulate a batch's log-likelihood.

A batch already fills the SIMD lanes, so nothing is deferred. `_log_weight` and `_normalizer` hold
the most recent `_choice_count` terms, and `_density` the product of the most recent densities.
`_total` holds the earlier terms in double precision.
"""

import math
from typing import Any

from ..utils.types import Scalar
from .batch_variants import declare_batch_variant
from .context import TaskContext
from .numba_types.batch import has_any_lane
from .numba_types.math import compute_exp_nonpositive
from .numba_types.state_array import add_lanes

# This is a `TaskContext` with the attributes `_density`, `_total` and `_first_particle`.
type BatchContext = Any

# A normalizer is at most the number of options, so a product of this many stays in range.
TERMS_PER_LOGARITHM = 32
MAX_DENSITY_PRODUCT = 1e30  # This is in the range of single precision.


@declare_batch_variant(TaskContext._add_binary_choice)
def add_binary_choice(task: BatchContext, logit: Scalar, choice: float) -> None:
    margin = (2.0 * choice - 1.0) * logit
    task._add_term(min(margin, 0.0), 1.0 + compute_exp_nonpositive(-abs(margin)), 1)


@declare_batch_variant(TaskContext.score_density)
def score_density(task: BatchContext, density: Scalar, outcomes: int = 1) -> None:
    product = task._density * density
    is_extreme = (product < 1 / MAX_DENSITY_PRODUCT) | (product > MAX_DENSITY_PRODUCT)
    if task._is_pointwise or has_any_lane(is_extreme):
        task._total += math.log(task._density)
        task._add_term(math.log(density), 1.0, outcomes)
        product = 1.0
    task._density = product


@declare_batch_variant(TaskContext._add_term)
def add_term(
    task: BatchContext, log_weight: Scalar, normalizer: Scalar, outcome_count: int
) -> None:
    task._log_weight += log_weight
    task._normalizer *= normalizer
    task._choice_count += 1
    if task._is_pointwise or task._choice_count == TERMS_PER_LOGARITHM:
        terms = task._log_weight - math.log(task._normalizer)
        task._total += terms
        if task._is_pointwise:
            row = task._output_offset + task._trial_index
            add_lanes(task._output, row, task._first_particle, terms)
        task._log_weight = 0.0
        task._normalizer = 1.0
        task._choice_count = 0


@declare_batch_variant(TaskContext._finalize_log_likelihood)
def finalize_log_likelihood(task: BatchContext) -> Scalar:
    task._finish()
    return task._total + math.log(task._density) + (task._log_weight - math.log(task._normalizer))
