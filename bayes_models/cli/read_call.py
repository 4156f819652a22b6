"""The call of `bm.read` that the command line's flags specify."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import bayes_models as bm

from .parsing import parse_confirmations, parse_json_values, parse_multi_values

if TYPE_CHECKING:
    from ..utils.types import Json

MAX_LINE_LENGTH = 100

type NamedPath = str | tuple[str, str]


@dataclass(frozen=True)
class ValueFilter:
    """A function for `where=` that drops `excluded` values. Its repr is equivalent source code."""

    excluded: list[object]

    def __call__(self, value: object) -> bool:
        return value not in self.excluded

    def __repr__(self) -> str:
        return f"lambda value: value not in {self.excluded!r}"


def parse_where(arguments: Sequence[str] | None) -> dict[str, object]:
    """Parse --where: COLUMN=VALUE keeps the rows with that value, and COLUMN!=VALUE the others."""
    entries: dict[str, object] = {}
    for name, texts in parse_multi_values(arguments, "--where").items():
        column = name.removesuffix("!").strip()
        if column in entries:
            raise ValueError(f"--where takes = or != for the column {column!r}, but not both.")
        values: list[object] = list(texts)
        for text in texts:
            # The function gets numbers from a column of numbers, and otherwise text.
            with suppress(json.JSONDecodeError):
                values.append(json.loads(text.lower()))
        entries[column] = ValueFilter(values) if name.endswith("!") else texts
    return entries


def parse_missing(arguments: Sequence[str] | None) -> list[str] | dict[str, list[str]]:
    """Parse --missing: codes for every choice column, or else COLUMN=CODE pairs."""
    if any("=" in argument for argument in arguments or []):
        return parse_multi_values(arguments, "--missing")
    return list(arguments or [])


def name_table(path: object, table_name: str | None) -> NamedPath | None:
    if path is None:
        return None
    return (str(path), table_name) if table_name else str(path)


def unwrap_single_values(value: object) -> object:
    """Return the dict `value` with each list of one element replaced by that element."""
    if not isinstance(value, dict):
        return value
    return {
        name: item[0] if isinstance(item, list) and len(item) == 1 else item
        for name, item in value.items()
    }


@dataclass(frozen=True)
class ReadCall:
    """The arguments of `bm.read`. Its str is the call as source code."""

    source: Any
    task: str
    keywords: Json

    @classmethod
    def from_flags(cls, flags: Json) -> ReadCall:
        """Parse the `flags` of the fit or inspect command, and detect the task if it is absent."""
        from ..data.loading import SourceOptions, detect_task

        source: Any = name_table(flags["file"], flags["sheet"])
        options: Json = {
            "columns": parse_multi_values(flags["column"], "--column"),
            "header": flags["header"] and [name.strip() for name in flags["header"].split(",")],
            "items": name_table(flags["items"], flags["items_sheet"]),
            "subjects": name_table(flags["subjects"], flags["subjects_sheet"]),
            "missing": parse_missing(flags["missing"]),
            "confirm": parse_confirmations(flags["confirm"]),
            "age_groups": parse_json_values(flags["age_group"], "--age-group"),
            "where": parse_where(flags["where"]),
            **{name: flags[name] for name in ("stage", "learning", "rt_unit", "decimal")},
        }
        task = flags["task"] or detect_task(
            source,
            SourceOptions(
                options["columns"], options["header"], options["items"], options["subjects"]
            ),
        )
        keywords = {name: unwrap_single_values(value) for name, value in options.items() if value}
        return cls(source, task, keywords | parse_json_values(flags["setting"], "--setting"))

    def read_data(self) -> bm.Data:
        return bm.read(self.source, self.task, **self.keywords)

    def __str__(self) -> str:
        keywords = [f"{name}={value!r}" for name, value in self.keywords.items()]
        arguments = [repr(self.source), repr(self.task), *keywords]
        line = f"data = bm.read({', '.join(arguments)})"
        if len(line) <= MAX_LINE_LENGTH:
            return line
        return "\n".join(["data = bm.read(", *(f"    {item}," for item in arguments), ")"])
