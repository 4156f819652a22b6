"""Choice probabilities, survival probabilities and random draws of the Wiener diffusion.

The parameters are those of `wiener_log_density`, and `w` is a relative start.
"""

import math
from typing import Protocol

import numpy as np

from ...kernel.batch_variants import declare_batch_variant
from ...kernel.numba_types.batch import BATCH_WIDTH, broadcast_value, get_lane, replace_lane
from ...kernel.numba_types.dual import get_primal
from ...utils.types import Scalar
from .density import MIN_BOUNDARY_DISTANCE, START_NODES, START_WEIGHTS, compute_lower_density
from .series import PI, SWITCH_TIME

# For a steep function of the drift, the trapezoid rule is more accurate than Gauss-Hermite.
DRIFT_NODES = np.linspace(-6, 6, 49)
DRIFT_WEIGHTS = np.exp(-(DRIFT_NODES**2) / 2) / np.exp(-(DRIFT_NODES**2) / 2).sum()
HERMITE_NODES, HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(16)
MIN_SURVIVAL = 1e-15
MAX_NEWTON_STEPS = 100


class RandomSource(Protocol):
    """A source of uniform random numbers, such as a model's `task` or a NumPy generator."""

    def random(self) -> float: ...


def compute_upper_absorption(v: Scalar, a: Scalar, w: Scalar, sz: Scalar) -> Scalar:
    """Return expm1(-2 v a w) / expm1(-2 v a), averaged over the start, without overflow."""
    scaled_drift = 2 * v * a
    if abs(scaled_drift) < 1e-7:
        return w + 0.5 * scaled_drift * (w * (1 - w) - sz * sz / 12)
    rate = abs(scaled_drift)
    distance = w if scaled_drift > 0 else 1 - w
    half_width = 0.5 * rate * sz
    # This is log(sinh(half_width) / half_width).
    log_sinhc = (
        half_width * half_width / 6
        if half_width < 1e-3
        else half_width + math.log(-math.expm1(-2 * half_width) / (2 * half_width))
    )
    if scaled_drift > 0:
        return math.expm1(log_sinhc - rate * distance) / math.expm1(-rate)
    numerator = math.exp(log_sinhc - rate * distance) * math.expm1(-log_sinhc - rate * w)
    return numerator / math.expm1(-rate)


def wiener_choice_probability(
    v: Scalar, a: Scalar, z: Scalar, sv: Scalar = 0.0, sz: Scalar = 0.0
) -> Scalar:
    """Compute the probability that the diffusion reaches the upper boundary first.

    A model function can call it with values that depend on parameters.

    Parameters
    ----------
    v : float
        Mean drift rate. A positive drift favours the upper boundary.
    a : float
        Distance between the boundaries, above 0.
    z : float
        Mean starting point, from 0 (the lower boundary) to 1 (the upper boundary).
    sv : float, default 0
        Standard deviation of the normal distribution of the drift rate between trials.
    sz : float, default 0
        Width of the uniform distribution of the starting point, which is centred on `z`.

    Returns
    -------
    float
        Probability of the upper response when there is no deadline.

    Examples
    --------
    >>> round(bm.wiener_choice_probability(v=1.0, a=2.0, z=0.5), 4)
    0.8808
    """
    if sv <= 0:
        return compute_upper_absorption(v, a, z, sz)
    probability = 0.0
    for index in range(len(DRIFT_NODES)):
        weight = DRIFT_WEIGHTS[index]
        probability += weight * compute_upper_absorption(v + sv * DRIFT_NODES[index], a, z, sz)
    return probability


