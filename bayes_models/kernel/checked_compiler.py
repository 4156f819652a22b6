"""Compilation of a user's function with run-time checks where Numba differs from Python.

Numba wraps integer overflow, evaluates `2 ** -1` and `1 // 0` to 0, converts NaN to an arbitrary
integer, and reads an unassigned variable as 0. The checks are part of the machine code, so they
hold for every subject, parameter value and evaluation mode.
"""

import dis
import math
import operator
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType
from weakref import WeakKeyDictionary

import numpy as np
from llvmlite import ir as llvm
from numba.core import cgutils, ir, types
from numba.core.base import BaseContext
from numba.core.compiler import StateDict
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.core.typing import Context, Signature
from numba.core.untyped_passes import FixupArgs
from numba.extending import intrinsic

from ..errors import ModelError
from .context import MISSED, RANDOM_IN_LIKELIHOOD
from .numba_types.context import ContextType, StructPointerType
from .numba_types.math import JIT_OPTIONS
from .pipeline import ModelCompiler, replace_pass
from .snapshot import get_instructions

INTEGER_LIMIT = 2.0**63
INTEGER_TYPES = (types.Integer, types.Boolean)
CONVERSIONS = (int, round, math.floor, math.ceil, math.trunc)
OVERFLOW = "The result does not fit in a 64-bit integer. Use floats: 2.0 ** n, not 2 ** n."
NEGATIVE_POWER = (
    "Compiled code cannot raise an integer to a negative integer power. "
    "Make the base a float: 2.0 ** -n, not 2 ** -n."
)
ZERO_DIVISION = "ZeroDivisionError: integer division or modulo by zero."
SHIFT_COUNT = "The count of a bit shift must be from 0 to 63."
NOT_AN_INTEGER = (
    "A value that is NaN, infinite or beyond 64 bits cannot be converted to an integer. "
    "Test for a missing value with math.isnan first."
)
MISSED_INDEX = (
    "The index is MISSED (-1), which would select the last element. Skip missed trials first. "
    "For the last element of x, write x[-1]."
)
ATTRIBUTE_ASSIGNMENT = "The attributes of `p` and `task` cannot be changed: use a local variable."


class CheckFailure(ModelError):
    """Raised by compiled code, with the arguments (message, function_index, line_offset).

    Cached code can come from another file or notebook cell, so it holds no absolute location.
    """

    def __str__(self) -> str:
        return self.args[0]


@dataclass(frozen=True)
class CheckSettings:
    function_index: int  # This is an index into `FrozenSource.functions`.
    allows_library_random: bool


_settings: WeakKeyDictionary[FunctionType, CheckSettings] = WeakKeyDictionary()


def register_checks(function: FunctionType, settings: CheckSettings) -> dict[str, object]:
    """Return the Numba options that compile `function` with the checks."""
    _settings[function] = settings
    # Without fast-math, floats round as in Python, so a comparison takes the same branch.
    return JIT_OPTIONS | {"pipeline_class": CheckedCompiler, "boundscheck": True, "fastmath": False}


def build_failure_arguments(function: FunctionType, line: int, message: str) -> tuple:
    return message, _settings[function].function_index, line - function.__code__.co_firstlineno


def is_random_function(function: object) -> bool:
    """Return whether `function` belongs to `numpy.random` or to `random`."""
    is_method = isinstance(
        getattr(function, "__self__", None), np.random.RandomState | random.Random
    )
    return is_method or (getattr(function, "__module__", None) or "").startswith("numpy.random")


