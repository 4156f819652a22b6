"""Assembly of one table from the named vectors and scalars of a MATLAB, R or JSON file."""

import re
from collections import Counter, defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import DataError
from ..utils.labels import normalize_header
from ..utils.messages import format_list, format_unknown_name
from .limits import validate_shape
from .request import TableRequest

type FieldPath = tuple[str, ...]

ROOT_NAME = "element"  # This names the outermost container, which has no name in the file.
PRACTICE_CONTAINER = re.compile(r"prac|tutorial|warm_?up", re.IGNORECASE)

get_key = lru_cache(maxsize=2**12)(normalize_header)


class Field(NamedTuple):
    """A vector or a scalar, and the names of the containers that lead to it."""

    parent: FieldPath
    name: str
    values: Any
    table_path: FieldPath | None = None  # This is the path of the table that has this column.

    @property
    def length(self) -> int | None:
        """The length of a vector, or None for a scalar."""
        return len(self.values) if np.ndim(self.values) else None

    @property
    def full_name(self) -> str:
        return ".".join([*self.parent, self.name])


def get_last_name(path: FieldPath) -> str:
    return path[-1] if path else ROOT_NAME


def format_path(path: FieldPath) -> str:
    return ".".join(path) or ROOT_NAME


def is_practice(path: FieldPath) -> bool:
    return bool(PRACTICE_CONTAINER.search(format_path(path)))


def is_in_table(item: Field, table_name: str | None) -> bool:
    """Return whether the name or dotted path `table_name` is part of the parent of `item`."""
    return table_name is not None and f".{table_name}." in f".{format_path(item.parent)}."


def find_anchor_fields(
    vectors: list[Field], request: TableRequest, file_name: str, notes: list[str]
) -> list[Field]:
    """Return the requested `vectors` of the container that has the most of them."""
    requested = [item for item in vectors if get_key(item.name) in request.table_keys]
    by_parent: dict[FieldPath, list[Field]] = defaultdict(list)
    for item in [item for item in requested if is_in_table(item, request.table_name)] or requested:
        by_parent[item.parent].append(item)
    practice_paths = [path for path in by_parent if is_practice(path)]
    if 0 < len(practice_paths) < len(by_parent):
        notes.append(f"Set aside as practice: {format_list(map(format_path, practice_paths))}.")
        by_parent = {path: by_parent[path] for path in by_parent if path not in practice_paths}
    if not by_parent:
        return []
    anchor = max(by_parent.values(), key=len)
    anchor_keys = {get_key(item.name) for item in anchor}
    required_keys = anchor_keys & request.outcome_keys or anchor_keys
    candidate_names = [
        format_path(path)
        for path, items in by_parent.items()
        if required_keys <= {get_key(item.name) for item in items}
    ]
    if len(candidate_names) > 1:
        if request.table_name and not is_in_table(anchor[0], request.table_name):
            message = format_unknown_name("table", request.table_name, candidate_names)
            raise DataError(f"{file_name}: {message}")
        raise DataError(
            f"{file_name}: {format_list(map(repr, candidate_names))} could each be meant. Name one "
            f"as (path, {candidate_names[0]!r}). If each belongs to one subject, add "
            f"columns={{'subject': {get_last_name(anchor[0].parent[:-1])!r}}}."
        )
    return anchor


def name_columns(
    fields: list[Field], parent: FieldPath, request: TableRequest, file_name: str
) -> dict[str, Any]:
    """Return the values of `fields` by header. The field nearest to `parent` keeps its name."""

    def rank_field(item: Field) -> tuple[bool, int]:
        shared_count = sum(
            item.parent[:count] == parent[:count] for count in range(1, len(parent) + 1)
        )
        return item.length is None, len(item.parent) + len(parent) - 2 * shared_count

    by_key: dict[str, list[Field]] = defaultdict(list)
    for item in fields:
        key = get_key(item.name)
        by_key[key if key in request.header_keys else item.name].append(item)
    columns = {}
    for key, items in by_key.items():
        first, *others = sorted(items, key=rank_field)
        ties = [
            item
            for item in others
            if rank_field(item) == rank_field(first)
            and item.parent != first.parent
            and not pd.Series(item.values).equals(pd.Series(first.values))
        ]
        if ties and key in request.header_keys:
            names = format_list(repr(item.full_name) for item in [first, *ties])
            raise DataError(
                f"{file_name} has more than one field {first.name!r}: {names}. Keep one of them."
            )
        columns[first.full_name if ties else first.name] = first.values
        for item in others:
            if item.parent == first.parent and item.name != first.name:
                columns[item.name] = item.values
            elif item.parent:
                columns.setdefault(item.full_name, item.values)
    return columns


def build_table(
    fields: list[Field], request: TableRequest, file_name: str, notes: list[str]
) -> pd.DataFrame:
    """Return the table of the `fields` that have one value per trial, and of the scalars."""
    vectors = [item for item in fields if item.length is not None]
    anchor = find_anchor_fields(vectors, request, file_name, notes)
    if not vectors:
        return pd.DataFrame({item.name: [item.values] for item in fields})
    length_counts = Counter(len(item.values) for item in anchor or vectors)
    if anchor and len(length_counts) > 1:
        lengths = format_list(f"{item.full_name} has {item.length}" for item in anchor)
        raise DataError(f"{file_name} needs vectors with one value for each trial, but {lengths}.")
    row_count = length_counts.most_common(1)[0][0]
    parent = anchor[0].parent if anchor else ()

    table_path = anchor[0].table_path if anchor else None
    anchor_keys = {get_key(item.name) for item in anchor} & request.outcome_keys
    # A container that repeats an outcome, such as that of the practice, holds other trials.
    other_parents = {item.parent for item in vectors if get_key(item.name) in anchor_keys}
    other_parents.discard(parent)

    def is_usable(item: Field) -> bool:
        key = get_key(item.name)
        if item.parent in other_parents and item.parent != parent[: len(item.parent)]:
            return False
        if item.length is None:
            # A saved workspace holds the last value of each variable of the trial loop.
            return key != "trial" and key not in request.outcome_keys
        # The rows of different tables are unrelated, unless one supplies a requested column.
        is_related = not anchor or item.table_path == table_path or key in request.table_keys
        return item.length == row_count and is_related and item.parent not in other_parents

    columns = name_columns(list(filter(is_usable, fields)), parent, request, file_name)
    if scalar_names := [
        name
        for name, values in columns.items()
        if anchor and get_key(name) in request.table_keys and not np.ndim(values)
    ]:
        notes.append(f"One value is used for every row of {format_list(scalar_names)}.")
    validate_shape(row_count, len(columns), file_name)
    return pd.DataFrame(columns, index=pd.RangeIndex(row_count))