def compute_lower_tail(t: Scalar, v: Scalar, a: Scalar, w: Scalar) -> Scalar:
    """Return the probability of reaching the lower boundary after decision time `t`."""
    u = t / (a * a)
    tail = 0.0
    if u >= SWITCH_TIME:
        decay = math.exp(-v * a * w - 0.5 * (v * v * t + PI * PI * u))
        ratio_step = math.exp(-PI * PI * u)
        decay_ratio = ratio_step * math.sqrt(ratio_step)
        twice_cosine = 2 * math.cos(PI * w)
        previous_sine = 0 * w
        sine = math.sin(PI * w)
        for k in range(1, 5):
            tail += 2 * PI * k * sine * decay / (v * v * a * a + k * k * PI * PI)
            next_sine = twice_cosine * sine - previous_sine
            previous_sine = sine
            sine = next_sine
            decay = decay * decay_ratio
            decay_ratio = decay_ratio * ratio_step
        return tail
    # The large-time series converges slowly here, so integrate the small-time series termwise.
    tail += compute_upper_absorption(-v, a, 1 - w, 0.0)
    if not t > 0:
        return tail
    for k in range(-3, 4):
        distance = a * abs(w + 2 * k)
        if k != 0 and 4 * k * (k + w) > 80 * u:
            continue
        for sign in (-1.0, 1.0):
            weight = math.exp(min(sign * v * distance - v * a * w, 700.0))
            term = 0.5 * weight * math.erfc((distance + sign * v * t) / math.sqrt(2 * t))
            tail += term if k < 0 else -term
    return tail


def get_drift_node(index: int, v: Scalar, sv: Scalar, time: Scalar) -> tuple[Scalar, Scalar]:
    """Return the drift and the weight of Gauss-Hermite node `index`.

    The nodes are shifted toward a drift of 0, where the process most often survives until `time`.
    """
    scale = 1 / math.sqrt(1 + sv * sv * max(time, 0.0))
    node = HERMITE_NODES[index]
    offset = scale * (node - scale * v * sv * max(time, 0.0))
    density_ratio = scale * math.exp(0.5 * (node * node - offset * offset))
    return v + sv * offset, density_ratio * HERMITE_WEIGHTS[index] / math.sqrt(2 * PI)


def wiener_survival(
    deadline: float,
    v: Scalar,
    a: Scalar,
    z: Scalar,
    t: Scalar,
    sv: Scalar = 0.0,
    sz: Scalar = 0.0,
    st: Scalar = 0.0,
) -> Scalar:
    """Compute the probability that the diffusion model gives no response by a deadline.

    A model function can call it with values that depend on parameters.

    Parameters
    ----------
    deadline : float
        Time in seconds from the start of the trial, including the non-decision time.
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
        Probability that the response time exceeds `deadline`. It is at least 1e-15, so that its
        logarithm is finite.

    Examples
    --------
    >>> round(float(bm.wiener_survival(2.3, v=0.0, a=2.0, z=0.5, t=0.3)), 3)
    0.108
    """
    probability = 0.0
    for upper in range(2):
        probability += compute_late_probability(deadline, upper, v, a, z, t, sv, sz, st)
    return max(probability, MIN_SURVIVAL)


@declare_batch_variant(wiener_survival)
def compute_batch_survival(
    deadline: float,
    v: Scalar,
    a: Scalar,
    z: Scalar,
    t: Scalar,
    sv: Scalar = 0.0,
    sz: Scalar = 0.0,
    st: Scalar = 0.0,
) -> Scalar:
    """Return `wiener_survival` lane by lane: time-outs are rare, and scalars compile faster."""
    result = broadcast_value(0.0, deadline, v, a, z, t, sv, sz, st)
    for lane in range(BATCH_WIDTH):
        probability = wiener_survival(
            get_lane(deadline, lane),
            get_lane(v, lane),
            get_lane(a, lane),
            get_lane(z, lane),
            get_lane(t, lane),
            get_lane(sv, lane),
            get_lane(sz, lane),
            get_lane(st, lane),
        )
        result = replace_lane(result, lane, probability)
    return result


