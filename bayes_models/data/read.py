"""The function `read`, which loads and validates the trials of one task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pandas.api.types import is_list_like

from ..errors import DataError
from ..readers.discovery import find_bids_subjects
from ..readers.event_logs import PER_STAGE_COLUMNS, join_stages
from ..readers.filtering import RowFilter, filter_rows
from ..readers.frames import ArrowTable
from ..readers.raw_table import RawTable, to_list
from ..readers.sources import Source
from ..tasks import resolve_task
from ..tasks.base import Task
from ..tasks.confirmations import Confirmations
from ..utils.labels import normalize_header, normalize_label
from ..utils.messages import format_list
from .cells import FIRST_ELEMENT_LABEL, clean_cells
from .coding import CodingOptions, code_tables
from .dataset import Data
from .loading import LoadedTrials, SourceOptions, load_subjects, load_trials
from .logs import (
    drop_other_screens,
    is_log,
    list_counter_columns,
    number_trials,
    validate_only_trials,
)
from .pooling import validate_one_subject_per_file
from .questionnaire import validate_one_response
from .sorting import LEARNING_NOTES, Learning
from .stored_settings import extract_settings
from .value_labels import apply_value_labels

# `Data.source` has this value for a DataFrame, which has no file name.
DATAFRAME_SOURCE = "Trial data"


def read(
    source: Source,
    task: str | Task | type[Task],
    *,
    columns: Mapping[str, str | list[str]] | None = None,
    missing: object = None,
    confirm: Mapping[str, object] | None = None,
    subjects: Source | None = None,
    age_groups: Mapping[str, float] | None = None,
    where: RowFilter | None = None,
    header: Sequence[str] | None = None,
    items: Source | None = None,
    stage: str | None = None,
    learning: Learning | None = None,
    decimal: Literal[".", ","] | None = None,
    rt_unit: Literal["s", "ms"] | None = None,
    **settings: object,
) -> Data:
    """Read and validate the trials of one task.

    Parameters
    ----------
    source : path, tuple or DataFrame
        A file (text, workbook, JSON, E-Prime, MATLAB, R, SPSS, Stata, Parquet or Arrow), a
        directory, a pattern such as ``"data/*.csv"``, a pair of a path and the name of a sheet or
        variable, or a table of pandas, Polars or Arrow.
    task : str or Task
        A task's name, such as ``"two_step"``, or a custom `Task`.
    columns : dict, optional
        The source header of each canonical column, in both tables: ``{"subject": "id"}``. Give a
        list where the two tables differ.
    missing : dict, optional
        The missing-value codes by column: ``{"choice1": 0}``. Codes without a column apply to
        every choice column. Empty cells, NA and NaN are always missing.
    confirm : dict, optional
        Suspicious values that are genuine, by column: ``{"reward": -999}``. True confirms the
        entire column. Each error message names the entry that resolves it.
    subjects : path, tuple or DataFrame, optional
        A table with one row per subject, in any form that `source` takes. By default, the
        participants.tsv of a BIDS directory.
    age_groups : dict, optional
        The lowest age of each group. Makes the column `age_group` from `age`.
    where : dict or callable, optional
        The rows to keep: ``{"phase": "test"}``. A list keeps several values, and a function
        tests each value: ``{"phase": lambda phase: phase != "practice"}``. A function in place of
        the dict gets the whole table, and returns True or False for each row.
    header : list of str, optional
        The name of each column, in order, for a file or a matrix without a header.
    items : path, tuple or DataFrame, optional
        For a questionnaire with one column per item, a table with one row per item. Its column
        `item` holds the header of the answers, and its other columns are the task's.
    stage : str, optional
        For a log with two rows for each trial, the column that says which stage each is.
    learning : {"restart", "carry"}, optional
        What happens between sessions. By default learning restarts if the trial numbers do.
    decimal : {".", ","}, optional
        The decimal mark, for a file whose numbers are ambiguous.
    rt_unit : {"s", "ms"}, optional
        The unit of response times, for a task that models them. Seconds by default.
    **settings
        Settings of the task, such as ``deadline``.

    Returns
    -------
    Data
        The validated trials and subjects. Printing it shows how they were interpreted.

    Raises
    ------
    DataError
        If the input is invalid or ambiguous. The message names the file, column and rows of each
        error, and the remedy.

    Examples
    --------
    >>> trials = data.trials.rename(columns={"subject": "id"})
    >>> trials.to_csv("trials.csv", index=False)
    >>> study = bm.read("trials.csv", "two_step", columns={"subject": "id"})
    >>> study.source
    'trials.csv'
    """
    for name, value, allowed_values in [
        ("rt_unit", rt_unit, ("s", "ms")),
        ("decimal", decimal, (".", ",")),
        ("learning", learning, tuple(LEARNING_NOTES)),
    ]:
        if value not in (None, *allowed_values):
            raise DataError(
                f"{name} must be {allowed_values[0]!r} or {allowed_values[1]!r}; got {value!r}."
            )
    task = resolve_task(task, settings)
    if rt_unit and "rt_unit" in task.settings:
        settings["rt_unit"] = rt_unit
        task = resolve_task(task, settings)
    mapping = {
        canonical_name: to_list(source_name)
        for canonical_name, source_name in (columns or {}).items()
    }
    if not isinstance(confirm, Mapping | None):
        raise DataError(
            f"confirm must map columns to values, as in {{'reward': -999}}; got {confirm!r}."
        )
    if header is not None and not is_name_list(header):
        raise DataError(
            f"header must list the columns' names, as in ['choice', 'reward']; got {header!r}."
        )
    notes: list[str] = []
    subjects = find_bids_subjects(source) if subjects is None else subjects
    header = None if header is None else [name.strip() for name in header]
    source_options = SourceOptions(mapping, header, items, subjects, stage is not None)
    loaded = load_trials(source, task, source_options, notes)
    task = loaded.task
    raw_tables = [
        loaded.raw_table,
        *([] if subjects is None else [load_subjects(subjects, mapping)]),
    ]
    if any(table.value_labels for table in raw_tables):
        codes = parse_missing_codes(missing, task, raw_tables)
        raw_tables = [apply_value_labels(table, task, codes, notes) for table in raw_tables]
    raw_table = raw_tables[0]
    raw_table = raw_table if where is None else filter_rows(raw_table, where, decimal, notes)
    raw_table, stored = extract_settings(raw_table)
    task = stored.apply_to_task(task, set(settings))
    learning = learning or stored.learning
    confirmed = {**stored.confirm, **find_listed_values(where, raw_table)}
    # Joining the stages creates columns that `confirm` may name, so those entries are parsed later.
    early_confirm = {
        name: values
        for name, values in (confirm or {}).items()
        if raw_table.find_column(name) or name == "trial"
    }
    confirmations = Confirmations(confirmed | parse_confirmations(early_confirm, task, [raw_table]))
    loaded = replace(loaded, raw_table=raw_table, task=task)
    raw_table = extract_trials(loaded, source_options, stage, confirmations, notes)
    has_generated_numbers = task.ordered and "trial" not in raw_table.frame
    if has_generated_numbers and loaded.preset:
        raw_table.frame["trial"] = raw_table.frame.groupby("subject", dropna=False).cumcount() + 1
        notes.append("There are no trial numbers, so each person's rows are taken in order.")
    elif has_generated_numbers and has_ordered_rows(loaded, source_options):
        raw_table = number_trials(raw_table, learning, notes)
    raw_tables[0] = raw_table
    available_names = {name for table in raw_tables for name in (*table.frame, *table.headers)}
    raw_table.require_columns([name for name in mapping if name not in available_names], mapping)
    options = CodingOptions(
        mapping,
        parse_missing_codes(missing, task, raw_tables),
        Confirmations(confirmed | parse_confirmations(confirm, task, raw_tables)),
        age_groups,
        learning,
        decimal,
        has_generated_numbers,
        stored,
    )
    coded = code_tables(raw_table, raw_tables[1] if subjects is not None else None, task, options)
    builder = coded.builder
    notes += coded.source_notes
    notes += [
        f"In {name}, {format_list(codes)} means no value."
        for name, codes in options.missing.items()
    ]
    read_options = {
        "learning": options.learning,
        "confirm": options.confirmations.by_column,
        "age_groups": age_groups and {str(name): float(age) for name, age in age_groups.items()},
        "derived_columns": coded.derived_columns,
        "listed_columns": [
            *(name for table in raw_tables[1:] for name in table.frame),
            "age_group",
        ],
        "coding_notes": builder.notes,
    }
    return Data(
        task,
        builder.trials,
        builder.subjects,
        builder.rows,
        builder.order,
        DATAFRAME_SOURCE if isinstance(source, ArrowTable) else raw_table.name,
        (*notes, *builder.notes),
        read_options=read_options,
    )


def is_name_list(header: object) -> bool:
    """Return whether `header` is a non-empty sequence of strings."""
    is_sequence = is_list_like(header, allow_sets=False) and not isinstance(header, Mapping)
    return is_sequence and set(map(type, header)) in ({str}, {np.str_})  # type: ignore[call-overload]


def find_listed_values(where: RowFilter | None, raw_table: RawTable) -> dict[str, bool | list[str]]:
    """Return the entries of `where` that list several values, which confirms those values."""
    return {
        raw_table.find_column(header): list(map(normalize_label, to_list(values)))
        for header, values in (where.items() if isinstance(where, Mapping) else ())
        if len(to_list(values)) > 1
    }


def extract_trials(
    loaded: LoadedTrials,
    options: SourceOptions,
    stage: str | None,
    confirmations: Confirmations,
    notes: list[str],
) -> RawTable:
    """Return the table of `loaded` with one row per trial, and plain values in its cells."""
    raw_table = loaded.raw_table
    task = loaded.task
    number_names = [
        *(column.name for column in task.file_columns if not column.is_choice),
        *task.sources,
    ]
    names = [*(column.name for column in task.file_columns), *task.sources]
    names += PER_STAGE_COLUMNS if stage is not None else ()
    if options.items is not None:
        validate_one_response(raw_table)
    elif loaded.is_named_by_file and not confirmations.is_confirmed("subject"):
        validate_one_subject_per_file(raw_table, names, is_log(raw_table))
    takes_first = any(
        isinstance(labels, list) and FIRST_ELEMENT_LABEL in labels
        for labels in confirmations.by_column.values()
    )
    raw_table = clean_cells(raw_table, names, number_names, takes_first, notes)
    if stage is not None:
        return join_stages(raw_table, stage)
    if is_log(raw_table):
        raw_table = drop_other_screens(raw_table, task, notes)
        validate_only_trials(raw_table, task, confirmations)
    return raw_table


def has_ordered_rows(loaded: LoadedTrials, options: SourceOptions) -> bool:
    """Return whether the rows are as a program wrote them, so that they need no trial numbers."""
    if "trial" in options.mapping:
        return False
    is_raw_file = loaded.is_named_by_file or options.header is not None
    return is_log(loaded.raw_table) or (is_raw_file and not list_counter_columns(loaded.raw_table))


def find_columns(header: str, raw_tables: list[RawTable], keyword: str) -> list[str]:
    """Return the canonical names of the columns in `raw_tables` that match `header`."""
    names = [
        name
        for table in raw_tables
        for name in table.frame
        if normalize_header(header) in table.list_spellings(name)
    ]
    return [header] if header in names else names or [raw_tables[0].find_column(header, keyword)]


def parse_missing_codes(
    missing: object, task: Task, raw_tables: list[RawTable]
) -> dict[str, list[object]]:
    """Return the codes in `missing` by canonical column name."""
    if missing is None:
        return {}
    if not isinstance(missing, Mapping):
        return {column.name: to_list(missing) for column in task.file_columns if column.is_choice}
    codes: dict[str, list[object]] = {}
    for header, values in missing.items():
        for name in find_columns(header, raw_tables, "missing="):
            codes.setdefault(name, []).extend(to_list(values))
    return codes


def parse_confirmations(
    confirm: Mapping[str, object] | None, task: Task, raw_tables: list[RawTable]
) -> dict[str, bool | list[str]]:
    """Return `confirm` with canonical column names and normalised labels."""
    canonical_names = {"trial", *(column.name for column in task.file_columns)}
    entries: dict[str, bool | list[str]] = {}
    for header, values in (confirm or {}).items():
        names = (
            [header] if header in canonical_names else find_columns(header, raw_tables, "confirm=")
        )
        labels = values if isinstance(values, bool) else list(map(normalize_label, to_list(values)))
        entries |= dict.fromkeys(names, labels)
    return entries
