"""The two series for the standardized Wiener first-passage density (Navarro & Fuss, 2009).

The density g(u, w) is that of the lower boundary at time u, with no drift, boundaries at 0 and 1,
and start w. The start may be a SIMD vector of quadrature nodes.
"""

import math

from ...kernel.batch_variants import declare_batch_variant
from ...kernel.numba_types.batch import has_any_lane
from ...kernel.numba_types.math import compute_exp_nonpositive, evaluate_polynomial
from ...kernel.numba_types.simd import Lanes

# The series switch at this scaled time, where each has a relative error of 2e-13.
SWITCH_TIME = 0.5
# Between these scaled times, both series have a relative error under 1e-11.
MIN_SWITCH_TIME = 0.25
MAX_SWITCH_TIME = 0.7
PI = math.pi
# These are the Taylor coefficients of cos(y) and of sin(y) / y, as polynomials in y squared.
COSINE_COEFFICIENTS = tuple((-1) ** n / math.factorial(2 * n) for n in range(12))
SINE_COEFFICIENTS = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(12))

# The elements are (exponent, mantissa, d_u, d_w), where g = exp(exponent) * mantissa. The
# derivatives of g are divided by exp(exponent).
type SeriesSum = tuple[Lanes, Lanes, Lanes, Lanes]


def get_switch_time(u: float) -> float:
    """Return the scaled time below which `u` takes the small-time series."""
    return SWITCH_TIME


@declare_batch_variant(get_switch_time)
def choose_batch_switch_time(u: float) -> float:
    """Return a switch time at which the lanes of `u` usually all take the same series."""
    return MAX_SWITCH_TIME if has_any_lane(u < MIN_SWITCH_TIME) else MIN_SWITCH_TIME


def compute_sine_and_cosine(w: Lanes) -> tuple[Lanes, Lanes]:
    """Return sin(pi w) and cos(pi w) for `w` in [0, 1]. Unlike `math.sin`, this is vectorized."""
    y = PI * (0.5 - w)
    sine = evaluate_polynomial(COSINE_COEFFICIENTS, y * y)
    cosine = y * evaluate_polynomial(SINE_COEFFICIENTS, y * y)
    return sine, cosine


def sum_small_time_series(u: float, w: Lanes) -> SeriesSum:
    """Return g(`u`, `w`) and its derivatives by the method of images, for small `u`."""
    inverse_u = 1 / u
    upper_ratio = compute_exp_nonpositive(-2 * (1 + w) * inverse_u)
    lower_ratio = compute_exp_nonpositive(-2 * (1 - w) * inverse_u)
    ratio_step = upper_ratio * lower_ratio
    # Moment n is the weighted sum of the images' positions to the power n.
    upper_weight = lower_weight = moment0 = 0 * w + 1
    moment1 = w
    moment2 = w * w
    moment3 = w * w * w
    for k in range(1, 4):
        upper_weight = upper_weight * upper_ratio
        lower_weight = lower_weight * lower_ratio
        upper_ratio = upper_ratio * ratio_step
        lower_ratio = lower_ratio * ratio_step
        upper = w + 2 * k
        lower = w - 2 * k
        moment0 = moment0 + upper_weight + lower_weight
        moment1 = moment1 + upper * upper_weight + lower * lower_weight
        moment2 = moment2 + upper * upper * upper_weight + lower * lower * lower_weight
        moment3 = (
            moment3 + upper * upper * upper * upper_weight + lower * lower * lower * lower_weight
        )
    scale = inverse_u * math.sqrt(inverse_u * (0.5 / PI))
    d_u = 0.5 * inverse_u * (moment3 * inverse_u - 3 * moment1)
    exponent = -0.5 * w * w * inverse_u
    return exponent, scale * moment1, scale * d_u, scale * (moment0 - moment2 * inverse_u)


def sum_large_time_series(u: float, w: Lanes) -> SeriesSum:
    """Return g(`u`, `w`) and its derivatives by the Fourier series, for large `u`."""
    root_step = compute_exp_nonpositive(-0.5 * PI * PI * u)
    ratio_step = root_step * root_step
    decay_ratio = ratio_step * root_step
    first_sine, first_cosine = compute_sine_and_cosine(w)
    sine = first_sine
    cosine = first_cosine
    decay = PI
    # Multiplying by `w` gives each sum the type of `w`.
    mantissa = 0 * w
    d_u = 0 * w
    d_w = 0 * w
    for k in range(1, 5):
        mantissa += k * sine * decay
        d_u -= k * k * k * sine * decay
        d_w += k * k * cosine * decay
        next_sine = sine * first_cosine + cosine * first_sine
        cosine = cosine * first_cosine - sine * first_sine
        sine = next_sine
        decay = decay * decay_ratio
        decay_ratio = decay_ratio * ratio_step
    return 0 * w - 0.5 * PI * PI * u, mantissa, 0.5 * PI * PI * d_u, PI * d_w
