"""The Wiener first-passage density, with between-trial variability.

The diffusion coefficient is 1 and the boundaries are 0 and `a`, as in HDDM and Stan. The density
and its partial derivatives are computed with floats, and the chain rule is applied once at the
end. That is several times faster than using dual numbers at each quadrature node.

The internal functions take a decision time `t` and a relative start `w`, and refer to the lower
boundary. They return (exponent, mantissa, *derivatives), where the density is
`exp(exponent) * mantissa` and each derivative is divided by `exp(exponent)`. These are tuples
because a model function's helpers cannot refer to classes.
"""

import math

import numpy as np

from ...kernel.batch_variants import declare_batch_variant
from ...kernel.numba_types.batch import has_any_lane, select
from ...kernel.numba_types.dual import apply_chain_rule, get_primal
from ...kernel.numba_types.math import compute_exp_nonpositive
from ...kernel.numba_types.simd import Lanes, clamp_min, load_lanes, reduce_max, reduce_sum
from ...utils.types import FloatArray, Scalar
from .series import get_switch_time, sum_large_time_series, sum_small_time_series

MIN_BOUNDARY_DISTANCE = 1e-9  # The relative start is clamped to this distance from a boundary.
MIN_DECISION_TIME = 1e-9
ZERO_DENSITY = (-math.inf, 1.0, *[0.0] * 7)


def make_legendre_rule(node_count: int) -> tuple[FloatArray, FloatArray]:
    """Return `node_count` Gauss-Legendre nodes on [0, 1], and weights that sum to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    return (nodes + 1) / 2, weights / 2


START_NODES, START_WEIGHTS = make_legendre_rule(7)
NONDECISION_NODES, NONDECISION_WEIGHTS = make_legendre_rule(24)
# The eighth SIMD lane is padding, with a weight of 0.
START_LANE_OFFSETS = (*(START_NODES - 0.5).tolist(), 0.0)
START_LANE_WEIGHTS = (*START_WEIGHTS.tolist(), 0.0)


def compute_lower_density(t: float, v: float, a: float, w: Lanes, sv: float) -> tuple[Lanes, ...]:
    """Return the density's exponent, its mantissa, and its derivatives in t, v, a, w and sv."""
    w = -clamp_min(-clamp_min(w, MIN_BOUNDARY_DISTANCE), MIN_BOUNDARY_DISTANCE - 1)
    inverse_a_squared = 1 / (a * a)
    u = t * inverse_a_squared
    exponent, mantissa, d_u, d_w = (
        sum_small_time_series(u, w) if u < get_switch_time(u) else sum_large_time_series(u, w)
    )
    variance_ratio = 1 / (1 + sv * sv * t) if sv > 0 else 1.0
    start = a * w
    drift_term = 0.5 * (sv * sv * start * start - 2 * v * start - v * v * t) * variance_ratio
    scale = inverse_a_squared * math.sqrt(variance_ratio) if sv > 0 else inverse_a_squared
    mantissa = scale * clamp_min(mantissa, 1e-300)
    d_u = scale * d_u
    d_w = scale * d_w
    d_start = (sv * sv * start - v) * variance_ratio
    return (
        exponent + drift_term,
        mantissa,
        d_u * inverse_a_squared
        - mantissa * variance_ratio * (0.5 * v * v + sv * sv * (0.5 + drift_term)),
        -mantissa * variance_ratio * (start + v * t),
        mantissa * (d_start * w - 2 * a * inverse_a_squared) - 2 * d_u * u * a * inverse_a_squared,
        d_w + mantissa * d_start * a,
        mantissa * variance_ratio * sv * (start * start - t * (1 + 2 * drift_term)),
    )


def integrate_start_point(
    t: float, v: float, a: float, w: float, sv: float, sz: float
) -> tuple[float, ...]:
    """Average `compute_lower_density` over the start, and append the derivative in `sz`."""
    if sz <= 0:
        return (*compute_lower_density(t, v, a, w, sv), 0.0)
    offsets = load_lanes(START_LANE_OFFSETS)
    exponent, mantissa, d_t, d_v, d_a, d_w, d_sv = compute_lower_density(
        t, v, a, w + sz * offsets, sv
    )
    max_exponent = reduce_max(exponent)
    weights = load_lanes(START_LANE_WEIGHTS) * compute_exp_nonpositive(exponent - max_exponent)
    return (
        max_exponent,
        reduce_sum(weights * mantissa),
        reduce_sum(weights * d_t),
        reduce_sum(weights * d_v),
        reduce_sum(weights * d_a),
        reduce_sum(weights * d_w),
        reduce_sum(weights * d_sv),
        reduce_sum(weights * d_w * offsets),
    )


