"""Concatenation of a container's elements, each of which is one subject or one session."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from ..utils.labels import format_label
from ..utils.messages import format_list
from .fields import get_key
from .ids import ID_HEADER
from .limits import validate_shape
from .request import TableRequest

SUBJECT_CONTAINER = re.compile(r".*(subj|participant|people|person).*|(all)?(sub|pp)s?(data)?")
SESSION_CONTAINER = re.compile(r".*(block|session).*|(run|day|visit|sess?|part|game)s?(data)?\d*")
# These names contain a number, but name neither a subject nor a session.
NUMBERED_TABLE = re.compile(
    r".*(data?|set|df|tbl|table|exp|experiment|study|task|phase|cond|condition|stage|step|test"
    r"|group|wave|prac|practice|train|training|results?|trials?|raw|clean)\d+.*|[dtv]\d"
)


def are_numbered_elements(names: Iterable[str]) -> bool:
    """Return whether `names` look like IDs or session labels, such as s01 or block2."""
    return all(
        re.search(r"\d", key) and not NUMBERED_TABLE.fullmatch(key) for key in map(get_key, names)
    )


def find_only_id(node: object, request: TableRequest) -> str | None:
    """Return the subject ID in the table `node`: "" if it has none, and None if it has several."""
    if isinstance(node, dict | pd.DataFrame):
        for name, values in node.items():
            if get_key(name) in request.subject_keys:
                ids = set(map(str, np.ravel(np.asarray(values, dtype=object))))
                return ids.pop() if len(ids) == 1 else None
    return ""


def validate_same_columns(
    tables: Mapping[Any, pd.DataFrame], name: str, request: TableRequest, file_name: str
) -> None:
    """Raise a `DataError` if one of `tables` lacks a requested column that another has."""
    headers = {
        label: {header for header in table if get_key(header) in request.table_keys}
        for label, table in tables.items()
    }
    all_headers = set().union(*headers.values())
    for label, table_headers in headers.items():
        if missing_headers := sorted(all_headers - table_headers):
            raise DataError(
                f"{file_name}: element {label} of {name} has no value for each trial in "
                f"{format_list(missing_headers)}, which other elements have. Complete or remove "
                "that element."
            )


def is_element_key(column: pd.Series, labels: pd.Series) -> bool:
    """Return whether `column` has one value for each of `labels`, and a different one for each."""
    by_element = column.groupby(labels)
    return bool((by_element.nunique() == 1).all() and by_element.first().is_unique)


def add_session_column(
    table: pd.DataFrame, name: str, labels: pd.Series, request: TableRequest
) -> pd.DataFrame:
    """Return `table` with the `labels` of the container `name` as, or in, its session column."""
    for header in table:
        if get_key(header) in request.session_keys:
            if is_element_key(table[header], labels):
                return table
            combined = labels.astype("str") + "_" + table[header].map(format_label)
            return table.assign(**{header: combined})
    return table.assign(**{name if get_key(name) in request.session_keys else "session": labels})


def concatenate_elements(
    tables: Mapping[Any, pd.DataFrame],
    name: str,
    has_id: bool,
    request: TableRequest,
    file_name: str,
    notes: list[str],
) -> pd.DataFrame:
    """Concatenate `tables`, the elements of the container `name`, as subjects or as sessions.

    `has_id` is True if an outer container names the subject.
    """
    validate_same_columns(tables, name, request, file_name)
    row_counts = list(map(len, tables.values()))
    validate_shape(sum(row_counts), len(set().union(*tables.values())), file_name)
    table = pd.concat(tables.values(), ignore_index=True)
    labels = pd.Series(list(tables)).repeat(row_counts).reset_index(drop=True)
    key = get_key(name)
    is_subject = key in request.subject_keys or SUBJECT_CONTAINER.fullmatch(key)
    is_session = SESSION_CONTAINER.fullmatch(key) or all(
        SESSION_CONTAINER.fullmatch(get_key(label)) for label in tables
    )
    id_headers = [header for header in table if get_key(header) in request.subject_keys]
    has_several_ids = any(table[header].nunique() > 1 for header in id_headers)
    if key in request.session_keys or (is_session and not is_subject and not has_several_ids):
        return add_session_column(table, name, labels, request)
    if id_headers:
        return table
    if key not in request.subject_keys and (has_id or not request.is_only_file):
        raise DataError(
            f"{file_name}: the {len(tables)} elements of {name!r} could be subjects or sessions. "
            f"Say which with columns={{'subject': {name!r}}} or columns={{'session': {name!r}}}."
        )
    subject_header = name if key in request.subject_keys else "subject"
    for header in table:
        if ID_HEADER.fullmatch(get_key(header)) and is_element_key(table[header], labels):
            notes.append(f"Subject IDs are the values of {header}.")
            return table.assign(**{subject_header: table[header]})
    kind = "positions" if labels.dtype.kind == "i" else "names"
    notes.append(f"Each element of {name} is a subject, and the IDs are their {kind}.")
    if not request.is_only_file:
        labels = f"{file_name.rpartition('.')[0]}_" + labels.astype("str")
    return table.assign(**{subject_header: labels})
