"""The compiled `task` and `p` arguments of a model function.

Each is a pointer to a structure on the driver's stack. After the model is inlined into the driver,
LLVM keeps their fields in registers. Each use of `p` loads the field again, so the ENTER_TRIAL
step can update trial-varying parameters.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload,
    register_model,
)

from ..context import ENTER_TRIAL, NARROW_WIDTH
from .batch import Batch
from .dual import Dual
from .math import JIT_OPTIONS
from .state_array import StateArrayType, pack_state_array

if TYPE_CHECKING:
    from ..frozen_source import FrozenSource

MATRIX = StateArrayType(types.float64, 2)


class StructPointerType(types.Type):
    """A pointer to a structure with named fields."""

    source: FrozenSource
    number_type: types.Type
    fields: dict[str, types.Type]

    @property
    def narrow_type(self) -> types.Type:
        """The type of a number that depends only on the first NARROW_WIDTH parameters."""
        is_wide = isinstance(self.number_type, Dual) and self.number_type.width > NARROW_WIDTH
        return (
            Dual(NARROW_WIDTH) if is_wide and self.source.uses_narrow_tables else self.number_type
        )

    def get_read_type(self, name: str) -> types.Type | None:
        return self.fields.get(name)

    def build_llvm_struct(self, data_model_manager: Any) -> ir.Type:
        members = [
            data_model_manager.lookup(numba_type).get_value_type()
            for numba_type in self.fields.values()
        ]
        return ir.LiteralStructType(members)

    def emit_field_pointer(self, builder: ir.IRBuilder, pointer: ir.Value, name: str) -> ir.Value:
        return cgutils.gep_inbounds(builder, pointer, 0, list(self.fields).index(name))


class ContextType(StructPointerType, types.IterableType):
    """The type of `task`, whose fields are the attributes of `TaskContext` and of its buffers."""

    def __init__(self, source: FrozenSource, number_type: types.Type) -> None:
        self.source = source
        self.number_type = number_type
        self.fields = {
            "simulating": types.boolean,
            "recording": types.boolean,
            "_is_pointwise": types.boolean,
            **dict.fromkeys(["_start", "_stop", "_trial_index", "_output_offset"], types.intp),
            **dict.fromkeys(["_values", "_observed", "_output"], MATRIX),
            "_log_weight": number_type,
            "_normalizer": types.float64,
            "_last_block": types.voidptr,
            "_parameters": StateArrayType(number_type, 1),
        }
        if isinstance(number_type, Batch):
            self.fields["_normalizer"] = number_type
            self.fields["_density"] = number_type
            self.fields["_total"] = Batch(64)
            self.fields["_first_particle"] = types.intp
        for buffer in source.buffers:
            self.fields[buffer.count_attribute] = types.intp
            self.fields[buffer.scalars_attribute] = types.CPointer(number_type)
            self.fields[buffer.floats_attribute] = types.CPointer(types.float64)
        super().__init__(f"Context({source.key[:20]}, {number_type})")

    @property
    def iterator_type(self) -> TrialIterator:
        return TrialIterator(self)


class TrialIterator(types.SimpleIteratorType):
    def __init__(self, context_type: ContextType) -> None:
        self.context_type = context_type
        super().__init__(f"Trials({context_type})", types.intp)


class ParametersType(StructPointerType):
    """The type of `p`, whose fields are the parameters and then the constants."""

    def __init__(self, source: FrozenSource, number_type: types.Type) -> None:
        self.source = source
        self.number_type = number_type
        self.fields = dict.fromkeys(source.parameters, number_type)
        self.fields |= dict.fromkeys(source.constants, types.float64)
        super().__init__(f"Parameters({source.key[:20]}, {number_type})")

    def get_read_type(self, name: str) -> types.Type | None:
        # Lanes are assigned in order, so a parameter's lane never exceeds its index.
        return (
            self.narrow_type
            if name in self.source.parameters[:NARROW_WIDTH]
            else self.fields.get(name)
        )


@register_model(ContextType)
@register_model(ParametersType)
class StructPointerModel(models.PrimitiveModel):
    def __init__(self, data_model_manager: Any, numba_type: StructPointerType) -> None:
        super().__init__(
            data_model_manager,
            numba_type,
            numba_type.build_llvm_struct(data_model_manager).as_pointer(),
        )


@register_model(TrialIterator)
class IteratorModel(models.StructModel):
    def __init__(self, data_model_manager: Any, numba_type: TrialIterator) -> None:
        super().__init__(
            data_model_manager,
            numba_type,
            [("task", numba_type.context_type), ("next", types.CPointer(types.intp))],
        )


@infer_getattr
class StructAttributeTemplate(AttributeTemplate):
    key = StructPointerType

    def generic_resolve(self, numba_type: StructPointerType, name: str) -> types.Type | None:
        if isinstance(numba_type, ContextType) and name in numba_type.source.methods:
            return types.BoundFunction(register_method_template(name), numba_type)
        return numba_type.get_read_type(name)


@lower_getattr_generic(StructPointerType)
def lower_getattr(
    context: Any, builder: ir.IRBuilder, numba_type: StructPointerType, pointer: Any, name: str
) -> Any:
    value = builder.load(numba_type.emit_field_pointer(builder, pointer, name))
    return context.cast(builder, value, numba_type.fields[name], numba_type.get_read_type(name))


@lower_setattr_generic(StructPointerType)
def lower_setattr(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    numba_type, value_type = signature.args
    value = context.cast(builder, arguments[1], value_type, numba_type.fields[name])
    builder.store(value, numba_type.emit_field_pointer(builder, arguments[0], name))


@intrinsic
def allocate_struct(context: Any, reference: types.TypeRef) -> tuple:
    """Allocate a zero-filled `task` or `p` on the caller's stack, with any deferred buffers."""
    numba_type = reference.instance_type

    def generate_code(
        context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
    ) -> ir.Value:
        pointer = cgutils.alloca_once(
            builder, numba_type.build_llvm_struct(context.data_model_manager), zfill=True
        )
        buffers = numba_type.source.buffers if isinstance(numba_type, ContextType) else ()
        for buffer in buffers:
            for name, size in buffer.array_sizes.items():
                field_pointer = numba_type.emit_field_pointer(builder, pointer, name)
                elements = cgutils.alloca_once(builder, field_pointer.type.pointee.pointee, size)
                builder.store(elements, field_pointer)
        return pointer

    return numba_type(reference), generate_code