def compute_nondecision_node(index: int, t: float, st: float) -> tuple[float, ...]:
    """Return node `index` of the quadrature over decision times from `t - st` to `t`.

    The elements are the time, the weight, the time's derivatives in `t` and `st`, and the log
    weight's derivatives in `t` and `st`. The integration variable is the square root of time,
    which concentrates nodes where the density rises. The range is truncated at 0, because the
    density is 0 at negative times.
    """
    node = NONDECISION_NODES[index]
    weight = 2 * NONDECISION_WEIGHTS[index]
    max_root = math.sqrt(t)
    if st >= t:
        return node * node * t, weight * node * t / st, node * node, 0.0, 1 / t, -1 / st
    min_root = math.sqrt(t - st)
    root = min_root + node * (max_root - min_root)
    d_t = 0.5 * ((1 - node) / min_root + node / max_root)
    d_st = -0.5 * (1 - node) / min_root
    return (
        root * root,
        weight * root / (max_root + min_root),
        2 * root * d_t,
        2 * root * d_st,
        d_t / root - 0.5 / (max_root * min_root),
        d_st / root + 0.5 / (min_root * (max_root + min_root)),
    )


def integrate_nondecision_time(
    t: float, v: float, a: float, w: float, sv: float, sz: float, st: float
) -> tuple[float, ...]:
    """Average `integrate_start_point` over non-decision time, and append the derivative in `st`."""
    if st <= 0:
        return (*integrate_start_point(t, v, a, w, sv, sz), 0.0)
    max_exponent = -math.inf
    mantissa = d_t = d_v = d_a = d_w = d_sv = d_sz = d_st = 0.0
    for index in range(len(NONDECISION_NODES)):
        time, weight, time_d_t, time_d_st, log_weight_d_t, log_weight_d_st = (
            compute_nondecision_node(index, t, st)
        )
        exponent, f, f_t, f_v, f_a, f_w, f_sv, f_sz = integrate_start_point(time, v, a, w, sv, sz)
        # As in a streaming log-sum-exp, the sums are rescaled to the largest exponent so far.
        ratio = compute_exp_nonpositive(-abs(exponent - max_exponent))
        sum_scale, node_scale = (
            (ratio, weight) if exponent > max_exponent else (1.0, weight * ratio)
        )
        max_exponent = max(exponent, max_exponent)
        mantissa = sum_scale * mantissa + node_scale * f
        d_v = sum_scale * d_v + node_scale * f_v
        d_a = sum_scale * d_a + node_scale * f_a
        d_w = sum_scale * d_w + node_scale * f_w
        d_sv = sum_scale * d_sv + node_scale * f_sv
        d_sz = sum_scale * d_sz + node_scale * f_sz
        d_t = sum_scale * d_t + node_scale * (f_t * time_d_t + f * log_weight_d_t)
        d_st = sum_scale * d_st + node_scale * (f_t * time_d_st + f * log_weight_d_st)
    return max_exponent, mantissa, d_t, d_v, d_a, d_w, d_sv, d_sz, d_st


def reflect_to_lower_boundary(
    rt: float, upper: float, v: Scalar, z: Scalar, t: Scalar
) -> tuple[float, float, float, float]:
    """Return the decision time, drift and start of the equivalent lower-boundary response.

    The fourth element is the reflection's sign: -1 if `upper` is 1, and otherwise 1.
    """
    sign = 1.0 - 2.0 * upper
    return rt - get_primal(t), sign * get_primal(v), upper + sign * get_primal(z), sign


def attach_gradients(
    value: float,
    derivatives: tuple[float, ...],
    sign: float,
    v: Scalar,
    a: Scalar,
    z: Scalar,
    t: Scalar,
    sv: Scalar,
    sz: Scalar,
    st: Scalar,
) -> Scalar:
    """Return `value` as a function of the parameters, by the chain rule.

    `derivatives` refer to the arguments of `integrate_nondecision_time`, and `sign` is that of
    `reflect_to_lower_boundary`.
    """
    d_t, d_v, d_a, d_w, d_sv, d_sz, d_st = derivatives
    result = apply_chain_rule(v, value, sign * d_v) + apply_chain_rule(a, 0.0, d_a)
    result += apply_chain_rule(z, 0.0, sign * d_w) + apply_chain_rule(t, 0.0, -d_t)
    return (
        result
        + apply_chain_rule(sv, 0.0, d_sv)
        + apply_chain_rule(sz, 0.0, d_sz)
        + apply_chain_rule(st, 0.0, d_st)
    )


