"""Batches as a Numba type: one number for each of several parameter vectors, in SIMD lanes.

The parameter vectors share one subject's trials, so indices and branches that depend only on the
data stay scalar. A comparison of batches gives a mask. `select`, `has_any_lane` and `get_lane`
also accept scalars, so one function can serve every mode.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

from .dual import COMPARISONS, PRIMITIVE_NUMBERS, apply_chain_rule, broadcast_scalar, get_primal

BATCH_WIDTH = 16
MASK_BITS = ir.IntType(BATCH_WIDTH)


class DivergentBranch(Exception):
    """The lanes of a batch disagree on a branch that has no lane-wise form."""


class LaneType(types.Type):
    """A type with BATCH_WIDTH lanes, in a mode whose floats have `bit_width` bits."""

    def __init__(self, bit_width: int) -> None:
        self.bit_width = bit_width
        super().__init__(f"{type(self).__name__}{bit_width}")

    def unify(self, context: Any, other: types.Type) -> types.Type | None:
        return find_common_type(self, other)

    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if find_common_type(self, other) == self else None


class Batch(LaneType):
    """A vector of floats."""


class Mask(LaneType):
    """A vector of Booleans."""


@register_model(Batch)
@register_model(Mask)
class LaneModel(models.PrimitiveModel):
    def __init__(self, data_model_manager: Any, numba_type: LaneType) -> None:
        float_type = ir.DoubleType() if numba_type.bit_width == 64 else ir.FloatType()
        element_type = ir.IntType(1) if isinstance(numba_type, Mask) else float_type
        super().__init__(data_model_manager, numba_type, ir.VectorType(element_type, BATCH_WIDTH))


def find_batch_type(*numba_types: types.Type) -> Batch | None:
    """Return the type of arithmetic on `numba_types`, if all are numbers and any has lanes."""
    if not all(isinstance(x, (LaneType, *PRIMITIVE_NUMBERS)) for x in numba_types):
        return None
    bit_widths = [x.bit_width for x in numba_types if isinstance(x, LaneType)]
    return Batch(max(bit_widths)) if bit_widths else None


def find_mask_type(*numba_types: types.Type) -> Mask | None:
    """Return the type of a comparison of `numba_types`, if all are numbers and any has lanes."""
    batch_type = find_batch_type(*numba_types)
    return None if batch_type is None else Mask(batch_type.bit_width)


def find_logical_type(*numba_types: types.Type) -> Mask | None:
    are_logical = all(isinstance(x, Mask | types.Boolean) for x in numba_types)
    return find_mask_type(*numba_types) if are_logical else None


def find_common_type(*numba_types: types.Type) -> LaneType | None:
    return find_logical_type(*numba_types) or find_batch_type(*numba_types)


def cast_to_lanes(
    context: Any, builder: ir.IRBuilder, source_type: Any, target_type: LaneType, value: ir.Value
) -> ir.Value:
    vector_type = context.get_value_type(target_type)
    if not isinstance(source_type, LaneType):
        float_type = types.Float(f"float{target_type.bit_width}")
        element_type = types.boolean if isinstance(target_type, Mask) else float_type
        element = context.cast(builder, value, source_type, element_type)
        return broadcast_scalar(builder, element, BATCH_WIDTH)
    if value.type == vector_type:
        return value
    if isinstance(target_type, Mask):
        return builder.fcmp_unordered("!=", value, value.type(None))
    if isinstance(source_type, Mask):
        return builder.select(value, vector_type(1.0), vector_type(0.0))
    is_widened = target_type.bit_width > source_type.bit_width
    return (builder.fpext if is_widened else builder.fptrunc)(value, vector_type)


for _source_type in (*PRIMITIVE_NUMBERS, types.IntegerLiteral, types.BooleanLiteral, LaneType):
    lower_cast(_source_type, LaneType)(cast_to_lanes)


def emit_any_lane(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.icmp_unsigned("!=", builder.bitcast(mask, MASK_BITS), MASK_BITS(0))


@lower_cast(Mask, types.Boolean)
def cast_to_branch_condition(
    context: Any, builder: ir.IRBuilder, source_type: Any, target_type: Any, mask: ir.Value
) -> ir.Value:
    """Return the Boolean that all lanes share, or raise `DivergentBranch`."""
    is_any_true = emit_any_lane(builder, mask)
    is_any_false = emit_any_lane(builder, builder.not_(mask))
    with builder.if_then(builder.and_(is_any_true, is_any_false), likely=False):
        context.call_conv.return_user_exc(builder, DivergentBranch, ())
    return is_any_true


def register_lowering(function: Callable, infer_result_type: Callable, lower: Callable) -> None:
    """Implement `function` by `lower`, for the arguments that `infer_result_type` accepts."""

    def implementation_key() -> None:
        """Distinguish this implementation from the others of `function`."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple, keywords: dict) -> Any:
            result_type = None if keywords else infer_result_type(*arguments)
            return None if result_type is None else result_type(*arguments)

        def get_impl_key(self, signature: Any) -> Callable:
            return implementation_key

    infer_global(function, types.Function(Template))
    lower_builtin(implementation_key, types.VarArg(types.Any))(lower)


