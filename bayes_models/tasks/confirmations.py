"""The suspicious values and columns that the user has confirmed with `read(confirm=...)`."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Confirmations:
    """The confirmed values of each column: True for all, or a list of normalised labels."""

    by_column: Mapping[str, bool | list[str]] = field(default_factory=dict)
    # This is True for a subset of a data set that has already been validated.
    covers_all: bool = False

    def is_confirmed(self, column: str, label: str | None = None) -> bool:
        """Return whether `column`, or its value with the normalised `label`, is confirmed."""
        confirmation = self.covers_all or self.by_column.get(column, False)
        return confirmation if isinstance(confirmation, bool) else label in confirmation


def format_literal(label: str) -> str:
    """Format `label` as a Python literal: a number without quotes, or else a string."""
    return label if label.removeprefix("-").replace(".", "", 1).isdecimal() else repr(label)


def format_keyword(keyword: str, column: str, labels: list[str]) -> str:
    """Return a keyword argument to paste, such as ``missing={'age': [-99, 999]}``."""
    literals = ", ".join(map(format_literal, labels))
    value = literals if len(labels) == 1 else f"[{literals}]"
    return f"{keyword}={{{column!r}: {value}}}"
