"""Evaluation of a model function by the Python interpreter.

The interpreter gives shorter error messages than Numba. It is also the reference implementation
for the compiled modes, including their random numbers.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...errors import ModelError
from ...utils.messages import format_unknown_name
from ...utils.types import FloatArray, Scalar
from ..context import ENTER_TRIAL, MISSED, TaskContext
from ..frozen_source import FrozenSource
from ..numba_types.state_array import StateArray
from .base import EvaluationMode
from .scalar import build_scalar_loop


class InterpretedParameters:
    """The interpreted `p` argument of a model function."""

    _names: tuple[str, ...]
    _values: list[float]

    def __init__(self, source: FrozenSource, values: list[float]) -> None:
        names = source.parameters + source.constants
        self.__dict__.update(_names=names, _values=values)

    def __getattr__(self, name: str) -> float:
        if name not in self._names:
            raise AttributeError(format_unknown_name("parameter", name, self._names))
        return self[self._names.index(name)]

    def __setattr__(self, name: str, value: float) -> None:
        raise AttributeError(f"p.{name} cannot be changed: copy it to a local variable.")

    def __getitem__(self, index: int) -> float:
        if math.isnan(self._values[index]):
            name = self._names[index]
            raise ModelError(f"p.{name} varies between trials: read it inside `for _ in task`.")
        return self._values[index]


class InterpretedContext(TaskContext):
    """The interpreted `task` argument of a model function."""

    def __init__(self, source: FrozenSource, rng: np.random.RandomState, number_type: type) -> None:
        self._number_type = number_type
        self._source = source
        self._rng = rng
        self._last_loop_start = -1
        for buffer in source.buffers:
            setattr(self, buffer.count_attribute, 0)
            for name, size in buffer.array_sizes.items():
                setattr(self, name, np.zeros(size))

    def __getattr__(self, name: str) -> Callable:
        if name in self._source.methods:
            return partial(self._source.methods[name], self)
        method_names = [*self._source.methods, "table"]
        public_names = [method for method in method_names if not method.startswith("_")]
        raise AttributeError(format_unknown_name("task step", name, public_names))

    def __iter__(self) -> Iterator[int]:
        if self._last_loop_start == self._start:
            raise RuntimeError("a model may execute `for _ in task` only once")
        self._last_loop_start = self._start
        for trial_index in range(self._start, self._stop):
            self._trial_index = trial_index
            if ENTER_TRIAL in self._source.methods:
                self._source.methods[ENTER_TRIAL](self)
            yield int(trial_index - self._start)

    # `freeze_source` may have replaced the two choice methods.
    def choose(self, name: str, logit: Scalar) -> int:
        return self._source.methods["choose"](self, name, logit)

    def choose_among(self, name: str, logits: StateArray) -> int:
        return self._source.methods["choose_among"](self, name, logits)

    def table(self, shape: int | tuple[int, ...], initial: float) -> StateArray:
        return StateArray(shape, initial, self._number_type)

    def _draw_uniform(self) -> float:
        return self._rng.random_sample()

    def _bind_parameters(self, p: object) -> None:
        assert isinstance(p, InterpretedParameters)
        self._parameters = p._values

    def _get_column_index(self, name: str) -> int:
        return self._source.get_column_index(name)

    def _count_columns(self, name: str) -> int:
        return self._source.count_columns(name)

    def _get_output_row(self, name: str) -> int:
        return self._source.get_output_row(name)

    def _cast_value(self, name: str, value: float) -> float:
        if name not in self._source.integer_columns:
            return self._number_type(value)
        return MISSED if math.isnan(value) else int(value)


@dataclass(frozen=True)
class InterpretedMode(EvaluationMode):
    """Evaluation by the interpreter, with `float` or `np.float64` as `number_type`.

    Compiled code combines the semantics of those types. As with `np.float64`, division by zero
    gives infinity; as with `float`, comparisons give Booleans that add as integers.
    """

    number_type: type = np.float64
    create_context: Callable[..., InterpretedContext] = InterpretedContext
    cache_suffix = "interpreted"

    def build_loop(self, source: FrozenSource) -> Callable:
        rng = np.random.RandomState()  # This generator produces the same stream as Numba's.

        def create_arguments(constrained: FloatArray, constants: FloatArray) -> tuple:
            values = [self.number_type(value) for value in (*constrained, *constants)]
            task = self.create_context(source, rng, self.number_type)
            return InterpretedParameters(source, values), task

        return build_scalar_loop(source.function, create_arguments, np.asarray, rng.seed)

    def get_driver(self, source: FrozenSource) -> Callable:
        """Return the loop for `source` without compiling it."""
        return self.build_loop(source)
