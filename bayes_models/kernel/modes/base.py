"""The interface of an evaluation mode, and the compilation that the modes share.

A mode's driver is a loop over subjects that calls the model function. To add a mode, subclass
`EvaluationMode` in a new module of this package.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core import types
from numba.core.dispatcher import Dispatcher
from numba.extending import overload, register_jitable

from ...utils.types import FloatArray
from ..batch_variants import VARIANT_ATTRIBUTE
from ..cache import compile_cached
from ..checked_compiler import CheckSettings, register_checks
from ..context import TaskContext
from ..frozen_source import FrozenSource
from ..numba_types import batch_math  # noqa: F401  # This registers the functions of batches.
from ..numba_types.batch import LaneType
from ..numba_types.context import register_method_template, set_constants, view_parameters
from ..numba_types.math import JIT_OPTIONS
from ..pipeline import ModelCompiler

compile_inline = numba.njit(inline="always")
_drivers: dict[str, Dispatcher] = {}


class EvaluationMode(ABC):
    """A number type and a loop over subjects with which a model function is evaluated."""

    @property
    @abstractmethod
    def number_type(self) -> types.Type | type:
        """The type of a parameter, and of every value that depends on one."""

    @property
    @abstractmethod
    def cache_suffix(self) -> str:
        """The part of the cache key that distinguishes this mode and its options."""

    @abstractmethod
    def build_loop(self, source: FrozenSource) -> Callable:
        """Return the Python function that evaluates `source` for a sequence of subjects."""

    def get_cache_key(self, source: FrozenSource) -> str:
        return f"{source.key}_{self.cache_suffix}"

    def get_driver(self, source: FrozenSource) -> Dispatcher:
        """Return the loop for `source`, which compiles at its first call and releases the GIL."""
        key = self.get_cache_key(source)
        if key not in _drivers:
            register_functions(source)
            _drivers[key] = compile_driver(self.build_loop(source), key)
        return _drivers[key]


def compile_driver(loop: Callable, key: str) -> Dispatcher:
    """Return `loop` as an entry point that releases the GIL, cached on disk under `key`."""
    names = ", ".join(inspect.signature(loop).parameters)
    entry_source = f"def run_driver({names}): return loop({names})"
    # Numba inlines the loop into the entry point; otherwise LLVM would optimize it twice.
    scope = {"loop": compile_inline(loop)}
    return compile_cached(entry_source, "run_driver", scope, key, **JIT_OPTIONS)


def select_variant(function: Callable, argument_types: list[types.Type]) -> Callable:
    """Return the batch variant of `function`, if it has one and any argument has lanes."""
    has_lanes = any(isinstance(getattr(x, "number_type", x), LaneType) for x in argument_types)
    return getattr(function, VARIANT_ATTRIBUTE, function) if has_lanes else function


@cache
def register_functions(source: FrozenSource) -> None:
    """Make the functions of `source` callable from compiled code."""
    for index, function in enumerate(source.functions):
        options = JIT_OPTIONS | {"pipeline_class": ModelCompiler}
        if function in source.user_functions:
            options = register_checks(function, CheckSettings(index, source.allows_library_random))
        # Methods take column names, which are resolved at compile time from string literals.
        is_method = function in source.methods.values()
        overload(function, jit_options=options, strict=False, prefer_literal=is_method)(
            lambda *arguments, _function=function, **keywords: select_variant(
                _function, [*arguments, *keywords.values()]
            )
        )
    for name in source.methods:
        register_method_template(name)


@compile_inline
def initialize_parameters(p: object, fixed: FloatArray, constants: FloatArray) -> Any:
    """Fill a newly allocated `p` with `fixed` and `constants`, and return its parameters."""
    set_constants(p, constants)
    parameters = view_parameters(p)
    for position in range(len(fixed)):
        parameters[position] = fixed[position]
    return parameters


@register_jitable(**JIT_OPTIONS)
def initialize_context(
    task: TaskContext,
    values: FloatArray,
    observed: FloatArray,
    output: FloatArray,
    start: int,
    stop: int,
) -> None:
    """Prepare a newly allocated `task` for the trials from `start` to `stop`."""
    task._values = values
    task._observed = observed
    task._output = output
    task._start = start
    task._trial_index = start
    task._stop = stop
    task._log_weight = 0.0
    task._normalizer = 1.0
