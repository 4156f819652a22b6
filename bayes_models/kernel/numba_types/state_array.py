"""Bounds-checked arrays that hold a model's state between trials: the result of `task.table`.

A compiled array is a pointer and a shape, with no reference count to update in the trial loop; the
context that allocated it owns the memory. A negative index raises an error, because it is nearly
always an unhandled MISSED.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
)

from ...errors import ModelError
from .batch import Batch, find_batch_type, register_lowering
from .dual import PRIMITIVE_NUMBERS, Dual


class StateArray:
    """The interpreted state array, whose elements are read as `number_type`."""

    def __init__(self, shape: int | tuple[int, ...], initial: float, number_type: type) -> None:
        self._number_type = number_type
        self._elements = np.full(shape, float(initial))
        self.shape = self._elements.shape

    def __len__(self) -> int:
        return self.shape[0]

    def _validate_index(self, index: Any) -> tuple[int, ...]:
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) != len(self.shape):
            raise IndexError(
                f"a table of shape {self.shape} takes {len(self.shape)} indices; got {len(indices)}"
            )
        for axis_index, size in zip(indices, self.shape, strict=True):
            if not isinstance(axis_index, int | np.integer | np.bool_):
                raise IndexError(f"a table index must be an integer; got {axis_index!r}")
            if not 0 <= axis_index < size:
                hint = ". -1 is MISSED: skip missed trials first" if axis_index == -1 else ""
                raise IndexError(
                    f"index {axis_index} is outside a table of shape {self.shape}{hint}"
                )
        return tuple(map(int, indices))

    def __getitem__(self, index: Any) -> float:
        return self._number_type(self._elements[self._validate_index(index)])

    def __setitem__(self, index: Any, value: float) -> None:
        self._elements[self._validate_index(index)] = float(value)


class StateArrayType(types.Type):
    """The Numba type of a compiled state array."""

    def __init__(self, element_type: types.Type, dimension_count: int) -> None:
        self.element_type = element_type
        self.dimension_count = dimension_count
        super().__init__(f"StateArray({element_type}, {dimension_count})")


@register_model(StateArrayType)
class StateArrayModel(models.StructModel):
    def __init__(self, data_model_manager: Any, numba_type: StateArrayType) -> None:
        shape = types.UniTuple(types.intp, numba_type.dimension_count)
        super().__init__(
            data_model_manager,
            numba_type,
            [("elements", types.CPointer(numba_type.element_type)), ("shape", shape)],
        )


make_attribute_wrapper(StateArrayType, "shape", "shape")


def pack_state_array(builder: ir.IRBuilder, elements: ir.Value, sizes: list[ir.Value]) -> ir.Value:
    return cgutils.make_anonymous_struct(builder, [elements, cgutils.pack_array(builder, sizes)])


def count_indices(index: types.Type) -> int | None:
    """Return the number of integers in `index`, or None if a component is not an integer."""
    components = list(index) if isinstance(index, types.BaseTuple) else [index]
    are_integers = all(
        isinstance(component, types.Integer | types.Boolean) for component in components
    )
    return len(components) if are_integers else None


def unpack_indices(
    context: Any, builder: ir.IRBuilder, numba_type: Any, index: Any
) -> list[ir.Value]:
    if not isinstance(numba_type, types.BaseTuple):
        return [context.cast(builder, index, numba_type, types.intp)]
    components = zip(cgutils.unpack_tuple(builder, index), numba_type, strict=True)
    return [
        context.cast(builder, component, component_type, types.intp)
        for component, component_type in components
    ]


def emit_element_pointer(
    context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
) -> ir.Value:
    """Emit bounds checks, and return a pointer to the indexed element."""
    sizes = cgutils.unpack_tuple(builder, builder.extract_value(arguments[0], 1))
    indices = unpack_indices(context, builder, signature.args[1], arguments[1])
    offset = cgutils.intp_t(0)
    for index, size in zip(indices, sizes, strict=True):
        with builder.if_then(builder.icmp_unsigned(">=", index, size), likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("table index out of bounds",))
        offset = builder.add(builder.mul(offset, size), index)
    return builder.gep(builder.extract_value(arguments[0], 0), [offset], inbounds=True)


def is_valid_index(index: types.Type, array: types.Type) -> bool:
    return isinstance(array, StateArrayType) and count_indices(index) == array.dimension_count


@type_callable(operator.getitem)
def type_getitem(context: Any) -> Callable:
    return lambda array, index: array.element_type if is_valid_index(index, array) else None


@lower_builtin(operator.getitem, StateArrayType, types.Any)
def lower_getitem(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    return builder.load(emit_element_pointer(context, builder, signature, arguments))


def validate_element_width(element_type: types.Type, value: types.Type) -> None:
    if (
        isinstance(element_type, Dual)
        and isinstance(value, Dual)
        and value.width > element_type.width
    ):
        raise ModelError(
            "A task.narrow_table may depend only on the model's first four parameters, read by "
            "name. Put those first, or use task.table."
        )


@type_callable(operator.setitem)
def type_setitem(context: Any) -> Callable:
    def infer_result_type(array: Any, index: types.Type, value: types.Type) -> types.Type | None:
        if not is_valid_index(index, array):
            return None
        is_number = isinstance(value, (*PRIMITIVE_NUMBERS, type(array.element_type)))
        if not (is_number or find_batch_type(array.element_type, value) == array.element_type):
            return None
        validate_element_width(array.element_type, value)
        return types.none

    return infer_result_type


@lower_builtin(operator.setitem, StateArrayType, types.Any, types.Any)
def lower_setitem(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    value = context.cast(builder, arguments[2], signature.args[2], signature.args[0].element_type)
    builder.store(value, emit_element_pointer(context, builder, signature, arguments))
    return context.get_dummy_value()


@type_callable(len)
def type_length(context: Any) -> Callable:
    return lambda array: types.intp if isinstance(array, StateArrayType) else None


@lower_builtin(len, StateArrayType)
def lower_length(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    return builder.extract_value(arguments[0], [1, 0])


def get_element(matrix: Any, row: int, column: int) -> float:
    """Return `matrix[row, column]` without bounds checks. The indices must be valid."""
    return matrix[row, column]


@type_callable(get_element)
def type_get_element(context: Any) -> Callable:
    return lambda matrix, row, column: matrix.element_type(matrix, types.intp, types.intp)


def emit_matrix_pointer(builder: ir.IRBuilder, matrix: Any, row: Any, column: Any) -> ir.Value:
    offset = builder.add(builder.mul(row, builder.extract_value(matrix, [1, 1])), column)
    return builder.gep(builder.extract_value(matrix, 0), [offset], inbounds=True)


@lower_builtin(get_element, StateArrayType, types.intp, types.intp)
def lower_get_element(
    context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
) -> ir.Value:
    return builder.load(emit_matrix_pointer(builder, *arguments))


def get_lanes(matrix: Any, row: int, column: int) -> Any:
    """Return the batch that starts at `matrix[row, column]`. Compiled code only, unchecked."""
    raise NotImplementedError


def add_lanes(matrix: Any, row: int, column: int, addend: Any) -> None:
    """Add `addend` to `get_lanes(matrix, row, column)`. Compiled code only, unchecked."""
    raise NotImplementedError


def get_lane_type(matrix: StateArrayType, *other_types: types.Type) -> Batch:
    return Batch(matrix.element_type.bitwidth)


def lower_lane_access(
    context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
) -> ir.Value:
    batch_type = get_lane_type(*signature.args)
    pointer_type = context.get_value_type(batch_type).as_pointer()
    pointer = builder.bitcast(emit_matrix_pointer(builder, *arguments[:3]), pointer_type)
    lanes = builder.load(pointer, align=batch_type.bit_width // 8)
    if signature.return_type != types.none:
        return lanes
    addend = context.cast(builder, arguments[3], signature.args[3], batch_type)
    builder.store(builder.fadd(lanes, addend), pointer, align=batch_type.bit_width // 8)
    return context.get_dummy_value()


register_lowering(get_lanes, get_lane_type, lower_lane_access)
register_lowering(add_lanes, lambda matrix, row, column, addend: types.none, lower_lane_access)
