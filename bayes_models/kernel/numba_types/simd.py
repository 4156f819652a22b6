"""SIMD vectors of eight floats, which hold the nodes of a quadrature rule.

In interpreted code a vector is a NumPy array, so one function accepts floats, arrays and vectors.
"""

import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from .dual import FAST_MATH, LANE_INDEX, PRIMITIVE_NUMBERS, broadcast_scalar

# This is a float or a SIMD vector, which has the operators +, - and *.
type Lanes = float

LANE_COUNT = 8
VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)


class SimdVectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("SimdVector")


@register_model(SimdVectorType)
class SimdVectorModel(models.PrimitiveModel):
    def __init__(self, data_model_manager: Any, numba_type: SimdVectorType) -> None:
        super().__init__(data_model_manager, numba_type, VECTOR)


def load_lanes(values: tuple[float, ...]) -> Any:
    """Return a vector whose lanes are the LANE_COUNT elements of `values`."""
    return np.array(values)


def clamp_min(x: Any, minimum: Any) -> Any:
    """Return the elementwise maximum of `x` and `minimum`, propagating NaN from `x`."""
    return np.maximum(x, minimum)


def reduce_sum(x: Any) -> float:
    return x.sum()


def reduce_max(x: Any) -> float:
    return x.max()


def compute_power_of_two(shifted: Any) -> Any:
    """Return 2 ** n, where n is the integer in the low bits of `shifted`. Compiled code only."""
    raise NotImplementedError


def register_simd_function(
    function: Callable,
    emit_operation: Callable,
    operand_count: int,
    accepts_scalars: bool,
    result_type: Any = None,
) -> None:
    """Register `function` for vectors, and also for all-scalar operands if `accepts_scalars`.

    If any operand is a vector, the scalar operands are broadcast before `emit_operation` is called.
    """

    def infer_result_type(*numba_types: types.Type) -> types.Type | None:
        if len(numba_types) != operand_count or not all(
            isinstance(numba_type, (SimdVectorType, *PRIMITIVE_NUMBERS))
            for numba_type in numba_types
        ):
            return None
        if SimdVectorType() in numba_types:
            return result_type or SimdVectorType()
        return types.float64 if accepts_scalars else None

    def lower_operation(
        context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
    ) -> ir.Value:
        def cast_operand(numba_type: types.Type, value: ir.Value) -> ir.Value:
            if numba_type == SimdVectorType():
                return value
            value = context.cast(builder, value, numba_type, types.float64)
            return (
                broadcast_scalar(builder, value, LANE_COUNT)
                if SimdVectorType() in signature.args
                else value
            )

        return emit_operation(builder, *map(cast_operand, signature.args, arguments, strict=True))

    fixed_arity_typer = (
        (lambda x: infer_result_type(x))
        if operand_count == 1
        else lambda x, y: infer_result_type(x, y)
    )
    type_callable(function)(lambda context: fixed_arity_typer)
    for numba_types in product([SimdVectorType, *PRIMITIVE_NUMBERS], repeat=operand_count):
        if accepts_scalars or SimdVectorType in numba_types:
            lower_builtin(function, *numba_types)(lower_operation)


def emit_maximum(builder: ir.IRBuilder, x: ir.Value, minimum: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", x, minimum), minimum, x)


def make_reduction_emitter(emit_combination: Callable) -> Callable:
    """Return an emitter that reduces a vector's lanes pairwise with `emit_combination`."""

    def emit_reduction(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        for distance in (4, 2, 1):
            permutation = ir.VectorType(LANE_INDEX, LANE_COUNT)(
                [lane ^ distance for lane in range(LANE_COUNT)]
            )
            x = emit_combination(builder, x, builder.shuffle_vector(x, x, permutation))
        return builder.extract_element(x, LANE_INDEX(0))

    return emit_reduction


def emit_power_of_two(builder: ir.IRBuilder, shifted: ir.Value) -> ir.Value:
    integer_type = ir.IntType(64)
    bits_type = ir.VectorType(integer_type, LANE_COUNT) if shifted.type == VECTOR else integer_type
    biased = builder.add(builder.bitcast(shifted, bits_type), bits_type(1023))
    return builder.bitcast(builder.shl(biased, bits_type(52)), shifted.type)


for _operations, _instruction in [
    ((operator.add, operator.iadd), ir.IRBuilder.fadd),
    ((operator.sub, operator.isub), ir.IRBuilder.fsub),
    ((operator.mul, operator.imul), ir.IRBuilder.fmul),
]:
    for _operation in _operations:
        register_simd_function(
            _operation, partial(_instruction, flags=FAST_MATH), 2, accepts_scalars=False
        )
register_simd_function(operator.neg, ir.IRBuilder.fneg, 1, accepts_scalars=False)
register_simd_function(clamp_min, emit_maximum, 2, accepts_scalars=True)
register_simd_function(compute_power_of_two, emit_power_of_two, 1, accepts_scalars=True)
register_simd_function(
    reduce_sum,
    make_reduction_emitter(ir.IRBuilder.fadd),
    1,
    accepts_scalars=False,
    result_type=types.float64,
)
register_simd_function(
    reduce_max,
    make_reduction_emitter(emit_maximum),
    1,
    accepts_scalars=False,
    result_type=types.float64,
)


@type_callable(load_lanes)
def type_load_lanes(context: Any) -> Callable:
    return lambda values: (
        SimdVectorType() if values == types.UniTuple(types.float64, LANE_COUNT) else None
    )


@lower_builtin(load_lanes, types.UniTuple)
def lower_load_lanes(
    context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
) -> ir.Value:
    vector = VECTOR(ir.Undefined)
    for lane in range(LANE_COUNT):
        vector = builder.insert_element(
            vector, builder.extract_value(arguments[0], lane), LANE_INDEX(lane)
        )
    return vector


PRIMITIVES = (load_lanes, clamp_min, reduce_sum, reduce_max)