class CheckedLower(Lower):
    """A lowering that emits each check before the operation that it guards."""

    def raise_if(self, condition: llvm.Value, message: str) -> None:
        arguments = build_failure_arguments(self.func_ir.func_id.func, self.loc.line, message)
        with self.builder.if_then(condition, likely=False):
            self.return_exception(CheckFailure, arguments)

    def load_variable_as(self, variable: ir.Var, target: types.Type) -> llvm.Value:
        value = self.loadvar(variable.name)
        return self.context.cast(self.builder, value, self.typeof(variable.name), target)

    def has_type(self, variable: ir.Var, expected: type | tuple[type, ...]) -> bool:
        return isinstance(self.typeof(variable.name), expected)

    def lower_inst(self, inst: ir.Inst) -> llvm.Value | None:
        if isinstance(inst, ir.SetItem):
            self.check_index(inst.target, inst.index)
        elif isinstance(inst, ir.SetAttr) and self.has_type(inst.target, StructPointerType):
            self.raise_if(cgutils.true_bit, ATTRIBUTE_ASSIGNMENT)
        return super().lower_inst(inst)

    def lower_expr(self, resty: types.Type, expr: ir.Expr) -> llvm.Value:
        if expr.op == "binop":
            self.check_arithmetic(expr.fn, expr.lhs, expr.rhs)
        elif expr.op == "inplace_binop":
            self.check_arithmetic(expr.immutable_fn, expr.lhs, expr.rhs)
        elif expr.op == "getitem":
            self.check_index(expr.value, expr.index)
        elif expr.op == "call":
            self.check_call(expr)
        return super().lower_expr(resty, expr)

    def check_arithmetic(self, operation: Callable, left: ir.Var, right: ir.Var) -> None:
        if not (self.has_type(left, INTEGER_TYPES) and self.has_type(right, INTEGER_TYPES)):
            return
        builder = self.builder
        x = self.load_variable_as(left, types.int64)
        y = self.load_variable_as(right, types.int64)
        with_overflow = {
            operator.add: builder.sadd_with_overflow,
            operator.sub: builder.ssub_with_overflow,
            operator.mul: builder.smul_with_overflow,
        }
        if operation in with_overflow:
            self.raise_if(builder.extract_value(with_overflow[operation](x, y), 1), OVERFLOW)
        elif operation in (operator.floordiv, operator.mod, divmod):
            self.raise_if(cgutils.is_null(builder, y), ZERO_DIVISION)
        elif operation in (operator.lshift, operator.rshift):
            self.raise_if(builder.icmp_unsigned(">", y, y.type(63)), SHIFT_COUNT)
            if operation is operator.lshift:
                restored = builder.ashr(builder.shl(x, y), y)
                self.raise_if(builder.icmp_signed("!=", restored, x), OVERFLOW)
        elif operation in (operator.pow, pow, np.power):
            # The powers of 1 and -1 are integers for every exponent.
            is_fraction = builder.and_(
                builder.icmp_signed("<", y, y.type(0)),
                builder.icmp_signed("!=", builder.mul(x, x), x.type(1)),
            )
            self.raise_if(is_fraction, NEGATIVE_POWER)
            operands = [self.load_variable_as(operand, types.float64) for operand in (left, right)]
            power = builder.module.declare_intrinsic("llvm.pow", [llvm.DoubleType()])
            self.check_integer_range(builder.call(power, operands), OVERFLOW)

    def check_integer_range(self, value: llvm.Value, message: str) -> None:
        above = self.builder.fcmp_unordered(">=", value, value.type(INTEGER_LIMIT))
        below = self.builder.fcmp_unordered("<", value, value.type(-INTEGER_LIMIT))
        self.raise_if(self.builder.or_(above, below), message)

    def check_call(self, call: ir.Expr) -> None:
        function = getattr(self.typeof(call.func.name), "typing_key", None)
        if is_random_function(function):
            if not _settings[self.func_ir.func_id.func].allows_library_random:
                self.raise_if(cgutils.true_bit, RANDOM_IN_LIKELIHOOD)
        elif len(call.args) == 2 and function in (pow, np.power, divmod):
            self.check_arithmetic(function, *call.args)
        elif len(call.args) == 1 and self.has_type(call.args[0], types.Float):
            is_cast = self.has_type(call.func, types.NumberClass) or function in CONVERSIONS
            if is_cast and isinstance(self.fndesc.calltypes[call].return_type, types.Integer):
                self.check_integer_range(
                    self.load_variable_as(call.args[0], types.float64), NOT_AN_INTEGER
                )

    def check_index(self, container: ir.Var, index: ir.Var) -> None:
        """Emit a check that `index` is not MISSED. Other negative indices are valid."""
        if not self.has_type(container, (types.Array, types.BaseTuple, types.List)):
            return
        components = [index]
        for value in self.definitions[index.name]:
            if isinstance(value, ir.Expr) and value.op == "build_tuple":
                components = value.items
        for component in components:
            if self.has_type(component, types.Integer) and self.can_be_missed(component):
                value = self.load_variable_as(component, types.int64)
                is_missed = self.builder.icmp_signed("==", value, value.type(MISSED))
                self.raise_if(is_missed, MISSED_INDEX)

    @cached_property
    def definitions(self) -> dict[str, list]:
        values = defaultdict(list)
        for code_object in self.func_ir.blocks.values():
            for assignment in code_object.find_insts(ir.Assign):
                values[assignment.target.name].append(assignment.value)
        return values

    def iter_origins(self, variable: ir.Var, visited: set[str]) -> Iterator[object]:
        """Yield each expression whose value reaches `variable` through assignments alone."""
        visited.add(variable.name)
        for value in self.definitions[variable.name]:
            if not isinstance(value, ir.Var):
                yield value
            elif value.name not in visited:
                yield from self.iter_origins(value, visited)

    def can_be_missed(self, variable: ir.Var) -> bool:
        """Return whether `variable` can hold an argument, MISSED, or a result of `task`."""
        for origin in self.iter_origins(variable, set()):
            match origin:
                case ir.Arg() | ir.Global(name="MISSED"):
                    return True
                case ir.Expr(op="getattr") if origin.attr == "MISSED":
                    return True
                case ir.Expr(op="call"):
                    receiver_type = getattr(self.typeof(origin.func.name), "this", None)
                    if isinstance(receiver_type, ContextType):
                        return True
        return False


