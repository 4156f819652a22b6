"""Validation of a subject or trial column that an analysis uses as a covariate."""

import numpy as np
import pandas as pd

from ..errors import DataError
from ..tasks.confirmations import Confirmations, format_keyword
from ..tasks.sentinels import describe_sentinels
from ..utils.labels import normalize_header, normalize_label
from ..utils.messages import format_list
from ..utils.types import BoolArray, FloatArray
from .subjects import MAX_AGE, MAX_CHANGING_PROPORTION

MISSING_LEVELS = {"missing", "unknown", "undefined", "?", ".", "-", "--", "#value!", "#ref!"}
MISSING_LEVELS |= {"999", "9999", "-9", "-99", "-999", "-9999"}


def validate_covariate(
    column: pd.Series, confirmations: Confirmations, describes_subjects: bool = True
) -> None:
    """Raise a `DataError` if `column`, indexed by subject ID, holds a code for a missing value."""
    name = str(column.name)
    if column.dtype.kind in "iuf":
        values = column.to_numpy(float, na_value=np.nan)
        is_missing_code, message = describe_sentinels(
            name, values, confirmations, describes_subjects
        )
        if not message and normalize_header(name) == "age":
            is_missing_code, message = describe_impossible_ages(name, values, confirmations)
    else:
        levels = {value: normalize_label(value) for value in column.dropna().astype("str").unique()}
        suspect_values = [
            value
            for value, label in levels.items()
            if label in MISSING_LEVELS and not confirmations.is_confirmed(name, label)
        ]
        is_missing_code = column.astype("str").isin(suspect_values).to_numpy()
        message = (
            f"{format_list(map(repr, suspect_values))} looks like a code for a missing value. "
            f"If it is one, read the data with {format_keyword('missing', name, suspect_values)}; "
            f"if it is a level, with {format_keyword('confirm', name, suspect_values)}."
        )
    if is_missing_code.any():
        raise DataError(
            f"Column {name!r}, for {format_list(column.index[is_missing_code].unique())}: {message}"
        )


def validate_trial_covariate(column: pd.Series, confirmations: Confirmations) -> None:
    """Call `validate_covariate`, and raise if `column` varies within only a few subjects."""
    validate_covariate(column, confirmations, describes_subjects=False)
    by_subject = column.groupby(level=0)
    is_varying = by_subject.nunique() > 1
    is_rare = is_varying.sum() <= max(1, MAX_CHANGING_PROPORTION * len(is_varying))
    has_differences = by_subject.first()[~is_varying].nunique() > 1
    if is_rare and has_differences and not confirmations.is_confirmed(str(column.name)):
        raise DataError(
            f"Column {column.name!r} has one value for each subject, except for "
            f"{format_list(is_varying.index[is_varying])}. Correct their rows, or give it in "
            "a table with subjects=; if it describes trials, read the data with "
            f"confirm={{{column.name!r}: True}}."
        )


def describe_impossible_ages(
    name: str, ages: FloatArray, confirmations: Confirmations
) -> tuple[BoolArray, str]:
    """Return a mask of the impossible `ages`, if the others are in years, and an error message."""
    is_impossible = (ages <= 0) | (ages > MAX_AGE)
    is_possible = (ages > 0) & ~is_impossible
    # Centred ages are continuous across 0, and ages in months across MAX_AGE.
    is_outlier = (ages < ages[is_possible].min(initial=np.inf) - 2) | (
        ages > 1.25 * ages[is_possible].max(initial=0)
    )
    labels = [f"{age:.12g}" for age in np.unique(ages[is_impossible])]
    suspect_values = [label for label in labels if not confirmations.is_confirmed(name, label)]
    if (
        not suspect_values
        or is_impossible.sum() > is_possible.sum() / 4
        or (is_impossible > is_outlier).any()
    ):
        return np.zeros(len(ages), dtype=bool), ""
    return is_impossible, (
        f"{format_list(suspect_values)} is not an age in years. Correct it; if it is a code, "
        f"read the data with {format_keyword('missing', name, suspect_values)}; "
        f"if it is genuine, with {format_keyword('confirm', name, suspect_values)}."
    )