def register_lane_operation(
    functions: tuple[Callable, ...],
    emit_operation: Callable,
    find_operand_type: Callable = find_batch_type,
    find_result_type: Callable | None = None,
) -> None:
    """Extend the equivalent `functions` to lanes, with their operands cast to one type."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        operand_type = find_operand_type(*signature.args)
        operands = [
            context.cast(builder, value, numba_type, operand_type)
            for value, numba_type in zip(arguments, signature.args, strict=True)
        ]
        return emit_operation(builder, *operands)

    for function in functions:
        register_lowering(function, find_result_type or find_operand_type, lower)


def make_comparison_emitter(symbol: str) -> Callable:
    compare = ir.IRBuilder.fcmp_unordered if symbol == "!=" else ir.IRBuilder.fcmp_ordered
    return lambda builder, left, right: compare(builder, symbol, left, right)


def make_extremum_emitter(symbol: str) -> Callable:
    """Return an emitter of `max` or `min` that treats NaN as Python does."""

    def emit_extremum(builder: ir.IRBuilder, result: ir.Value, *others: ir.Value) -> ir.Value:
        for other in others:
            result = builder.select(builder.fcmp_ordered(symbol, other, result), other, result)
        return result

    return emit_extremum


# These instructions inherit the fast-math flags of the function that contains them.
register_lane_operation((operator.add, operator.iadd), ir.IRBuilder.fadd)
register_lane_operation((operator.sub, operator.isub), ir.IRBuilder.fsub)
register_lane_operation((operator.mul, operator.imul), ir.IRBuilder.fmul)
register_lane_operation((operator.truediv, operator.itruediv), ir.IRBuilder.fdiv)
register_lane_operation((operator.neg,), ir.IRBuilder.fneg)
register_lane_operation((operator.pos, get_primal), lambda builder, x: x)
register_lane_operation((apply_chain_rule,), lambda builder, number, value, derivative: value)
register_lane_operation((max,), make_extremum_emitter(">"))
register_lane_operation((min,), make_extremum_emitter("<"))
for _operation, _symbol in COMPARISONS.items():
    register_lane_operation(
        (_operation,), make_comparison_emitter(_symbol), find_result_type=find_mask_type
    )
register_lane_operation((operator.truth,), lambda builder, x: x, find_mask_type)
register_lane_operation((operator.not_,), ir.IRBuilder.not_, find_mask_type)
register_lane_operation((operator.and_, operator.iand), ir.IRBuilder.and_, find_logical_type)
register_lane_operation((operator.or_, operator.ior), ir.IRBuilder.or_, find_logical_type)
register_lane_operation((operator.xor, operator.ixor), ir.IRBuilder.xor, find_logical_type)


@lower_builtin(bool, LaneType)
def lower_bool(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    """Convert to a mask. Numba types `bool` as it types `operator.truth`."""
    return context.cast(builder, arguments[0], signature.args[0], signature.return_type)


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `condition` holds, and `if_false` in the others."""
    return if_true if condition else if_false


def infer_selection_type(condition: Any, if_true: Any, if_false: Any) -> types.Type | None:
    """Return the type of `select`. Tuples are selected element by element."""
    if isinstance(if_true, types.BaseTuple) and isinstance(if_false, types.BaseTuple):
        if len(if_true) != len(if_false):
            return None
        pairs = zip(if_true, if_false, strict=True)
        element_types = [infer_selection_type(condition, *pair) for pair in pairs]
        return None if None in element_types else types.BaseTuple.from_types(element_types)
    if if_true == if_false == types.none:
        return types.none
    if all(isinstance(x, PRIMITIVE_NUMBERS) for x in (condition, if_true, if_false)):
        return types.float64
    return find_common_type(condition, if_true, if_false)


def lower_select(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    def emit_selection(result_type: Any, if_true: ir.Value, if_false: ir.Value) -> ir.Value:
        if result_type == types.none:
            return if_true
        if not isinstance(result_type, types.BaseTuple):
            return builder.select(arguments[0], if_true, if_false)
        elements = [
            emit_selection(
                element_type,
                builder.extract_value(if_true, index),
                builder.extract_value(if_false, index),
            )
            for index, element_type in enumerate(result_type)
        ]
        return context.make_tuple(builder, result_type, elements)

    operands = [
        context.cast(builder, value, numba_type, signature.return_type)
        for value, numba_type in zip(arguments[1:], signature.args[1:], strict=True)
    ]
    return emit_selection(signature.return_type, *operands)


def has_any_lane(condition: Any) -> bool:
    """Return whether `condition` holds in at least one lane."""
    return bool(condition)


def lower_any_lane(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    has_lanes = isinstance(signature.args[0], Mask)
    return emit_any_lane(builder, arguments[0]) if has_lanes else arguments[0]


def get_lane(number: Any, lane: int) -> float:
    """Return the float in `lane` of `number`. A scalar has the same value in every lane."""
    return number


def lower_get_lane(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    number_type = signature.args[0]
    if not isinstance(number_type, LaneType):
        return context.cast(builder, arguments[0], number_type, types.float64)
    vector = context.cast(builder, arguments[0], number_type, Batch(64))
    return builder.extract_element(vector, arguments[1])


def replace_lane(number: Any, lane: int, value: float) -> Any:
    """Return a copy of the batch `number` with `value` in `lane`. Compiled code only."""
    raise NotImplementedError


def lower_replace_lane(
    context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
) -> ir.Value:
    vector = context.cast(builder, arguments[0], signature.args[0], Batch(64))
    vector = builder.insert_element(vector, arguments[2], arguments[1])
    return context.cast(builder, vector, Batch(64), signature.return_type)


def broadcast_value(value: float, *templates: Any) -> Any:
    """Return a batch of the type of `templates`, with `value` in every lane."""
    return value


register_lowering(select, infer_selection_type, lower_select)
register_lowering(has_any_lane, lambda condition: types.boolean, lower_any_lane)
register_lowering(get_lane, lambda number, lane: types.float64, lower_get_lane)
register_lowering(replace_lane, find_batch_type, lower_replace_lane)
register_lane_operation((broadcast_value,), lambda builder, value, *templates: value)

PRIMITIVES = (select, has_any_lane, get_lane, replace_lane, broadcast_value)
