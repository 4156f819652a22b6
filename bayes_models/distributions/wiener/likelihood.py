"""Log-likelihood terms of diffusion trials, mixed with a contaminant distribution.

Trials that need no quadrature are deferred, so that SIMD instructions can evaluate the densities
of several trials at once.
"""

import math
from typing import Any

from ...kernel.batch_variants import declare_batch_variant
from ...kernel.deferred import DeferredBuffer, declare_buffer
from ...kernel.numba_types.dual import get_primal
from ...kernel.numba_types.math import compute_exp_nonpositive
from ...utils.types import Scalar
from .density import (
    MIN_DECISION_TIME,
    attach_gradients,
    compute_lower_density,
    compute_scaled_density,
    reflect_to_lower_boundary,
)

# This is a `TaskContext` with the attributes that WIENER_BUFFER adds at run time.
type WienerContext = Any

CAPACITY = 32
SCALARS_PER_TRIAL = 6  # The scalars are v, a, z, t, sv and contaminant.
FLOATS_PER_TRIAL = 9
WIENER_BUFFER = DeferredBuffer("wiener", CAPACITY, SCALARS_PER_TRIAL, FLOATS_PER_TRIAL)
# These are the offsets of the arrays in the buffer's floats. A flush overwrites the first five
# arrays with the density's derivatives with respect to them.
TIME, DRIFT, SEPARATION, START, SV, MANTISSA, SCALE, SIGN, CONTAMINANT_DENSITY = range(
    0, FLOATS_PER_TRIAL * CAPACITY, CAPACITY
)
OUTCOME_COUNT = 2  # A trial's outcomes are its response and its response time.


def add_first_passage_term(
    task: WienerContext,
    rt: float,
    upper: int,
    v: Scalar,
    a: Scalar,
    z: Scalar,
    t: Scalar,
    sv: Scalar,
    sz: Scalar,
    st: Scalar,
    contaminant: Scalar,
    contaminant_density: float,
) -> None:
    """Add the current trial to the log-likelihood of `task`, or defer it.

    `contaminant` is the mixture weight of the contaminant distribution, and `contaminant_density`
    is its density at `rt`. The other parameters are those of `wiener_log_density`.
    """
    is_uncontaminated = contaminant * contaminant_density == 0
    if is_uncontaminated or sz > 0 or st > 0 or task._is_pointwise:
        exponent, mantissa = compute_scaled_density(rt, upper, v, a, z, t, sv, sz, st)
        if is_uncontaminated:
            task.score(exponent + math.log((1 - contaminant) * mantissa), OUTCOME_COUNT)
        else:
            density = compute_exp_nonpositive(exponent) * mantissa
            add_mixture_term(task, density, contaminant, contaminant_density)
        return
    index = task._wiener_count
    floats = task._wiener_floats
    scalars = task._wiener_scalars
    time, drift, start, sign = reflect_to_lower_boundary(rt, upper, v, z, t)
    floats[TIME + index] = time
    floats[DRIFT + index] = drift
    floats[START + index] = start
    floats[SEPARATION + index] = get_primal(a)
    floats[SV + index] = get_primal(sv)
    floats[SIGN + index] = sign
    floats[CONTAMINANT_DENSITY + index] = contaminant_density
    offset = SCALARS_PER_TRIAL * index
    scalars[offset] = v
    scalars[offset + 1] = a
    scalars[offset + 2] = z
    scalars[offset + 3] = t
    scalars[offset + 4] = sv
    scalars[offset + 5] = contaminant
    task._wiener_count += 1
    if task._wiener_count == CAPACITY:
        flush_deferred_trials(task)


@declare_batch_variant(add_first_passage_term)
def add_batch_term(
    task: WienerContext,
    rt: float,
    upper: int,
    v: Scalar,
    a: Scalar,
    z: Scalar,
    t: Scalar,
    sv: Scalar,
    sz: Scalar,
    st: Scalar,
    contaminant: Scalar,
    contaminant_density: float,
) -> None:
    """Add the current trial to the log-likelihood of `task`, without deferring it."""
    exponent, mantissa = compute_scaled_density(rt, upper, v, a, z, t, sv, sz, st)
    density = (1 - contaminant) * mantissa
    contamination = contaminant * contaminant_density
    if contamination != 0:
        density = compute_exp_nonpositive(exponent) * density + contamination
        exponent = 0.0
    task.score(exponent, 0)
    task.score_density(density, OUTCOME_COUNT)


def add_mixture_term(
    task: WienerContext, density: Scalar, contaminant: Scalar, contaminant_density: float
) -> None:
    """Add the mixture of `density` and `contaminant_density` to the log-likelihood of `task`."""
    mixture = (1 - contaminant) * density + contaminant * contaminant_density
    task.record("p_contaminant", contaminant * contaminant_density / mixture)
    task.score_density(mixture, OUTCOME_COUNT)


@declare_buffer(WIENER_BUFFER)
def flush_deferred_trials(task: WienerContext) -> None:
    """Add the pending trials to the log-likelihood of `task`, and empty the buffer."""
    floats = task._wiener_floats
    scalars = task._wiener_scalars
    # This loop has no branches or dual numbers, so that LLVM vectorizes it.
    for index in range(task._wiener_count):
        is_too_early = floats[TIME + index] < MIN_DECISION_TIME
        exponent, mantissa, d_t, d_v, d_a, d_w, d_sv = compute_lower_density(
            1.0 if is_too_early else floats[TIME + index],
            floats[DRIFT + index],
            floats[SEPARATION + index],
            floats[START + index],
            floats[SV + index],
        )
        floats[TIME + index] = d_t
        floats[DRIFT + index] = d_v
        floats[SEPARATION + index] = d_a
        floats[START + index] = d_w
        floats[SV + index] = d_sv
        floats[MANTISSA + index] = mantissa
        floats[SCALE + index] = compute_exp_nonpositive(exponent) * (0.0 if is_too_early else 1.0)
    for index in range(task._wiener_count):
        offset = SCALARS_PER_TRIAL * index
        derivatives = (
            floats[TIME + index],
            floats[DRIFT + index],
            floats[SEPARATION + index],
            floats[START + index],
            floats[SV + index],
            0.0,
            0.0,
        )
        v = scalars[offset]
        a = scalars[offset + 1]
        z = scalars[offset + 2]
        t = scalars[offset + 3]
        value = floats[MANTISSA + index]
        sign = floats[SIGN + index]
        sv = scalars[offset + 4]
        scaled_density = attach_gradients(value, derivatives, sign, v, a, z, t, sv, 0.0, 0.0)
        density = floats[SCALE + index] * scaled_density
        add_mixture_term(task, density, scalars[offset + 5], floats[CONTAMINANT_DENSITY + index])
    task._wiener_count = 0


@declare_batch_variant(flush_deferred_trials)
def skip_flush(task: WienerContext) -> None:
    """Do nothing, because a batch defers no trials."""
