"""Elementary functions of batches.

The C library has no vector functions, so `exp` and `log` are emitted as LLVM instructions. The
rarer functions call the C library once for each lane.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.extending import overload

from .batch import (
    BATCH_WIDTH,
    Batch,
    broadcast_value,
    emit_any_lane,
    find_batch_type,
    get_lane,
    has_any_lane,
    register_lane_operation,
    replace_lane,
)
from .dual import FAST_MATH
from .math import JIT_OPTIONS, LOG2_E, LOG_2_HIGH, LOG_2_LOW, compute_exp_nonpositive
from .simd import clamp_min, emit_maximum


@cache
def fit_exp_coefficients(degree: int) -> tuple[float, ...]:
    """Return a near-minimax polynomial for exp(x), |x| <= log(2) / 2, whose constant term is 1."""
    series = np.polynomial.Polynomial([1 / math.factorial(n) for n in range(1, 20)])
    domain = [-math.log(2) / 2, math.log(2) / 2]
    truncated = series.convert(domain, np.polynomial.Chebyshev).cutdeg(degree - 1)
    return (1.0, *truncated.convert(kind=np.polynomial.Polynomial).coef.tolist())


class FloatFormat(NamedTuple):
    """An IEEE 754 format, and the approximations that reach its precision."""

    bit_width: int
    mantissa_bits: int
    exponent_bias: int
    min_exponent: float  # `compute_exp_nonpositive` clamps its argument to this.
    exp_degree: int
    fast_exp_degree: int
    log_term_count: int

    @property
    def bits_type(self) -> ir.VectorType:
        return ir.VectorType(ir.IntType(self.bit_width), BATCH_WIDTH)

    @property
    def rounding_constant(self) -> float:
        """Adding this rounds a float to an integer, which is stored in the sum's low bits."""
        return 1.5 * 2.0**self.mantissa_bits


FORMATS = {
    ir.DoubleType(): FloatFormat(64, 52, 1023, -700.0, 11, 9, 10),
    ir.FloatType(): FloatFormat(32, 23, 127, -80.0, 6, 5, 5),
}


def emit_multiply_add(builder: ir.IRBuilder, x: ir.Value, factor: Any, addend: Any) -> ir.Value:
    """Return `x * factor + addend`. The last two may be Python floats."""
    factor, addend = (y if isinstance(y, ir.Value) else x.type(y) for y in (factor, addend))
    return builder.fadd(builder.fmul(x, factor, flags=FAST_MATH), addend, flags=FAST_MATH)