@intrinsic
def view_matrix(context: Any, matrix: types.Array) -> tuple:
    """Return a state array that shares the memory of `matrix`."""

    def generate_code(
        context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
    ) -> ir.Value:
        array = context.make_array(matrix)(context, builder, arguments[0])
        return pack_state_array(builder, array.data, cgutils.unpack_tuple(builder, array.shape))

    if matrix.layout != "C":
        raise TypeError(f"matrix must have layout 'C'; got {matrix.layout!r}")
    return StateArrayType(matrix.dtype, 2)(matrix), generate_code


@intrinsic
def view_parameters(context: Any, p: ParametersType) -> tuple:
    """Return a state array that shares the memory of the parameters in `p`."""

    def generate_code(
        context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
    ) -> ir.Value:
        elements = builder.bitcast(arguments[0], context.get_value_type(p.number_type).as_pointer())
        return pack_state_array(builder, elements, [cgutils.intp_t(len(p.source.parameters))])

    return StateArrayType(p.number_type, 1)(p), generate_code


@intrinsic
def set_constants(context: Any, p: ParametersType, values: types.Array) -> tuple:
    def generate_code(
        context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
    ) -> ir.Value:
        data = context.make_array(values)(context, builder, arguments[1]).data
        for index, name in enumerate(p.source.constants):
            value = builder.load(cgutils.gep(builder, data, index))
            builder.store(value, p.emit_field_pointer(builder, arguments[0], name))
        return context.get_dummy_value()

    return types.none(p, values), generate_code


@overload(operator.getitem, jit_options=JIT_OPTIONS, strict=False)
def overload_parameter_getitem(p: Any, index: Any) -> Callable | None:
    return (lambda p, index: view_parameters(p)[index]) if isinstance(p, ParametersType) else None


@lower_builtin("getiter", ContextType)
def lower_getiter(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    start = lower_getattr(context, builder, signature.args[0], arguments[0], "_start")
    return cgutils.make_anonymous_struct(
        builder, [arguments[0], cgutils.alloca_once_value(builder, start)]
    )


@lower_builtin("iternext", TrialIterator)
@iternext_impl(RefType.UNTRACKED)
def lower_iternext(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    numba_type = signature.args[0].context_type
    task, counter = (builder.extract_value(arguments[0], index) for index in range(2))
    trial_index = builder.load(counter)
    has_next = builder.icmp_signed(
        "<", trial_index, lower_getattr(context, builder, numba_type, task, "_stop")
    )
    result.set_valid(has_next)
    with builder.if_then(has_next):
        builder.store(trial_index, numba_type.emit_field_pointer(builder, task, "_trial_index"))
        builder.store(builder.add(trial_index, trial_index.type(1)), counter)
        if ENTER_TRIAL in numba_type.source.methods:
            call_method(context, builder, ENTER_TRIAL, (numba_type,), [task])
        result.yield_(
            builder.sub(trial_index, lower_getattr(context, builder, numba_type, task, "_start"))
        )


def resolve_method(context: Any, name: str, arguments: tuple, keywords: dict) -> tuple:
    function = context.resolve_value_type(arguments[0].source.methods[name])
    return function, function.get_call_type(context, arguments, keywords)


def call_method(
    context: Any, builder: Any, name: str, numba_types: tuple, arguments: Any
) -> ir.Value:
    implementation = context.get_function(
        *resolve_method(context.typing_context, name, numba_types, {})
    )
    context.add_linking_libs(getattr(implementation, "libs", ()))
    return implementation(builder, arguments)


@cache
def register_method_template(name: str) -> type:
    """Register `task.name(...)` as a call of the function `name` in the context's source.

    `overload_method` allows one signature per name, but a step's signature depends on the task.
    """

    class MethodTemplate(AbstractTemplate):
        key = (ContextType, name)
        prefer_literal = True

        def generic(self, arguments: tuple, keywords: dict) -> Any:
            _, signature = resolve_method(self.context, name, (self.this, *arguments), keywords)
            return signature.as_method()

    @lower_builtin(MethodTemplate.key, ContextType, types.VarArg(types.Any))
    def lower_call(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return call_method(context, builder, name, signature.args, arguments)

    return MethodTemplate
