"""The compiled implementations of the abstract methods of `TaskContext`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload_method

from ..context import MISSED
from .context import ContextType, ParametersType, view_parameters
from .math import JIT_OPTIONS
from .state_array import (
    StateArrayType,
    count_indices,
    pack_state_array,
    unpack_indices,
    validate_element_width,
)

if TYPE_CHECKING:
    from ..frozen_source import FrozenSource

CACHE_LINE_BYTES = 64
MAX_ELEMENTS = 10**7


@intrinsic
def allocate_state_array(
    context: Any, task: ContextType, shape: Any, initial: Any, type_reference: Any
) -> tuple | None:
    """Allocate a state array of `shape` on the heap, filled with `initial`.

    The blocks of `task` form a linked list: each starts with the address of the previous block.
    """
    dimension_count = count_indices(shape)
    element_type = type_reference.instance_type
    if dimension_count is None:
        return None
    validate_element_width(element_type, initial)

    def generate_code(
        context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
    ) -> ir.Value:
        size_type = cgutils.intp_t
        llvm_element_type = context.get_value_type(element_type)
        sizes = unpack_indices(context, builder, shape, arguments[1])
        element_count = size_type(1)
        for size in sizes:
            element_count = builder.mul(element_count, size)
            exceeds_limit = [
                builder.icmp_unsigned(">", count, size_type(MAX_ELEMENTS))
                for count in (size, element_count)
            ]
            with builder.if_then(builder.or_(*exceeds_limit), likely=False):
                message = f"a table must have between 0 and {MAX_ELEMENTS:,} elements"
                context.call_conv.return_user_exc(builder, ValueError, (message,))
        alignment = max(CACHE_LINE_BYTES, context.get_abi_alignment(llvm_element_type))
        element_bytes = builder.mul(
            element_count, size_type(context.get_abi_sizeof(llvm_element_type))
        )
        block = context.nrt.allocate(builder, builder.add(element_bytes, size_type(2 * alignment)))
        last_block_pointer = task.emit_field_pointer(builder, arguments[0], "_last_block")
        builder.store(
            builder.load(last_block_pointer), builder.bitcast(block, last_block_pointer.type)
        )
        builder.store(block, last_block_pointer)
        end_of_header = builder.add(builder.ptrtoint(block, size_type), size_type(8))
        padding = builder.and_(builder.neg(end_of_header), size_type(alignment - 1))
        first_element = builder.gep(block, [builder.add(padding, size_type(8))], inbounds=True)
        elements = builder.bitcast(first_element, llvm_element_type.as_pointer())
        with cgutils.for_range(builder, element_count) as loop:
            builder.store(arguments[2], builder.gep(elements, [loop.index]))
        return pack_state_array(builder, elements, sizes)

    array_type = StateArrayType(element_type, dimension_count)
    return array_type(task, shape, element_type, type_reference), generate_code


@intrinsic
def free_state_arrays(context: Any, task: ContextType) -> tuple:
    """Free every state array that `task` has allocated."""

    def generate_code(
        context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
    ) -> ir.Value:
        last_block_pointer = task.emit_field_pointer(builder, arguments[0], "_last_block")
        condition_block, body_block, exit_block = (builder.append_basic_block() for _ in range(3))
        builder.branch(condition_block)
        builder.position_at_end(condition_block)
        block = builder.load(last_block_pointer)
        builder.cbranch(cgutils.is_null(builder, block), exit_block, body_block)
        builder.position_at_end(body_block)
        builder.store(
            builder.load(builder.bitcast(block, last_block_pointer.type)), last_block_pointer
        )
        context.nrt.free(builder, block)
        builder.branch(condition_block)
        builder.position_at_end(exit_block)
        return context.get_dummy_value()

    return types.none(task), generate_code


def overload_context_method(name: str) -> Callable:
    return overload_method(
        ContextType, name, jit_options=JIT_OPTIONS, prefer_literal=True, strict=False
    )


@overload_context_method("table")
def overload_table(task: ContextType, shape: Any, initial: Any) -> Callable:
    element_type = task.number_type
    return lambda task, shape, initial: allocate_state_array(task, shape, initial, element_type)


@overload_context_method("narrow_table")
def overload_narrow_table(task: ContextType, shape: Any, initial: Any) -> Callable:
    element_type = task.narrow_type
    return lambda task, shape, initial: allocate_state_array(task, shape, initial, element_type)


@overload_context_method("_bind_parameters")
def overload_bind_parameters(task: ContextType, p: ParametersType) -> Callable:
    def bind_parameters(task: Any, p: Any) -> None:
        task._parameters = view_parameters(p)

    return bind_parameters


@overload_context_method("_draw_uniform")
def overload_draw_uniform(task: ContextType) -> Callable:
    return lambda task: np.random.random()


def register_constant_method(name: str, lookup: Callable[[FrozenSource, str], int]) -> None:
    """Register method `name`, which maps a string literal to an integer at compile time."""

    @overload_context_method(name)
    def overload_constant(task: ContextType, text: types.Type) -> Callable | None:
        if not isinstance(text, types.StringLiteral):
            return None
        constant = lookup(task.source, text.literal_value)
        return lambda task, text: constant


register_constant_method("_get_column_index", lambda source, name: source.get_column_index(name))
register_constant_method("_count_columns", lambda source, name: source.count_columns(name))
register_constant_method("_get_output_row", lambda source, name: source.get_output_row(name))


@overload_context_method("_cast_value")
def overload_cast_value(task: ContextType, name: types.Type, value: types.Type) -> Callable | None:
    if not isinstance(name, types.StringLiteral):
        return None
    if name.literal_value in task.source.integer_columns:
        return lambda task, name, value: int(value if value == value else MISSED)
    return lambda task, name, value: value
