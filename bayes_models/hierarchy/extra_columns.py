"""Columns of the data that a user's model reads, although its task does not declare them."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import pairwise
from types import FunctionType

import numpy as np
import pandas as pd

from ..data.covariates import validate_covariate
from ..data.dataset import Data
from ..errors import DataError
from ..kernel.locations import is_user_code
from ..kernel.snapshot import Snapshot, get_instructions, iter_code_objects
from ..models.base import Model
from ..models.guessing import Guessing
from ..tasks.base import Task
from ..utils.labels import to_categorical
from ..utils.messages import format_list
from ..utils.types import FloatArray
from .binding import format_trials, resolve_model
from .design.between_subject import is_numeric_predictor
from .evaluators import get_model_function

WRITING_METHODS = ("choose", "choose_among", "write")
READING_METHODS = ("read", "missed")


def find_literal_arguments(functions: Iterable[FunctionType], methods: Collection[str]) -> set[str]:
    """Return the literal first arguments of the calls of `methods` in `functions`."""
    return {
        argument.argval
        for function in functions
        for code in iter_code_objects(function.__code__)
        for method, argument in pairwise(get_instructions(code))
        if method.opname == "LOAD_ATTR"
        and method.argval in methods
        and argument.opname == "LOAD_CONST"
    }


def take_snapshot(model: Model, task: Task) -> Snapshot:
    """Return the functions and strings of `model` and the steps of `task`, with their helpers."""
    snapshot = Snapshot()
    components = model.strategies.values() or [model]
    # Guessing has no function of its own.
    functions = [get_model_function(x) for x in components if not isinstance(x, Guessing)]
    for function in (*functions, *task.steps.values()):
        snapshot.copy_function(function)
    return snapshot


def find_readable_names(model: Model, task: Task) -> set[str]:
    """Return the strings that user-defined code of `model` or `task` may pass to `task.read`."""
    snapshot = take_snapshot(model, task)
    functions = list(snapshot.copies.values())
    if not any(is_user_code(function.__code__) for function in functions):
        return set()
    # A name can also be in a variable, so any string counts unless it has another use.
    other_names = find_literal_arguments(functions, ["record"])
    other_names -= find_literal_arguments(functions, READING_METHODS)
    return set(snapshot.strings) - other_names - find_literal_arguments(functions, WRITING_METHODS)


def encode_extra_column(data: Data, name: str) -> tuple[FloatArray, list[str]]:
    """Return the column `name` in the order of `data.rows`, and a note on the codes of labels."""
    rows = data.rows
    is_subject_column = name in data.subjects
    if is_subject_column:
        validate_covariate(data.subjects[name], data.confirmations)
        column = data.subjects[name].iloc[rows.subject_indices]
    else:
        column = (
            data.trials[name].iloc[data.order].set_axis(data.subjects.index[rows.subject_indices])
        )
        validate_covariate(column, data.confirmations, describes_subjects=False)
    notes = []
    if pd.api.types.is_bool_dtype(column) or is_numeric_predictor(column, "raw"):
        values = column.to_numpy(float, na_value=np.nan)
    else:
        labels = to_categorical(column)
        values = np.where(labels.codes < 0, np.nan, labels.codes)
        codes = (f"{code} for {label}" for code, label in enumerate(labels.categories))
        notes.append(f"The model reads {name} as {format_list(codes)}.")
    has_response = ~np.isnan([rows[outcome] for outcome in data.task.outcomes]).all(axis=0)
    if (is_missing := ~np.isfinite(values) & has_response).any():
        raise DataError(
            f"The model reads the column {name!r}, which has no value on "
            f"{format_trials(rows, data.subjects.index, is_missing)}. Fill it in, or remove those "
            "trials."
        )
    return values, notes


def attach_extra_columns(model: Model | type[Model], data: Data) -> Data:
    """Return `data` with exactly those undeclared columns in `rows` that `model` reads."""
    rows = data.rows
    task_names = [name for name in rows.names if name not in data.extra_columns]
    available_names = {*data.trials, *data.subjects} - {"subject", *task_names}
    names = sorted(available_names & find_readable_names(resolve_model(model), data.task))
    if not names and not data.extra_columns:
        return data
    encoded = {name: encode_extra_column(data, name) for name in names}
    values = np.array([*map(rows.__getitem__, task_names), *(x for x, _ in encoded.values())])
    new_notes = [note for _, notes in encoded.values() for note in notes if note not in data.notes]
    return replace(
        data,
        rows=replace(rows, names=(*task_names, *names), values=values),
        notes=(*data.notes, *new_notes),
        read_options={**data.read_options, "extra_columns": names},
    )
