"""Type checks of arguments, and their descriptions in error messages."""

from collections.abc import Mapping

from ..utils.messages import format_list


def is_pair(value: object) -> bool:
    """Return whether `value` is a tuple or list of length 2."""
    return isinstance(value, tuple | list) and len(value) == 2


def describe_argument(value: object) -> str:
    """Return the type name of `value`, or for a mapping its keys and the types of its values."""
    if not isinstance(value, Mapping):
        return type(value).__name__
    items = format_list(f"{key!r}: {type(item).__name__}" for key, item in value.items())
    return f"{{{items}}}"