@register_pass(mutates_CFG=True, analysis_only=False)
class CheckedLowering(NativeLowering):
    _name = "bayes_models_checked_lowering"

    @property
    def lowering_class(self) -> type[Lower]:
        return CheckedLower


def make_assertion(failure_arguments: tuple) -> Callable:
    """Return a compiled function of one Boolean that raises `CheckFailure` if it is false."""

    @intrinsic
    def assert_true(typing_context: Context, condition: types.Type) -> tuple:
        def generate_code(
            context: BaseContext, builder: llvm.IRBuilder, signature: Signature, values: Sequence
        ) -> llvm.Value:
            with builder.if_then(builder.not_(values[0]), likely=False):
                context.call_conv.return_user_exc(builder, CheckFailure, failure_arguments)
            return context.get_dummy_value()

        return types.none(types.boolean), generate_code

    return assert_true


def find_possibly_unassigned(function: FunctionType) -> list[str]:
    """Return the local variables that CPython checks before a read."""
    names: dict[str, set[str]] = defaultdict(set)
    for instruction in get_instructions(function.__code__):
        if instruction.opcode in dis.haslocal:
            names[instruction.opname].add(instruction.argval)
    # A comprehension saves and restores its loop variable, assigned or not.
    unchecked = names["LOAD_FAST_AND_CLEAR"] | names["DELETE_FAST"]
    return sorted(names["LOAD_FAST_CHECK"] - unchecked)


def guard_variable(function_ir: ir.FunctionIR, name: str) -> None:
    """Track with a flag whether variable `name` is assigned, and assert the flag at each read."""
    entry_block = function_ir.blocks[min(function_ir.blocks)]
    scope = entry_block.scope
    flag = scope.redefine(f"{name}$is_assigned", entry_block.loc)
    message = (
        f"UnboundLocalError: {name!r} is read before it is assigned. Give it an initial value."
    )
    for code_object in function_ir.blocks.values():
        body = []
        for statement in code_object.body:
            location = statement.loc
            variables = statement.list_vars()
            target = statement.target if isinstance(statement, ir.Assign) else None
            if target is not None:
                variables.remove(target)
            if any(variable.unversioned_name == name for variable in variables):
                failure = build_failure_arguments(function_ir.func_id.func, location.line, message)
                assertion = ir.Global("assert_true", make_assertion(failure), location)
                callee = scope.make_temp(location)
                call = ir.Expr.call(callee, [flag], (), location)
                body.append(ir.Assign(assertion, callee, location))
                body.append(ir.Assign(call, scope.make_temp(location), location))
            body.append(statement)
            if target is not None and target.unversioned_name == name:
                body.append(ir.Assign(ir.Const(True, location), flag, location))
        code_object.body = body
    entry_block.prepend(ir.Assign(ir.Const(False, entry_block.loc), flag, entry_block.loc))


@register_pass(mutates_CFG=False, analysis_only=False)
class GuardUnassignedVariables(FunctionPass):
    _name = "bayes_models_guard_unassigned_variables"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: StateDict) -> bool:
        names = find_possibly_unassigned(state.func_id.func)
        for name in names:
            guard_variable(state.func_ir, name)
        state.typingctx.refresh()  # This registers the new assertions.
        return bool(names)


class CheckedCompiler(ModelCompiler):
    def build_pipeline(self) -> PassManager:
        pipeline = super().build_pipeline()
        replace_pass(pipeline, NativeLowering, CheckedLowering)
        pipeline.add_pass_after(GuardUnassignedVariables, FixupArgs)
        return pipeline
