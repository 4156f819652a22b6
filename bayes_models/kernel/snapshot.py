"""Copying and hashing of a model function with everything that it refers to.

Compiled code is cached on disk, where a stale entry would silently give wrong results. The cache
key is therefore a hash of the function's bytecode, constants, defaults, globals, closures and
helpers. The same traversal copies them, so a fit keeps its model after a notebook cell redefines
a helper. No source text is required.
"""

import builtins
import dis
import hashlib
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from ..errors import ModelError
from .batch_variants import VARIANT_ATTRIBUTE
from .binary_choices import evaluate_choice_batch
from .deferred import BUFFER_ATTRIBUTE, DeferredBuffer
from .locations import format_location, is_user_code
from .numba_types import batch, simd
from .numba_types.dual import apply_chain_rule, get_primal
from .numba_types.math import compute_exp_nonpositive, logistic
from .numba_types.state_array import add_lanes, get_element

LIBRARIES = {"numpy", "numba", "scipy"} | sys.stdlib_module_names
PRIMITIVES = (
    apply_chain_rule,
    get_primal,
    compute_exp_nonpositive,
    logistic,
    evaluate_choice_batch,
    get_element,
    add_lanes,
    *batch.PRIMITIVES,
    *simd.PRIMITIVES,
)
CODE_CACHE_SIZE = 2048
IMMUTABLE_TYPES = (bool, int, float, complex, str, bytes, np.generic, type(None), type(...), slice)


def iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and, recursively, the code objects among its constants."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iter_code_objects(constant)


@lru_cache(CODE_CACHE_SIZE)
def get_instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(dis.get_instructions(code))


def list_referenced_names(code: CodeType) -> tuple[str, ...]:
    return tuple(
        sorted({name for code_object in iter_code_objects(code) for name in code_object.co_names})
    )


@lru_cache(CODE_CACHE_SIZE)
def list_accessed_attributes(code: CodeType, name: str) -> tuple[str, ...]:
    """Return the attributes that `code` accesses on variable `name`.

    Other objects' attributes are excluded, so `task.read` does not make `bm.read` a dependency.
    """
    attributes = set()
    is_in_attribute_chain = False
    is_bare_reference = False
    for code_object in iter_code_objects(code):
        for instruction in get_instructions(code_object):
            if is_in_attribute_chain and instruction.opname == "LOAD_ATTR":
                attributes.add(instruction.argval)
                is_bare_reference = False
            elif instruction.opname != "EXTENDED_ARG":
                if is_bare_reference:  # The object may be aliased under another name.
                    return list_referenced_names(code)
                is_load = instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
                is_in_attribute_chain = is_bare_reference = is_load and instruction.argval == name
    return tuple(sorted(attributes))


def locate_instruction(code: CodeType, instruction: dis.Instruction) -> str:
    return format_location(code.co_filename, instruction.line_number or code.co_firstlineno)


def describe_reference(code: CodeType, name: str) -> str:
    """Return the start of a message about the global or closure variable `name`."""
    locations = (
        locate_instruction(code_object, instruction)
        for code_object in (iter_code_objects(code) if is_user_code(code) else ())
        for instruction in get_instructions(code_object)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and instruction.argval == name
    )
    return f"{next(locations, '')}{name!r} in {code.co_name}"


