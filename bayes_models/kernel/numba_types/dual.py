"""Forward-mode dual numbers as a Numba type.

A dual number is a primal value and a tangent, which holds its derivatives with respect to the free
parameters. The tangent is one LLVM vector, so each operation on it is a SIMD instruction.
Arithmetic is lowered directly to LLVM, which compiles much faster than Python overloads. When
operands differ in width, the narrower tangent is padded with zeros at no run-time cost.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

from ...utils.types import Scalar

PRIMITIVE_NUMBERS = (types.Integer, types.Float, types.Boolean)
# The flags `nnan` and `ninf` are omitted, so that a NaN reaches the sampler.
FAST_MATH = ("contract", "nsz")
# These flags are for sums and products only: reassociation would break the inline exp's rounding.
REASSOCIATE = (*FAST_MATH, "reassoc")
LANE_INDEX = ir.IntType(32)


class Tangent(types.Type):
    """A SIMD vector of `width` derivatives."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Tangent{width}")


class Dual(types.Type):
    """A float with a tangent of `width` derivatives."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Dual{width}")

    # These two methods give `total` a single type in `total = 0; total += p.alpha`.
    def unify(self, context: Any, other: types.Type) -> Dual | None:
        return find_widest_dual(self, other)

    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if find_widest_dual(self, other) == self else None


@register_model(Tangent)
class TangentModel(models.PrimitiveModel):
    def __init__(self, data_model_manager: Any, numba_type: Tangent) -> None:
        super().__init__(
            data_model_manager, numba_type, ir.VectorType(ir.DoubleType(), numba_type.width)
        )


@register_model(Dual)
class DualModel(models.StructModel):
    def __init__(self, data_model_manager: Any, numba_type: Dual) -> None:
        members = [("value", types.float64), ("tangent", Tangent(numba_type.width))]
        super().__init__(data_model_manager, numba_type, members)


# This is a primal value and its tangent. A constant's tangent is None, and emits no instructions.
type DualParts = tuple[ir.Value, ir.Value | None]


def split_dual(
    context: Any, builder: ir.IRBuilder, numba_type: types.Type, number: ir.Value
) -> DualParts:
    """Return the primal value and the tangent of `number`."""
    if isinstance(numba_type, Dual):
        return builder.extract_value(number, 0), builder.extract_value(number, 1)
    return context.cast(builder, number, numba_type, types.float64), None


def join_dual(builder: ir.IRBuilder, parts: DualParts) -> ir.Value:
    return cgutils.make_anonymous_struct(builder, parts)


def broadcast_scalar(builder: ir.IRBuilder, scalar: ir.Value, width: int) -> ir.Value:
    """Return a vector with `scalar` in each of its `width` lanes."""
    undefined_vector = ir.VectorType(scalar.type, width)(ir.Undefined)
    first_lane = builder.insert_element(undefined_vector, scalar, LANE_INDEX(0))
    return builder.shuffle_vector(
        first_lane, undefined_vector, ir.VectorType(LANE_INDEX, width)(None)
    )


def resize_tangent(builder: ir.IRBuilder, tangent: ir.Value | None, width: int) -> ir.Value:
    """Truncate `tangent`, or pad it with zeros, to `width` lanes."""
    if tangent is None:
        return ir.VectorType(ir.DoubleType(), width)(None)
    source_lanes = [min(lane, tangent.type.count) for lane in range(width)]
    return builder.shuffle_vector(
        tangent, tangent.type(None), ir.VectorType(LANE_INDEX, width)(source_lanes)
    )


def pad_to_common_width(builder: ir.IRBuilder, *tangents: ir.Value | None) -> list[ir.Value]:
    width = max(tangent.type.count for tangent in tangents if tangent is not None)
    return [resize_tangent(builder, tangent, width) for tangent in tangents]


def scale_tangent(
    builder: ir.IRBuilder, tangent: ir.Value | None, factor: ir.Value
) -> ir.Value | None:
    if tangent is None:
        return None
    return builder.fmul(
        tangent, broadcast_scalar(builder, factor, tangent.type.count), flags=REASSOCIATE
    )


def add_tangents(builder: ir.IRBuilder, left: ir.Value | None, right: ir.Value | None) -> ir.Value:
    if left is None or right is None:
        return right if left is None else left
    return builder.fadd(*pad_to_common_width(builder, left, right), flags=REASSOCIATE)


def emit_negation(builder: ir.IRBuilder, number: DualParts) -> DualParts:
    value, tangent = number
    return builder.fneg(value), None if tangent is None else builder.fneg(tangent)


def emit_addition(builder: ir.IRBuilder, left: DualParts, right: DualParts) -> DualParts:
    value = builder.fadd(left[0], right[0], flags=REASSOCIATE)
    return value, add_tangents(builder, left[1], right[1])


def emit_subtraction(builder: ir.IRBuilder, left: DualParts, right: DualParts) -> DualParts:
    return emit_addition(builder, left, emit_negation(builder, right))


def emit_multiplication(builder: ir.IRBuilder, left: DualParts, right: DualParts) -> DualParts:
    tangent = add_tangents(
        builder,
        scale_tangent(builder, left[1], right[0]),
        scale_tangent(builder, right[1], left[0]),
    )
    return builder.fmul(left[0], right[0], flags=REASSOCIATE), tangent


def emit_division(builder: ir.IRBuilder, left: DualParts, right: DualParts) -> DualParts:
    quotient = builder.fdiv(left[0], right[0])
    numerator = add_tangents(
        builder, left[1], scale_tangent(builder, right[1], builder.fneg(quotient))
    )
    return quotient, scale_tangent(builder, numerator, builder.fdiv(ir.DoubleType()(1), right[0]))


def make_extremum_emitter(comparison: str) -> Callable[..., DualParts]:
    """Return an emitter of branch-free `max` or `min` that propagates NaN from either operand."""

    def emit_extremum(builder: ir.IRBuilder, left: DualParts, right: DualParts) -> DualParts:
        tangents = pad_to_common_width(builder, left[1], right[1])
        vector_type = tangents[0].type
        # Each lane has a distinct near-zero threshold, so that LLVM keeps the vector comparison.
        # It would compile a select on a scalar condition to an unpredictable branch.
        epsilon = 1e-305 if comparison == ">" else -1e-305
        thresholds = vector_type([epsilon * lane for lane in range(vector_type.count)])
        difference = broadcast_scalar(builder, builder.fsub(left[0], right[0]), vector_type.count)
        tangent = builder.select(
            builder.fcmp_ordered(comparison, difference, thresholds), *tangents
        )
        double = ir.DoubleType()
        name = "llvm.maximum" if comparison == ">" else "llvm.minimum"
        llvm_function = builder.module.declare_intrinsic(
            name, [double], ir.FunctionType(double, [double] * 2)
        )
        return builder.call(llvm_function, [left[0], right[0]], fastmath=FAST_MATH), tangent

    return emit_extremum


def find_widest_dual(*numba_types: types.Type) -> Dual | None:
    """Return the widest dual type, or None if no type is dual or any is not a number."""
    if not all(isinstance(numba_type, (Dual, *PRIMITIVE_NUMBERS)) for numba_type in numba_types):
        return None
    duals = [numba_type for numba_type in numba_types if isinstance(numba_type, Dual)]
    return max(duals, key=lambda dual: dual.width, default=None)


def register_binary_operation(
    operation: Callable, emit_operation: Callable, result_type: types.Type | None = None
) -> None:
    """Register `operation` for dual operands. The result type defaults to the widest of them."""

    @type_callable(operation)
    def make_typer(context: Any) -> Callable:
        def infer_result_type(left: types.Type, right: types.Type) -> types.Type | None:
            dual = find_widest_dual(left, right)
            return dual if dual is None or result_type is None else result_type

        return infer_result_type

    def lower_operation(
        context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
    ) -> ir.Value:
        operands = zip(signature.args, arguments, strict=True)
        emitted = emit_operation(
            builder, *(split_dual(context, builder, *operand) for operand in operands)
        )
        return join_dual(builder, emitted) if result_type is None else emitted

    lower_builtin(operation, Dual, Dual)(lower_operation)
    for primitive_type in PRIMITIVE_NUMBERS:
        lower_builtin(operation, Dual, primitive_type)(lower_operation)
        lower_builtin(operation, primitive_type, Dual)(lower_operation)


def register_comparison(operation: Callable, symbol: str) -> None:
    def emit_comparison(builder: ir.IRBuilder, left: DualParts, right: DualParts) -> ir.Value:
        compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        return compare(symbol, left[0], right[0])

    register_binary_operation(operation, emit_comparison, types.boolean)


ARITHMETIC: dict[Callable, Callable] = {
    operator.add: emit_addition,
    operator.iadd: emit_addition,
    operator.sub: emit_subtraction,
    operator.isub: emit_subtraction,
    operator.mul: emit_multiplication,
    operator.imul: emit_multiplication,
    operator.truediv: emit_division,
    operator.itruediv: emit_division,
    max: make_extremum_emitter(">"),
    min: make_extremum_emitter("<"),
}
COMPARISONS: dict[Callable, str] = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}
for _operation, _emitter in ARITHMETIC.items():
    register_binary_operation(_operation, _emitter)
for _operation, _symbol in COMPARISONS.items():
    register_comparison(_operation, _symbol)


def cast_to_dual(
    context: Any, builder: ir.IRBuilder, source_type: Any, dual: Dual, number: Any
) -> ir.Value:
    value, tangent = split_dual(context, builder, source_type, number)
    return join_dual(builder, (value, resize_tangent(builder, tangent, dual.width)))


for _source_type in (*PRIMITIVE_NUMBERS, types.IntegerLiteral, types.BooleanLiteral, Dual):
    lower_cast(_source_type, Dual)(cast_to_dual)


def get_primal(number: Scalar) -> float:
    """Return `number` without its derivatives."""
    return number


def apply_chain_rule(number: Scalar, value: float, derivative: float) -> Scalar:
    """Return f(`number`), given the `value` and the `derivative` of f at `number`."""
    return value


@type_callable(get_primal)
def type_get_primal(context: Any) -> Callable:
    return lambda number: types.float64 if isinstance(number, (Dual, *PRIMITIVE_NUMBERS)) else None


@lower_builtin(get_primal, types.Any)
def lower_get_primal(
    context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
) -> ir.Value:
    return split_dual(context, builder, signature.args[0], arguments[0])[0]


@type_callable(apply_chain_rule)
def type_chain_rule(context: Any) -> Callable:
    def infer_result_type(number: Any, value: Any, derivative: Any) -> types.Type | None:
        if not all(isinstance(x, (Dual, *PRIMITIVE_NUMBERS)) for x in (number, value, derivative)):
            return None
        return find_widest_dual(number) or types.float64

    return infer_result_type


@lower_builtin(apply_chain_rule, types.Any, types.Any, types.Any)
def lower_chain_rule(
    context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
) -> ir.Value:
    operands = zip(signature.args, arguments, strict=True)
    (_, tangent), (value, _), (derivative, _) = (
        split_dual(context, builder, *pair) for pair in operands
    )
    return (
        value
        if tangent is None
        else join_dual(builder, (value, scale_tangent(builder, tangent, derivative)))
    )


@intrinsic
def seed_tangent(context: Any, template: Dual, value: Any, derivative: Any, lane: Any) -> tuple:
    """Return a dual of the type of `template`, whose tangent is `derivative` in `lane` alone."""

    def generate_code(
        context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
    ) -> ir.Value:
        _, value, derivative, lane = arguments
        zeros = context.get_constant_null(Tangent(template.width))
        return join_dual(builder, (value, builder.insert_element(zeros, derivative, lane)))

    return template(template, types.float64, types.float64, types.intp), generate_code


@intrinsic
def get_derivative(context: Any, number: Dual, lane: Any) -> tuple:
    """Return the derivative in `lane` of the tangent of `number`."""

    def generate_code(
        context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
    ) -> ir.Value:
        return builder.extract_element(builder.extract_value(arguments[0], 1), arguments[1])

    return types.float64(number, types.intp), generate_code
