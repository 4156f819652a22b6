"""Validation of raw tables with canonical headers, and their encoding as a trial matrix."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import pandas as pd

from ..errors import DataError
from ..readers.ids import find_subject_rows, parse_ids, validate_spellings
from ..readers.parsing import (
    INVALID_NUMBER_MESSAGE,
    convert_integer_labels,
    detect_decimal_mark,
    parse_labels,
    parse_untyped_column,
    read_numbers,
)
from ..readers.raw_table import RawTable
from ..tasks.base import Task
from ..tasks.builder import DataBuilder
from ..tasks.columns import MISSING_VALUE_MESSAGE, Choice, Number
from ..tasks.confirmations import Confirmations
from ..tasks.sentinels import describe_sentinels
from ..utils.labels import normalize_label
from ..utils.messages import format_count
from ..utils.notes import SIMULATED_NOTE
from ..utils.parallel import map_in_threads
from .duplicates import validate_unique_files, validate_unique_trials
from .screens import find_other_screens, validate_no_practice
from .sorting import Learning, sort_trials
from .stored_settings import StoredSettings
from .subjects import (
    assign_age_groups,
    find_constant_columns,
    find_stable_columns,
    merge_subject_tables,
    read_subject_table,
)


@dataclass(frozen=True)
class CodingOptions:
    """The arguments of `read` that apply once the tables are loaded."""

    headers: Mapping[str, list[str]] = field(default_factory=dict)  # This is read(columns=...).
    missing: Mapping[str, list[object]] = field(default_factory=dict)
    confirmations: Confirmations = field(default_factory=Confirmations)
    age_groups: Mapping[str, float] | None = None
    learning: Learning | None = None
    decimal: str | None = None
    has_generated_numbers: bool = False  # If True, `trial` was generated from the row order.
    stored: StoredSettings = field(default_factory=StoredSettings)


@dataclass(frozen=True)
class CodedTrials:
    builder: DataBuilder  # Its notes depend on the set of subjects.
    source_notes: list[str]  # These depend only on the source.
    derived_columns: list[str]  # The task computed these from other columns.


def code_tables(
    raw_table: RawTable, raw_subjects: RawTable | None, task: Task, options: CodingOptions
) -> CodedTrials:
    """Parse, sort, validate and encode the trials. Raise one `DataError` that lists all errors."""
    confirmations = options.confirmations
    notes: list[str] = []
    errors: list[str] = []
    with collect_errors(errors):
        trials, parse_errors = parse_cells(raw_table, task, options)
        is_trial = find_subject_rows(raw_table, trials["subject"].array, confirmations, errors)
        is_trial &= ~find_other_screens(raw_table, trials, task, confirmations, notes, errors)
        if not is_trial.all():
            raw_table = raw_table.select_rows(is_trial)
            trials, parse_errors = parse_cells(raw_table, task, options)
        errors += parse_errors
        validate_spellings(raw_table, trials["subject"].array, confirmations, errors)
        validate_no_practice(raw_table, trials, task, confirmations, errors)
        source_columns = trials.columns
        trials = task.complete(
            options.stored.restore_levels(trials), raw_table.describe_location, notes
        )
        required = ["trial"] if task.ordered else []
        required += [column.name for column in task.file_columns if column.required]
        raw_table.require_columns(
            [name for name in required if name not in trials], options.headers
        )
        builder = sort_trials(trials, raw_table, task, options.learning, confirmations)
        validate_unique_trials(builder, task, options.has_generated_numbers)
        if len(raw_table.file_names) > 1:
            validate_unique_files(builder, task, raw_table.file_indices)
        try:
            attach_subjects(builder, task, raw_table, raw_subjects, options, notes)
        except DataError as error:
            errors.append(str(error))
        derived_columns = list(trials.columns.difference(source_columns, sort=False))
        code_trials(builder, task, list(task.sources) if derived_columns else [])
    return CodedTrials(builder, notes, derived_columns)


@contextmanager
def collect_errors(errors: list[str]) -> Iterator[None]:
    """Raise one `DataError` that combines `errors` with any `DataError` of the block."""
    try:
        yield
    except DataError as error:
        errors.append(str(error))
    if errors:
        lines = dict.fromkeys("\n".join(errors).splitlines())
        # An unparsable cell also causes a missing-value error, which is redundant.
        redundant_lines = {
            f"{line.partition(': ')[0]}: {MISSING_VALUE_MESSAGE}"
            for line in lines
            if INVALID_NUMBER_MESSAGE in line
        }
        raise DataError("\n".join(line for line in lines if line not in redundant_lines)) from None


def parse_cells(
    raw_table: RawTable, task: Task, options: CodingOptions
) -> tuple[pd.DataFrame, list[str]]:
    """Return the parsed table, and an error for each column with cells that are not numbers."""
    decimal = options.decimal or detect_decimal_mark(raw_table)
    specs = {column.name: column for column in [Number("trial"), *task.file_columns]}
    column_errors: dict[str, list[str]] = {name: [] for name in raw_table.frame}

    def parse_column(name: str) -> np.ndarray | pd.api.extensions.ExtensionArray:
        column = raw_table.frame[name]
        missing = options.missing.get(name, [])
        if name == "subject":
            return parse_ids(raw_table)
        if name in specs and specs[name].is_choice:
            labels = parse_labels(column, missing)
            return labels if isinstance(specs[name], Choice) else convert_integer_labels(labels)
        if name in specs and (name != "trial" or task.ordered):
            return read_numbers(raw_table, name, decimal, missing, column_errors[name])
        return parse_untyped_column(column, decimal, missing).array

    parsed = dict(
        zip(column_errors, map_in_threads(parse_column, list(column_errors)), strict=True)
    )
    # The copy isolates the result from later edits of the source DataFrame.
    return pd.DataFrame(parsed, index=raw_table.frame.index, copy=True), [
        *chain(*column_errors.values())
    ]


def attach_subjects(
    builder: DataBuilder,
    task: Task,
    raw_table: RawTable,
    raw_subjects: RawTable | None,
    options: CodingOptions,
    source_notes: list[str],
) -> None:
    """Set `builder.subjects` from the trials, `raw_subjects` and `options.age_groups`."""
    coded_names = {"session", "trial", *(column.name for column in task.file_columns)}
    coded_names &= set(builder.rows.names)
    other_columns = builder.trials.drop(columns=["subject", *coded_names], errors="ignore")
    table = find_constant_columns(other_columns, builder.trials["subject"].array.codes)
    table = table.set_axis(builder.subjects.index)
    builder.subjects = table
    if raw_subjects is not None:
        listed_subjects = read_subject_table(
            raw_subjects,
            table.index,
            options.decimal,
            options.missing,
            options.confirmations,
            source_notes,
        )
        table = merge_subject_tables(table, listed_subjects, raw_subjects.name).rename_axis(
            "subject"
        )
    varying_names = other_columns.columns.difference([*table, "session"], sort=False)
    table = table.assign(**find_stable_columns(builder, varying_names))
    builder.subjects = table
    if options.age_groups is not None:
        raw_tables = [raw_table] if raw_subjects is None else [raw_subjects, raw_table]
        age_table = next(
            (candidate for candidate in raw_tables if "age" in candidate.frame), raw_tables[0]
        )
        table["age_group"] = assign_age_groups(
            table, options.age_groups, age_table, options.decimal, options.confirmations
        )
    if "simulated" in table and table["simulated"].map(normalize_label).isin(["true", "1"]).any():
        source_notes.append(SIMULATED_NOTE)


def validate_numbers(builder: DataBuilder, task: Task, source_names: list[str]) -> None:
    """Add an error to `builder` for the sentinel values in each numeric column that a fit uses."""
    choice_names = [
        column.name
        for column in task.file_columns
        if column.is_choice and column.name in builder.trials
    ]
    is_answered = np.logical_and.reduce(
        [
            np.ones(len(builder.rows), dtype=bool),
            *(~np.isnan(builder.rows[name]) for name in choice_names),
        ]
    )
    number_names = [
        column.name
        for column in task.file_columns
        if not column.is_choice and column.name in builder.trials
    ]
    columns = {name: builder.rows[name] for name in number_names}
    for name in ["trial", *source_names]:
        if name in builder.trials and pd.api.types.is_numeric_dtype(builder.trials[name]):
            columns[name] = builder.get_column(name).to_numpy(float)
    for name, values in columns.items():
        is_outcome = name in task.outcomes or name in source_names
        used_values = np.where(is_answered, values, np.nan) if is_outcome else values
        builder.refuse(name, *describe_sentinels(name, used_values, builder.confirmations))


def validate_absent_columns(builder: DataBuilder, task: Task) -> None:
    """Add an error to `builder` for a header that resembles an absent optional column."""
    unused_names = builder.trials.columns.difference(["subject", *builder.rows.names], sort=False)
    for column in task.file_columns:
        if column.outcome or column.name in builder.trials:
            continue
        for name in unused_names:
            if not builder.confirmations.is_confirmed(name) and task.resembles_column(
                builder, name, column.name
            ):
                builder.refuse(
                    name,
                    builder.get_column(name).notna().to_numpy(),
                    f"this could be {column.name}, which would take its default. If it is, add "
                    f"columns={{{column.name!r}: {name!r}}}; if it is not, add "
                    f"confirm={{{name!r}: True}}.",
                )


def code_trials(builder: DataBuilder, task: Task, source_names: list[str]) -> None:
    """Encode each column into `builder.rows`, then call `task.prepare`."""
    for column in task.file_columns:
        if column.name in builder.trials:
            builder.rows[column.name][:] = column.encode_column(builder)
    validate_numbers(builder, task, source_names)
    validate_absent_columns(builder, task)
    if not builder.errors or task.prepares_invalid_trials:
        task.prepare(builder)
    builder.raise_errors()
    builder.rows = replace(builder.rows, undirected=builder.undirected)
    is_answered = ~np.all([np.isnan(builder.rows[name]) for name in task.outcomes], axis=0)
    has_no_trial = ~np.logical_or.reduceat(is_answered, builder.rows.starts[:-1])
    if has_no_trial.any():
        subject_count = format_count(has_no_trial.sum(), "person", "people")
        builder.notes.append(
            "No usable trial, so estimated from their group alone: "
            f"{subject_count} ({builder.format_subjects(has_no_trial)})."
        )
