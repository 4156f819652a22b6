"""Deferred evaluation of likelihood terms.

Evaluating one term is a long chain of dependent instructions, which stalls the processor. No later
trial depends on the result, so the terms are buffered and then evaluated with SIMD instructions.
"""

from collections.abc import Callable
from dataclasses import dataclass

BUFFER_ATTRIBUTE = "deferred_buffer"


@dataclass(frozen=True)
class DeferredBuffer:
    """Storage for the pending terms of one distribution, allocated for each evaluation.

    A buffer whose `name` is "x" adds three attributes to the model's `task`:

    - `_x_count` is the number of pending terms, initially 0.
    - `_x_scalars` has `capacity * scalars_per_term` elements that keep their derivatives.
    - `_x_floats` has `capacity * floats_per_term` floats.

    Compiled code does not check the indices of either array. The distribution flushes the buffer
    when it is full, and the task's `_finish` step flushes it after the last trial.
    """

    name: str
    capacity: int
    scalars_per_term: int
    floats_per_term: int

    @property
    def count_attribute(self) -> str:
        return f"_{self.name}_count"

    @property
    def scalars_attribute(self) -> str:
        return f"_{self.name}_scalars"

    @property
    def floats_attribute(self) -> str:
        return f"_{self.name}_floats"

    @property
    def array_sizes(self) -> dict[str, int]:
        """The element count of each array, by attribute name."""
        return {
            self.scalars_attribute: self.capacity * self.scalars_per_term,
            self.floats_attribute: self.capacity * self.floats_per_term,
        }


def declare_buffer[Function: Callable](buffer: DeferredBuffer) -> Callable[[Function], Function]:
    """Return a decorator for the function that flushes `buffer`.

    A model's `task` has the buffer if the model or one of its task's steps refers to that
    function, directly or through helpers.
    """

    def attach_buffer(function: Function) -> Function:
        setattr(function, BUFFER_ATTRIBUTE, buffer)
        return function

    return attach_buffer