def compute_scaled_density(
    rt: float,
    upper: float,
    v: Scalar,
    a: Scalar,
    z: Scalar,
    t: Scalar,
    sv: Scalar,
    sz: Scalar,
    st: Scalar,
) -> tuple[float, Scalar]:
    """Return the density's exponent, which is at most 0, and its mantissa with derivatives.

    The parameters are those of `wiener_log_density`.
    """
    time, drift, start, sign = reflect_to_lower_boundary(rt, upper, v, z, t)
    variability = get_primal(sv), get_primal(sz), get_primal(st)
    density = (
        ZERO_DENSITY
        if time < MIN_DECISION_TIME
        else integrate_nondecision_time(time, drift, get_primal(a), start, *variability)
    )
    return density[0], attach_gradients(density[1], density[2:], sign, v, a, z, t, sv, sz, st)


@declare_batch_variant(compute_scaled_density)
def compute_batch_density(
    rt: float,
    upper: float,
    v: Scalar,
    a: Scalar,
    z: Scalar,
    t: Scalar,
    sv: Scalar,
    sz: Scalar,
    st: Scalar,
) -> tuple[Scalar, Scalar]:
    """Return the density's exponent and mantissa, with one loop over both quadratures."""
    time, drift, start, _ = reflect_to_lower_boundary(rt, upper, v, z, t)
    is_too_early = time < MIN_DECISION_TIME
    time = select(is_too_early, 1.0, time)
    has_sz = has_any_lane(sz > 0)
    has_st = has_any_lane(st > 0)
    max_exponent = 0.0
    total = 0.0
    for time_index in range(len(NONDECISION_NODES) if has_st else 1):
        node_time = time
        time_weight = 1.0
        if has_st:
            node_time, time_weight = compute_nondecision_node(time_index, time, max(st, 0.0))[:2]
        for start_index in range(len(START_NODES) if has_sz else 1):
            node_start = start
            weight = time_weight
            if has_sz:
                node_start = start + max(sz, 0.0) * (START_NODES[start_index] - 0.5)
                weight = time_weight * START_WEIGHTS[start_index]
            exponent, mantissa = compute_lower_density(node_time, drift, a, node_start, sv)[:2]
            term = weight * mantissa
            if time_index + start_index == 0:
                max_exponent = exponent
                total = term
            else:
                ratio = compute_exp_nonpositive(-abs(exponent - max_exponent))
                total = select(exponent > max_exponent, ratio * total + term, total + ratio * term)
                max_exponent = max(exponent, max_exponent)
    return select(is_too_early, -math.inf, max_exponent), total


def wiener_log_density(
    rt: float,
    upper: float,
    v: Scalar,
    a: Scalar,
    z: Scalar,
    t: Scalar,
    sv: Scalar = 0.0,
    sz: Scalar = 0.0,
    st: Scalar = 0.0,
) -> Scalar:
    """Compute the log density of a response and its response time in the diffusion model.

    A model function can call it with values that depend on parameters. The diffusion coefficient
    is 1. All arguments are single numbers, and their ranges are not checked.

    Parameters
    ----------
    rt : float
        Response time in seconds.
    upper : {0, 1}
        Boundary reached: 1 for the upper and 0 for the lower.
    v : float
        Mean drift rate. A positive drift favours the upper boundary.
    a : float
        Distance between the boundaries, above 0.
    z : float
        Mean starting point, from 0 (the lower boundary) to 1 (the upper boundary).
    t : float
        Minimum non-decision time in seconds.
    sv : float, default 0
        Standard deviation of the normal distribution of the drift rate between trials.
    sz : float, default 0
        Width of the uniform distribution of the starting point, which is centred on `z`.
    st : float, default 0
        Width in seconds of the uniform distribution of the non-decision time, which starts at `t`.

    Returns
    -------
    float
        Log of the joint density of the boundary and `rt`, or ``-inf`` if `rt` is at most `t`.

    Notes
    -----
    With ``st > 0`` the quadrature is least accurate for `rt` from `t` to about ``t + st``. Let d
    be the distance from the nearest starting point to the boundary that was reached. Where the
    density exceeds 1e-4, the measured error of the result is below 1e-6 if ``d**2 >= st / 2``,
    below 2e-5 if ``d**2 >= st / 10``, and otherwise up to about 1e-3.

    Examples
    --------
    >>> round(float(bm.wiener_log_density(3.0, 1, v=2.0, a=2.0, z=0.5, t=0.01, sv=0.2)), 4)
    -7.5238
    """
    exponent, mantissa = compute_scaled_density(rt, upper, v, a, z, t, sv, sz, st)
    return exponent + math.log(mantissa)