def emit_polynomial(builder: ir.IRBuilder, coefficients: Sequence[float], x: ir.Value) -> ir.Value:
    """Evaluate `coefficients`, in increasing order of degree, by Horner's scheme.

    A batch spans several registers, whose independent chains hide the scheme's latency.
    """
    result = x.type(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = emit_multiply_add(builder, x, result, coefficient)
    return result


def emit_intrinsic(name: str, builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
    vector_type = operands[0].type
    full_name = f"llvm.{name}.v{BATCH_WIDTH}f{FORMATS[vector_type.element].bit_width}"
    signature = ir.FunctionType(vector_type, [vector_type] * len(operands))
    function = builder.module.globals.get(full_name) or ir.Function(
        builder.module, signature, full_name
    )
    return builder.call(function, operands)


def emit_as_function(emit_body: Callable) -> Callable:
    """Return an emitter that calls `emit_body` as an LLVM function, defined once in each module."""

    @wraps(emit_body)
    def emit_call(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        name = f"bayes_models_{emit_body.__name__}_{x.type.element}"
        function = builder.module.globals.get(name)
        if function is None:
            function = ir.Function(builder.module, ir.FunctionType(x.type, [x.type]), name)
            function.linkage = "internal"
            body_builder = ir.IRBuilder(function.append_basic_block())
            body_builder.ret(emit_body(body_builder, function.args[0]))
        return builder.call(function, [x])

    return emit_call


def emit_normal_exp(builder: ir.IRBuilder, x: ir.Value, is_precise: bool = True) -> ir.Value:
    """Return exp(`x`), which must be a normal float or NaN.

    Unless `is_precise`, the relative error is up to 1e-13 in double precision.
    """
    float_format = FORMATS[x.type.element]
    bits_type = float_format.bits_type
    offset = float_format.rounding_constant + float_format.exponent_bias
    shifted = emit_multiply_add(builder, x, LOG2_E, offset)
    binary_exponent = builder.fsub(shifted, x.type(offset))
    remainder = x
    for part in (LOG_2_HIGH, LOG_2_LOW) if is_precise else (math.log(2),):
        remainder = emit_multiply_add(builder, binary_exponent, -part, remainder)
    power_bits = builder.shl(
        builder.bitcast(shifted, bits_type), bits_type(float_format.mantissa_bits)
    )
    degree = float_format.exp_degree if is_precise else float_format.fast_exp_degree
    mantissa = emit_polynomial(builder, fit_exp_coefficients(degree), remainder)
    return builder.fmul(mantissa, builder.bitcast(power_bits, x.type))


def emit_exp_nonpositive(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    minimum = x.type(FORMATS[x.type.element].min_exponent)
    return emit_normal_exp(builder, emit_maximum(builder, x, minimum), is_precise=False)


@emit_as_function
def emit_exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    limit = x.type(-FORMATS[x.type.element].min_exponent)
    is_extreme = builder.fcmp_ordered(">", emit_intrinsic("fabs", builder, x), limit)
    with builder.if_then(emit_any_lane(builder, is_extreme), likely=False):
        # The square overflows and underflows where the result does.
        half = emit_maximum(builder, builder.fmul(x, x.type(0.5)), builder.fneg(limit))
        half = builder.select(builder.fcmp_ordered(">", half, limit), limit, half)
        root = emit_normal_exp(builder, half)
        builder.ret(builder.fmul(root, root))
    return emit_normal_exp(builder, x)


@emit_as_function
def emit_log(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    float_format = FORMATS[x.type.element]
    bits_type = float_format.bits_type
    is_normal = builder.and_(
        builder.fcmp_ordered(">=", x, x.type(2.0 ** (1 - float_format.exponent_bias))),
        builder.fcmp_ordered("<", x, x.type(math.inf)),
    )
    with builder.if_then(emit_any_lane(builder, builder.not_(is_normal)), likely=False):
        builder.ret(emit_intrinsic("log", builder, x))
    # Subtracting these bits splits `x` into a power of 2 and a mantissa in [sqrt(1/2), sqrt(2)).
    lower_bound = builder.bitcast(x.type(math.sqrt(0.5)), bits_type)
    offset = builder.sub(builder.bitcast(x, bits_type), lower_bound)
    mantissa_bits = builder.and_(offset, bits_type(2**float_format.mantissa_bits - 1))
    mantissa = builder.bitcast(builder.add(mantissa_bits, lower_bound), x.type)
    biased = builder.add(offset, builder.bitcast(x.type(1.0), bits_type))
    rounding_constant = float_format.rounding_constant
    exponent_bits = builder.or_(
        builder.lshr(biased, bits_type(float_format.mantissa_bits)),
        builder.bitcast(x.type(rounding_constant), bits_type),
    )
    exponent = builder.fsub(
        builder.bitcast(exponent_bits, x.type),
        x.type(rounding_constant + float_format.exponent_bias),
    )
    # This is the series of log(mantissa) = 2 atanh(ratio).
    ratio = builder.fdiv(builder.fsub(mantissa, x.type(1.0)), builder.fadd(mantissa, x.type(1.0)))
    coefficients = [2 / (2 * n + 1) for n in range(float_format.log_term_count)]
    series = emit_polynomial(builder, coefficients, builder.fmul(ratio, ratio))
    return emit_multiply_add(builder, exponent, math.log(2), builder.fmul(ratio, series))


register_lane_operation((compute_exp_nonpositive,), emit_exp_nonpositive)
register_lane_operation((clamp_min,), emit_maximum)
register_lane_operation((math.exp, np.exp), emit_exp)
register_lane_operation((math.log, np.log), emit_log)
register_lane_operation((abs, math.fabs, np.abs), partial(emit_intrinsic, "fabs"))
register_lane_operation((math.sqrt, np.sqrt), partial(emit_intrinsic, "sqrt"))


def register_lane_loop(functions: tuple[Callable, ...]) -> None:
    """Extend the equivalent unary `functions` to batches, by a scalar call for each lane."""
    float_function = functions[0]

    def apply_to_lanes(x: Any) -> Any:
        for lane in range(BATCH_WIDTH):
            x = replace_lane(x, lane, float_function(get_lane(x, lane)))
        return x

    for function in functions:
        overload(function, jit_options=JIT_OPTIONS, strict=False)(
            lambda x: apply_to_lanes if isinstance(x, Batch) else None
        )


register_lane_loop((math.expm1, np.expm1))
register_lane_loop((math.log1p, np.log1p))
register_lane_loop((math.tanh, np.tanh))
register_lane_loop((math.sin, np.sin))
register_lane_loop((math.cos, np.cos))
register_lane_loop((math.erf,))
register_lane_loop((math.erfc,))


def compute_batch_power(base: Any, exponent: Any) -> Any:
    result = broadcast_value(0.0, base, exponent)
    if not has_any_lane(exponent != 2):
        return result + base * base
    if not has_any_lane(base <= 0):
        return result + math.exp(exponent * math.log(base))
    for lane in range(BATCH_WIDTH):
        result = replace_lane(result, lane, get_lane(base, lane) ** get_lane(exponent, lane))
    return result


for _function in (operator.pow, operator.ipow, pow, math.pow):
    overload(_function, jit_options=JIT_OPTIONS, strict=False)(
        lambda base, exponent: compute_batch_power if find_batch_type(base, exponent) else None
    )
