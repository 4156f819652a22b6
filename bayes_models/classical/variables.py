"""Validation and alignment of variables that have one value for each subject."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..errors import DataError
from ..table import get_warnings
from ..tasks.sentinels import find_sentinels
from ..utils.messages import format_list
from ..utils.notes import SIMULATED_NOTE, is_simulated

type Variable = pd.Series | pd.DataFrame
type Variables = Variable | Sequence[Variable]


def split_columns(variables: Variables, argument: str) -> list[pd.Series]:
    """Return each column of `variables`, with its `attrs` and with subject IDs as strings."""
    requirement = f"{argument} must be a pandas Series with one row for each subject ID"
    columns = []
    for variable in variables if isinstance(variables, list | tuple) else [variables]:
        if not isinstance(variable, pd.Series | pd.DataFrame):
            raise DataError(f"{requirement}; got {type(variable).__name__}.")
        renamed = variable.rename(index=str)
        if not renamed.index.is_unique:
            duplicate_ids = renamed.index[renamed.index.duplicated()].unique()
            raise DataError(f"{requirement}; got duplicates of {format_list(duplicate_ids)}.")
        if isinstance(renamed, pd.Series):
            columns.append(renamed)
        else:
            columns += [renamed.iloc[:, index] for index in range(renamed.shape[1])]
    return columns


def require_numeric(column: pd.Series, argument: str) -> pd.Series:
    """Return `column` as a Series of floats. An unnamed Series is named `argument`."""
    numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
    if len(invalid := column[numbers.isna() & column.notna()]):
        raise DataError(
            f"{argument} must be numeric; {column.name!r} is {invalid.iloc[0]!r} for subject "
            f"{invalid.index[0]}. Recode it as numbers, with NaN for a missing value."
        )
    numbers.attrs = column.attrs
    return numbers.rename(argument if column.name is None else column.name)


def require_numeric_column(variable: Variable, argument: str) -> pd.Series:
    """Return `variable`, or a DataFrame's only column, as a Series of floats."""
    columns = split_columns(variable, argument)
    if len(columns) != 1:
        raise DataError(
            f"{argument} must be one column; got {len(columns)} columns "
            f"({format_list(column.name for column in columns)}). Select one, as in table[name]."
        )
    return require_numeric(columns[0], argument)


def validate_no_sentinels(table: pd.DataFrame) -> None:
    """Raise a `DataError` if a numeric column of `table` holds a code for a missing value."""
    for name, column in table.select_dtypes("number").items():
        if codes := find_sentinels(column.to_numpy(float)):
            raise DataError(
                f"Column {name!r}, for {format_list(column.index[column.isin(codes)])}: "
                f"{format_list(f'{code:g}' for code in codes)} looks like a code for a missing "
                "value. If it is one, replace it with NaN; if it is genuine, pass confirm=True."
            )


def align_columns(columns: Sequence[pd.Series], confirm: bool) -> tuple[pd.DataFrame, list[str]]:
    """Return `columns` for the subjects who have every value, and a note on any other subjects."""
    table = pd.concat(columns, axis=1, sort=False)
    is_complete = table.replace([np.inf, -np.inf], np.nan).notna().all(axis=1)
    if not confirm:
        validate_no_sentinels(table[is_complete])
    if is_complete.all():
        return table, []
    note = f"Left out for a missing value: {format_list(table.index[~is_complete])}."
    return table[is_complete], [note]


def collect_source_notes(columns: Sequence[pd.Series]) -> list[str]:
    """Return the warnings of `columns`, and the note on simulated data if any of them has it."""
    has_simulated_data = any(is_simulated(column.attrs.get("notes", [])) for column in columns)
    return [*get_warnings(*columns), *([SIMULATED_NOTE] if has_simulated_data else [])]
