"""Proves that a derived quantity is constant, by evaluating it on a symbolic value."""

from collections.abc import Callable
from numbers import Real
from typing import NoReturn, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class SymbolicNumber(NDArrayOperatorsMixin):
    """An arbitrary finite number. Only its product with 0, and 0 divided by it, are constant."""

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: object, **options: object
    ) -> Self | np.float64:
        is_zero = [isinstance(operand, Real) and operand == 0 for operand in operands]
        if (ufunc is np.multiply and any(is_zero)) or (ufunc is np.divide and is_zero[0]):
            return np.float64(0)
        return self

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("a symbolic number cannot be converted to an array")

    def __bool__(self) -> bool:
        raise TypeError("a symbolic number cannot be converted to a bool")


def is_provably_constant(evaluate: Callable[[SymbolicNumber], object]) -> bool:
    """Return whether the result of `evaluate` is independent of its argument."""
    try:
        with np.errstate(all="ignore"):
            return isinstance(evaluate(SymbolicNumber()), Real | np.bool_)
    except Exception:  # An unsupported operation, such as np.where, proves nothing.
        return False
