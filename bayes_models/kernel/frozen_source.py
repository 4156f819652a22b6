"""The frozen input of a model's compilation, and its cache key."""

import hashlib
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from types import FunctionType

from ..errors import ModelError
from ..utils.messages import format_unknown_name
from . import batch_methods  # noqa: F401  # This declares the methods' batch variants.
from .binary_choices import CHOICE_BUFFER
from .context import (
    ENTER_TRIAL,
    FINISH,
    LIKELIHOOD_ROW_COUNT,
    SHARED_METHODS,
    TaskContext,
    skip_flush,
)
from .deferred import DeferredBuffer
from .locations import PACKAGE_DIRECTORY, is_user_code
from .snapshot import Snapshot, get_instructions, iter_code_objects


def hash_source_tree(directory: Path) -> str:
    """Hash the relative path and content of each module in `directory` and its subpackages."""
    digest = hashlib.sha256()
    for path in sorted(directory.rglob("*.py")):
        digest.update(path.relative_to(directory).as_posix().encode())
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


@cache
def describe_toolchain() -> tuple:
    """Return the kernel's source hashes and library versions, which every cache key covers."""
    versions = map(version, ["numba", "llvmlite", "numpy", "scipy"])
    hashes = (hash_source_tree(PACKAGE_DIRECTORY / name) for name in ("kernel", "distributions"))
    return (*hashes, sys.version, *versions)


@dataclass(frozen=True, eq=False)
class FrozenSource:
    """Frozen copies of a model function and its task's steps, with the layout of their inputs."""

    key: str
    function: FunctionType
    methods: dict[str, FunctionType]  # These are the shared methods and the task's steps.
    functions: tuple[FunctionType, ...]  # These are `function`, `methods` and their helpers.
    parameters: tuple[str, ...]
    constants: tuple[str, ...]
    columns: tuple[str, ...]
    integer_columns: frozenset[str]
    recordable: tuple[str, ...]  # These are the names that `task.record` may receive.
    buffers: tuple[DeferredBuffer, ...]
    allows_library_random: bool = False  # This permits `numpy.random` and `random`.

    @cached_property
    def user_functions(self) -> tuple[FunctionType, ...]:
        """The functions that are defined outside this package."""
        return tuple(function for function in self.functions if is_user_code(function.__code__))

    @cached_property
    def user_strings(self) -> frozenset[str]:
        """The string literals of `user_functions`, which name columns and recorded values."""
        return frozenset(
            instruction.argval
            for function in self.user_functions
            for code_object in iter_code_objects(function.__code__)
            for instruction in get_instructions(code_object)
            if instruction.opname == "LOAD_CONST" and isinstance(instruction.argval, str)
        )

    @cached_property
    def with_library_random(self) -> FrozenSource:
        """A copy for simulations, which may call `numpy.random` and `random`.

        A helper function has no `task` argument, so this permission is fixed at compile time.
        """
        snapshot = Snapshot()
        function = snapshot.copy_function(self.function)
        methods = {name: snapshot.copy_function(method) for name, method in self.methods.items()}
        return replace(
            self,
            key=hashlib.sha256(f"{self.key} with library random".encode()).hexdigest(),
            function=function,
            methods=methods,
            functions=tuple(snapshot.copies.values()),
            allows_library_random=True,
        )

    @cached_property
    def uses_narrow_tables(self) -> bool:
        """Whether the model calls `narrow_table` and has no slopes, which occupy later lanes."""
        code_objects = (
            code_object
            for function in self.functions
            for code_object in iter_code_objects(function.__code__)
        )
        calls_narrow_table = any(
            "narrow_table" in code_object.co_names for code_object in code_objects
        )
        return calls_narrow_table and ENTER_TRIAL not in self.methods

    def get_column_index(self, name: str) -> int:
        if name not in self.columns:
            raise ModelError(format_unknown_name("column", name, self.columns))
        return self.columns.index(name)

    def count_columns(self, name: str) -> int:
        """Return the size of the set of columns `name`, `name[1]`, `name[2]`, ..."""
        return 1 + sum(column.startswith(f"{name}[") for column in self.columns)

    def get_output_row(self, name: str) -> int:
        if name not in self.recordable:
            raise ModelError(f"The name in task.record must be a string literal; got {name!r}.")
        return LIKELIHOOD_ROW_COUNT + self.recordable.index(name)


def list_line_offsets(function: FunctionType) -> list[tuple[int, int]]:
    """Return (bytecode offset, lines after the first) for each line of `function`."""
    first_line = function.__code__.co_firstlineno
    return [
        (start, line - first_line)
        for code_object in iter_code_objects(function.__code__)
        for start, _, line in code_object.co_lines()
        if line is not None
    ]


def freeze_source(
    function: Callable,
    steps: Mapping[str, Callable],
    parameters: Sequence[str],
    constants: Sequence[str],
    columns: Sequence[str],
    integer_columns: Collection[str],
    overrides: Mapping[str, Callable] | None = None,
) -> FrozenSource:
    """Copy and hash the model `function` and the task's `steps`.

    `parameters` and `constants` name the attributes of `p`. `columns` names the columns of the
    trial matrix, of which `integer_columns` are read as integers. `overrides` replaces some of
    SHARED_METHODS, by name.
    """
    for name in steps:
        if hasattr(TaskContext, name) or name in TaskContext.__annotations__:
            raise ModelError(f"A task's step cannot be called {name!r}: every task has that name.")
    snapshot = Snapshot()
    steps = {FINISH: skip_flush, **steps}
    frozen_function = snapshot.copy_function(function)
    methods = {name: snapshot.copy_function(step) for name, step in sorted(steps.items())}
    recordable = tuple(snapshot.strings)
    shared = {name: getattr(TaskContext, name) for name in SHARED_METHODS} | dict(overrides or {})
    methods |= {name: snapshot.copy_function(method) for name, method in shared.items()}
    buffers = (CHOICE_BUFFER, *snapshot.buffers)
    buffer_names = [buffer.name for buffer in buffers]
    if len(set(buffer_names)) < len(buffers):
        raise ModelError(f"Deferred buffers must have distinct names; got {buffer_names}.")
    layout = (tuple(parameters), tuple(constants), tuple(columns))
    snapshot.update_digest(
        describe_toolchain(), list(methods), layout, sorted(integer_columns), buffers
    )
    source = FrozenSource(
        key=snapshot.digest.hexdigest(),
        function=frozen_function,
        methods=methods,
        functions=tuple(snapshot.copies.values()),
        parameters=tuple(parameters),
        constants=tuple(constants),
        columns=tuple(columns),
        integer_columns=frozenset(integer_columns),
        recordable=recordable,
        buffers=buffers,
    )
    # A user's functions are compiled with checks, which report their line offsets.
    for user_function in source.user_functions:
        snapshot.update_digest(
            source.functions.index(user_function), list_line_offsets(user_function)
        )
    return replace(source, key=snapshot.digest.hexdigest())