def compute_late_probability(
    deadline: float,
    upper: int,
    v: Scalar,
    a: Scalar,
    z: Scalar,
    t: Scalar,
    sv: Scalar,
    sz: Scalar,
    st: Scalar,
) -> Scalar:
    """Return the probability of a response after `deadline` at the boundary `upper` (0 or 1)."""
    sign = 1 - 2 * upper
    probability = 0.0
    for drift_index in range(len(HERMITE_NODES) if sv > 0 else 1):
        drift = v
        drift_weight = 1.0
        if sv > 0:
            drift, drift_weight = get_drift_node(drift_index, v, sv, deadline - t)
        for start_index in range(len(START_NODES) if sz > 0 else 1):
            start = z + sz * (START_NODES[start_index] - 0.5)
            start_weight = drift_weight * START_WEIGHTS[start_index] if sz > 0 else drift_weight
            for time_index in range(len(START_NODES) if st > 0 else 1):
                time = deadline - t - st * START_NODES[time_index]
                weight = start_weight * START_WEIGHTS[time_index] if st > 0 else start_weight
                probability += weight * compute_lower_tail(
                    time, sign * drift, a, upper + sign * start
                )
    return probability


def invert_lower_tail(tail_probability: float, v: float, a: float, w: float) -> float:
    """Return the decision time that a lower-boundary response exceeds with `tail_probability`."""
    v = -abs(v)  # Conditional on the boundary, the time does not depend on the drift's sign.
    target = tail_probability * compute_upper_absorption(-v, a, 1 - w, 0.0)
    min_time = 0.0
    max_time = math.inf
    time = a * a * w / (2 - v * a)
    for _ in range(MAX_NEWTON_STEPS):
        residual = compute_lower_tail(time, v, a, w) - target
        if abs(residual) < 1e-12 * target:
            break
        if residual > 0:
            min_time = time
        else:
            max_time = time
        exponent, mantissa = compute_lower_density(time, v, a, w, 0.0)[:2]
        newton_time = time + residual / (mantissa * math.exp(exponent) + 1e-300)
        if min_time < newton_time < min(max_time, 4 * time):
            time = newton_time
        else:
            time = min(0.5 * (min_time + max_time), 4 * time)
        if max_time - min_time < 1e-12 * time:
            break
    return time


def wiener_draw(
    task: RandomSource,
    v: Scalar,
    a: Scalar,
    z: Scalar,
    t: Scalar,
    sv: Scalar = 0.0,
    sz: Scalar = 0.0,
    st: Scalar = 0.0,
) -> tuple[int, float]:
    """Draw a response and its response time from the diffusion model.

    The draw inverts the distribution function, so it has no time-step error. In a model function
    or a task's step, call it under ``if task.simulating``.

    Parameters
    ----------
    task : object
        The model function's `task`. Outside a model, any object whose ``random()`` method returns
        a uniform number in [0, 1), such as a `numpy.random.Generator`.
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
    upper : int
        Boundary reached: 1 for the upper and 0 for the lower.
    rt : float
        Response time in seconds, including the non-decision time.

    Raises
    ------
    ModelError
        If a model calls it while its likelihood is evaluated.

    Examples
    --------
    >>> upper, rt = bm.wiener_draw(np.random.default_rng(1), v=1.0, a=2.0, z=0.5, t=0.3)
    >>> bool(rt > 0.3)
    True
    """
    drift_offset = math.sqrt(-2 * math.log(1 - task.random())) * math.cos(2 * PI * task.random())
    drift = get_primal(v + sv * drift_offset)
    separation = get_primal(a)
    start = get_primal(z + sz * (task.random() - 0.5))
    start = min(max(start, MIN_BOUNDARY_DISTANCE), 1 - MIN_BOUNDARY_DISTANCE)
    upper = 1 if task.random() < compute_upper_absorption(drift, separation, start, 0.0) else 0
    time = invert_lower_tail(1 - task.random(), drift, separation, 1 - start if upper else start)
    return upper, time + get_primal(t + st * task.random())