def is_library_object(value: object) -> bool:
    """Return whether `value` is a library's module or function, identified by its version."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in LIBRARIES
    module = getattr(value, "__module__", None) or ""
    return callable(value) and (
        isinstance(value, np.ufunc) or module.partition(".")[0] in LIBRARIES - {"numba"}
    )


class Snapshot:
    """Copies of functions and their dependencies, with a running hash of what was copied."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.copies: dict[FunctionType, FunctionType] = {}
        self.strings: dict[str, None] = {}  # Any string may name a recorded value.
        self.buffers: dict[DeferredBuffer, None] = {}
        self._modules_in_progress: set[tuple[int, tuple[str, ...]]] = set()

    def update_digest(self, *items: object) -> None:
        self.digest.update(repr(items).encode())

    def copy_function(self, original: Callable) -> FunctionType:
        """Return a copy of `original` whose globals, closure and defaults are frozen."""
        original = original.py_func if isinstance(original, Dispatcher) else original
        if not isinstance(original, FunctionType):
            raise ModelError(
                f"{original!r} must be a Python function defined with `def` or `lambda`."
            )
        if original in self.copies:
            self.update_digest("already copied", list(self.copies).index(original))
            return self.copies[original]
        code = original.__code__
        scope: dict[str, object] = {"__builtins__": builtins}
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = self.copies[original] = FunctionType(code, scope, closure=cells)
        if buffer := getattr(original, BUFFER_ATTRIBUTE, None):
            self.buffers[buffer] = None
        if variant := getattr(original, VARIANT_ATTRIBUTE, None):
            setattr(copy, VARIANT_ATTRIBUTE, self.copy_function(variant))

        for code_object in iter_code_objects(code):
            self.update_digest(
                code_object.co_argcount,
                code_object.co_kwonlyargcount,
                code_object.co_varnames,
                code_object.co_names,
            )
            self.update_digest(code_object.co_code, code_object.co_exceptiontable)
            for instruction in get_instructions(code_object):
                name = instruction.argval
                if instruction.opcode in dis.hasconst and not isinstance(name, CodeType):
                    self.copy_value(name, (), "a constant")
                elif instruction.opname == "IMPORT_NAME":
                    raise ModelError(
                        f"{locate_instruction(code_object, instruction)}Move `import {name}` "
                        f"above the function {code.co_name}."
                    )
                elif instruction.opname == "STORE_GLOBAL" or (
                    instruction.opname == "STORE_DEREF"
                    and name in code.co_freevars
                    and name in code_object.co_freevars
                ):
                    raise ModelError(
                        f"{locate_instruction(code_object, instruction)}{name!r} is defined "
                        f"outside {code.co_name}, so its value would pass from one subject to the "
                        "next. Keep state in a local variable or a task.table."
                    )
                elif instruction.opname == "LOAD_GLOBAL" and name not in scope:
                    self.update_digest(name, name in original.__globals__)
                    if name in original.__globals__:
                        attributes = list_accessed_attributes(code, name)
                        description = describe_reference(code, name)
                        scope[name] = self.copy_value(
                            original.__globals__[name], attributes, description
                        )
        for name, cell, original_cell in zip(
            code.co_freevars, cells, original.__closure__ or (), strict=True
        ):
            description = describe_reference(code, name)
            cell.cell_contents = self.copy_value(
                original_cell.cell_contents, list_accessed_attributes(code, name), description
            )
        description = f"A default value of {code.co_name}"
        copy.__defaults__ = self.copy_value(
            original.__defaults__, list_referenced_names(code), description
        )
        copy.__kwdefaults__ = {
            name: self.copy_value(default, list_referenced_names(code), description)
            for name, default in (original.__kwdefaults__ or {}).items()
        } or None
        return copy

    def copy_value(self, value: Any, attributes: tuple[str, ...], description: str) -> Any:
        """Return a frozen copy of `value`. A module's copy has only the named `attributes`.

        `description` identifies the value in an error message.
        """
        if isinstance(value, IMMUTABLE_TYPES):
            self.update_digest(type(value).__name__, value)
            if isinstance(value, str):
                self.strings[value] = None
            return value
        if isinstance(value, frozenset):
            self.update_digest(sorted(map(repr, value)))
            return value
        if isinstance(value, tuple):
            self.update_digest(len(value), getattr(value, "_fields", None))
            items = [self.copy_value(item, attributes, description) for item in value]
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.update_digest(value.dtype, value.shape, value.tobytes())
            frozen = value.copy()
            frozen.flags.writeable = False
            return frozen
        if is_library_object(value) or any(value is primitive for primitive in PRIMITIVES):
            self.update_digest(
                getattr(value, "__module__", None), getattr(value, "__name__", repr(value))
            )
            return value
        if isinstance(value, FunctionType | Dispatcher):
            return self.copy_function(value)
        if isinstance(value, ModuleType):
            return self.copy_module(value, attributes, description)
        raise ModelError(
            f"{description} is a {type(value).__name__}, which a model function cannot use. Its "
            "globals and closure variables may be numbers, strings, tuples, NumPy arrays and "
            "Python functions."
        )

    def copy_module(
        self, module: ModuleType, attributes: tuple[str, ...], description: str
    ) -> ModuleType:
        copy = ModuleType(f"frozen {module.__name__}")
        visit_key = (id(module), attributes)
        if visit_key not in self._modules_in_progress:
            self._modules_in_progress.add(visit_key)
            for name in attributes:
                self.update_digest(name)
                if hasattr(module, name):
                    setattr(
                        copy, name, self.copy_value(getattr(module, name), attributes, description)
                    )
            self._modules_in_progress.remove(visit_key)
        return copy
