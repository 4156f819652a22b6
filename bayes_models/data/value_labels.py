"""Use of the labels that SPSS and Stata files attach to codes."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import pandas as pd

from ..readers.raw_table import RawTable
from ..tasks.base import Task
from ..tasks.columns import BinaryChoice, Choice
from ..tasks.invalid_labels import is_miss_label
from ..utils.labels import format_label, normalize_label
from ..utils.messages import format_list

# These columns hold identifiers or quantities, whatever their labels.
CODE_COLUMNS = ("subject", "session", "trial", "age")


def select_choice_labels(
    column: Choice | BinaryChoice, labels: Mapping[object, str], task: Task
) -> Mapping[object, str]:
    """Return those `labels` of a choice that `task` understands, or that name a missed trial."""
    miss_labels = {
        code: label
        for code, label in labels.items()
        if len(labels) > 2 and is_miss_label(normalize_label(label), len(labels))
    }
    texts = {normalize_label(label) for code, label in labels.items() if code not in miss_labels}
    if isinstance(column, Choice):
        is_understood = texts <= set(column.declared_labels)
    elif (positive_label := task.positive_labels[column.name]) is not None:
        is_understood = normalize_label(positive_label) in texts
    else:
        is_understood = any(texts <= set(pair) for pair in column.label_pairs)
    return labels if is_understood and texts else miss_labels


def apply_value_labels(
    raw_table: RawTable, task: Task, missing: Mapping[str, Collection[object]], notes: list[str]
) -> RawTable:
    """Replace codes by their labels, in each column that is not a number of `task`.

    A column keeps its codes if one of them has no label, as in a rating with labelled ends. The
    codes in `missing` are kept too.
    """
    task_columns = {column.name: column for column in task.file_columns}
    columns = {}
    for name, codes in raw_table.frame.items():
        all_labels = raw_table.value_labels.get(raw_table.headers.get(name, name))
        if not all_labels or name in CODE_COLUMNS:
            continue
        missing_labels = set(map(normalize_label, missing.get(name, ())))
        used_codes = [code for code in codes.dropna().unique() if code != ""]
        kept_codes = [code for code in used_codes if normalize_label(code) in missing_labels]
        labels = {
            code: all_labels[code]
            for code in sorted(used_codes)
            if code in all_labels and code not in kept_codes
        }
        column = task_columns.get(name)
        if isinstance(column, Choice | BinaryChoice):
            meanings = (f"{format_label(code)} as {label!r}" for code, label in labels.items())
            notes.append(f"In {name}, the file labels {format_list(meanings)}.")
            if selected_labels := select_choice_labels(column, labels, task):
                columns[name] = codes.astype(object).replace(selected_labels)
        elif column is None and len(labels) + len(kept_codes) == len(used_codes):
            columns[name] = pd.Categorical(codes.map(labels), list(dict.fromkeys(labels.values())))
    return replace(raw_table, frame=raw_table.frame.assign(**columns)) if columns else raw_table
