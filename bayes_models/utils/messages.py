"""Formatting of lists, counts and suggestions in messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

# The command line imports this module before it shows its help, which should not wait for NumPy.
if TYPE_CHECKING:
    import numpy as np


def format_list(items: Iterable[object], limit: int = 8) -> str:
    """Join the first `limit` of `items` with commas, and append the count of the remainder."""
    all_items = list(items)
    text = ", ".join(str(item) for item in all_items[:limit])
    return text if len(all_items) <= limit else f"{text} and {len(all_items) - limit:,} more"


def format_unknown_name(kind: str, name: object, valid_names: Iterable[object]) -> str:
    """Return a message that `name` is not among `valid_names`, with the closest match."""
    names = [str(item) for item in valid_names]
    closest_names = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {closest_names[0]!r}?" if closest_names else ""
    return f"There is no {kind} {name!r}.{hint} Choose from: {format_list(names, 20)}."


def format_count(count: float | np.integer, singular: str, plural: str = "") -> str:
    """Return `count` followed by its noun. `plural` defaults to `singular` with an "s"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
