"""Elementary functions that a model may apply to a parameter.

Each function is registered with its derivative, and is compiled only if a model calls it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from ...utils.types import Scalar
from .batch import LaneType, select
from .dual import FAST_MATH, Dual, apply_chain_rule, find_widest_dual, get_primal
from .simd import clamp_min, compute_power_of_two

# Inlining everything into one loop keeps the duals in registers.
JIT_OPTIONS: dict[str, Any] = {
    "forceinline": True,
    "error_model": "numpy",
    "fastmath": set(FAST_MATH),
}


@register_jitable(**JIT_OPTIONS)
def compute_logistic_and_derivative(x: float) -> tuple[float, float]:
    odds = math.exp(-abs(x))
    return select(x > 0, 1.0, odds) / (1.0 + odds), odds / ((1.0 + odds) * (1.0 + odds))


@register_jitable(**JIT_OPTIONS)
def logistic(x: Scalar) -> Scalar:
    """Compute the logistic function, ``1 / (1 + exp(-x))``, without overflow.

    A model function or a task's step can call it on a value that depends on parameters.

    Parameters
    ----------
    x : float
        Log-odds. Arrays are not accepted.

    Returns
    -------
    float
        Probability from 0 to 1.

    Examples
    --------
    >>> bm.logistic(0.0)
    0.5
    """
    probability, derivative = compute_logistic_and_derivative(get_primal(x))
    return apply_chain_rule(x, probability, derivative)


def compute_exp_nonpositive(x: Any) -> Any:
    """Return exp(`x`) for `x` <= 0, where `x` is a float or a SIMD vector."""
    return np.exp(x)


LOG2_E = 1 / math.log(2)
# The high part of log(2) has trailing zero bits, so that its integer multiples are exact.
LOG_2_HIGH = 0.693145751953125
LOG_2_LOW = 1.4286068203094173e-06
# Adding this constant rounds a float to an integer, which is stored in the sum's low bits.
ROUNDING_CONSTANT = 1.5 * 2.0**52
EXP_COEFFICIENTS = tuple(1 / math.factorial(degree) for degree in range(12))


@register_jitable(**JIT_OPTIONS)
def evaluate_polynomial(c: tuple, x: Any) -> Any:
    """Evaluate at `x` the polynomial with the 12 coefficients `c`, in increasing order of degree.

    Estrin's scheme is unrolled here, because LLVM would not unroll a loop.
    """
    square = x * x
    fourth = square * square
    low = c[0] + x * c[1] + square * (c[2] + x * c[3])
    middle = c[4] + x * c[5] + square * (c[6] + x * c[7])
    high = c[8] + x * c[9] + square * (c[10] + x * c[11])
    return low + fourth * (middle + fourth * high)


@overload(compute_exp_nonpositive, jit_options=JIT_OPTIONS, strict=False)
def overload_exp_nonpositive(x: Any) -> Callable | None:
    # A call to the C library would spill every vector register twice a trial.
    # The relative error is under 1e-14; below -700 the result stays at 1e-304.
    def compute_inline_exp(x: Any) -> float:
        x = clamp_min(x, -700.0)
        shifted = x * LOG2_E + ROUNDING_CONSTANT
        binary_exponent = shifted - ROUNDING_CONSTANT
        remainder = x - binary_exponent * LOG_2_HIGH - binary_exponent * LOG_2_LOW
        return evaluate_polynomial(EXP_COEFFICIENTS, remainder) * compute_power_of_two(shifted)

    return None if isinstance(x, LaneType) else compute_inline_exp


def register_unary_function(
    functions: tuple[Callable, ...], compute_derivative: Callable[[float, float], float]
) -> None:
    """Extend the equivalent `functions` to dual numbers.

    `compute_derivative` takes the function's argument and its result.
    """
    float_function = functions[0]
    overload(compute_derivative, jit_options=JIT_OPTIONS, strict=False)(
        lambda x, y: compute_derivative
    )

    def apply_to_dual(x: Any) -> Any:
        result = float_function(get_primal(x))
        return apply_chain_rule(x, result, compute_derivative(get_primal(x), result))

    for function in functions:
        overload(function, jit_options=JIT_OPTIONS, strict=False)(
            lambda x: apply_to_dual if isinstance(x, Dual) else None
        )


register_unary_function((operator.neg,), lambda x, y: -1.0)
register_unary_function((operator.pos,), lambda x, y: 1.0)
register_unary_function((abs, math.fabs, np.abs), lambda x, y: math.copysign(1.0, x))
register_unary_function((math.exp, np.exp), lambda x, y: y)
register_unary_function((math.expm1, np.expm1), lambda x, y: y + 1.0)
register_unary_function((math.log, np.log), lambda x, y: 1.0 / x)
register_unary_function((math.log1p, np.log1p), lambda x, y: 1.0 / (1.0 + x))
register_unary_function((math.sqrt, np.sqrt), lambda x, y: 0.5 / y if y > 0 else 0.0)
register_unary_function((math.tanh, np.tanh), lambda x, y: 1.0 - y * y)
register_unary_function((math.sin, np.sin), lambda x, y: math.cos(x))
register_unary_function((math.cos, np.cos), lambda x, y: -math.sin(x))
register_unary_function((math.erf,), lambda x, y: 2.0 / math.sqrt(math.pi) * math.exp(-x * x))
register_unary_function((math.erfc,), lambda x, y: -2.0 / math.sqrt(math.pi) * math.exp(-x * x))


def compute_dual_power(base: Scalar, exponent: Scalar) -> Scalar:
    x = get_primal(base)
    k = get_primal(exponent)
    result = x**k
    # At a base of 0 the general formulas evaluate to 0 * infinity.
    d_base = k * result / x if x != 0 else (1.0 if k == 1 else 0.0)
    d_exponent = result * math.log(x) if x > 0 else 0.0
    return apply_chain_rule(base, result, d_base) + apply_chain_rule(exponent, 0.0, d_exponent)


for _function in (operator.pow, operator.ipow, pow, math.pow):
    overload(_function, jit_options=JIT_OPTIONS, strict=False)(
        lambda base, exponent: compute_dual_power if find_widest_dual(base, exponent) else None
    )


def register_variadic_extremum(extremum: Callable) -> None:
    """Extend `extremum`, which is `max` or `min`, to three or more arguments with duals."""

    @overload(extremum, jit_options=JIT_OPTIONS, strict=False)
    def overload_extremum(
        first: types.Type, second: types.Type, *rest: types.Type
    ) -> Callable | None:
        if rest and find_widest_dual(first, second, *rest):
            return lambda first, second, *rest: extremum(extremum(first, second), *rest)
        return None


register_variadic_extremum(max)
register_variadic_extremum(min)
