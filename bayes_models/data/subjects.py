"""Subject-level columns, from a subjects table, from the trials and from age groups."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from ..errors import DataError
from ..readers.ids import find_subject_rows, parse_ids
from ..readers.parsing import detect_decimal_mark, parse_labels, parse_numbers, parse_untyped_column
from ..readers.raw_table import RawTable
from ..tasks.builder import DataBuilder
from ..tasks.confirmations import Confirmations
from ..tasks.sentinels import describe_sentinels
from ..utils.labels import normalize_header, normalize_label
from ..utils.messages import format_count, format_list
from ..utils.types import BoolArray, IndexArray

MAX_AGE = 125
MAX_CHANGES = 3
MIN_SESSION_TRIALS = 5
MAX_CHANGING_PROPORTION = 0.25
MAX_WITHIN_VARIANCE = 0.1  # This is a proportion of the total variance.


def find_constant_values(column: pd.Series, subject_codes: IndexArray) -> pd.Series | None:
    """Return each subject's value in `column`, or None if a subject has two distinct labels."""
    if column.dtype == object and not column.map(pd.api.types.is_hashable).all():
        return None
    codes, unique_values = pd.factorize(column)
    if len(unique_values) > 2 * (int(subject_codes.max()) + 1):
        return None
    label_codes = pd.factorize(np.array([*map(normalize_label, unique_values), None]))[0][codes]
    has_value = label_codes >= 0
    by_subject = pd.Series(label_codes[has_value]).groupby(subject_codes[has_value])
    if (by_subject.min() != by_subject.max()).any():
        return None
    return column.groupby(subject_codes).first()


def find_constant_columns(table: pd.DataFrame, subject_codes: IndexArray) -> pd.DataFrame:
    """Return one row per subject, with the columns of `table` that are constant within subjects."""
    columns = {
        name: values
        for name, column in table.items()
        if (values := find_constant_values(column, subject_codes)) is not None
    }
    return pd.DataFrame(columns, index=range(int(subject_codes.max()) + 1))


def find_stable_columns(builder: DataBuilder, names: Collection[str]) -> dict[str, pd.Series]:
    """Return the first values of the columns that describe subjects, but change for a few.

    Such a column varies far more between subjects than within them. An example is an age that
    increases between sessions.
    """
    rows = builder.rows
    order = builder.order
    if "session" in builder.trials and "trial" not in builder.trials:
        sessions = pd.factorize(parse_labels(builder.get_column("session")), sort=True)[0]
        order = order[np.lexsort([sessions, rows.subject_indices])]
    stable_columns = {}
    for name in names:
        column = builder.trials[name]
        if column.dtype == object:
            column = column.astype("str")
        column = pd.Series(column.array.take(order)).dropna()
        subject_indices = rows.subject_indices[column.index]
        is_first = np.diff(subject_indices, prepend=-1) != 0
        is_change = (np.diff(pd.factorize(column)[0], prepend=-1) != 0) & ~is_first
        change_counts = np.bincount(subject_indices[is_change], minlength=rows.subject_count)
        if change_counts.max() > MAX_CHANGES or change_counts.all():
            continue
        run_starts = np.flatnonzero(is_change | is_first)
        run_lengths = np.diff(run_starts, append=len(column))
        is_changed = change_counts > 0
        if (run_lengths[is_changed[subject_indices[run_starts]]] < MIN_SESSION_TRIALS).any():
            continue
        by_subject = column.groupby(subject_indices)
        first_values = by_subject.first().reindex(range(rows.subject_count))
        is_stable = is_changed.sum() <= max(1, MAX_CHANGING_PROPORTION * rows.subject_count)
        if column.dtype.kind in "iuf" and column.nunique() > 2:
            within_variance = (column - by_subject.transform("mean")).var()
            is_stable |= within_variance < MAX_WITHIN_VARIANCE * column.var()
        if is_stable and first_values[~is_changed].nunique() > 1:
            stable_columns[name] = first_values.set_axis(builder.subjects.index)
            builder.notes.append(
                f"{name} changes for {builder.format_subjects(is_changed)} only, so it describes "
                "people and not trials: each person's first value is used."
            )
    return stable_columns


def read_subject_table(
    raw_table: RawTable,
    ids: pd.Index,
    decimal: str | None,
    missing: Mapping[str, Collection[object]],
    confirmations: Confirmations,
    notes: list[str],
) -> pd.DataFrame:
    """Parse the subjects table `raw_table`, and return its rows for `ids`."""
    errors: list[str] = []
    raw_table = raw_table.select_rows(
        find_subject_rows(raw_table, parse_ids(raw_table), confirmations, errors)
    )
    listed_ids = pd.Index(np.asarray(parse_ids(raw_table)))
    is_duplicate = listed_ids.duplicated(keep=False)
    if is_duplicate.any():
        errors.append(
            f"{raw_table.describe_location('subject', is_duplicate)}: "
            f"{format_list(listed_ids[is_duplicate].unique())} appears more than once. "
            f"The subjects table needs one row per subject."
        )
    if len(missing_ids := ids.difference(listed_ids, sort=False)):
        errors.append(
            f"{raw_table.name} has no row, and so no age or group, for {format_list(missing_ids)}. "
            + (
                suggest_similar_id(missing_ids, listed_ids.difference(ids))
                or "Add them, or remove their trials."
            )
        )
    if errors:
        raise DataError("\n".join(errors))
    if len(unused_ids := listed_ids.difference(ids, sort=False)):
        subject_count = format_count(len(unused_ids), "person", "people")
        notes.append(
            f"{subject_count} in {raw_table.name} had no trials: {format_list(unused_ids)}."
        )
    decimal = decimal or detect_decimal_mark(raw_table)
    columns = {
        name: parse_untyped_column(column, decimal, missing.get(name, ())).array
        for name, column in raw_table.frame.items()
        if name != "subject"
    }
    return pd.DataFrame(columns, index=listed_ids).loc[ids]


def suggest_similar_id(missing_ids: pd.Index, candidate_ids: pd.Index) -> str:
    """Return a hint that pairs one of `missing_ids` with a similar `candidate_ids`, or ""."""

    def compute_match_key(subject_id: str) -> str:
        digits = "".join(filter(str.isdigit, subject_id))
        return digits.lstrip("0") or normalize_header(subject_id)

    candidates = {compute_match_key(subject_id): subject_id for subject_id in candidate_ids}
    for subject_id in missing_ids:
        if compute_match_key(subject_id) in candidates:
            similar_id = candidates[compute_match_key(subject_id)]
            return f"It has {similar_id!r} for {subject_id!r}: spell IDs alike in both."
    return ""


def merge_subject_tables(
    from_trials: pd.DataFrame, listed: pd.DataFrame, table_name: str
) -> pd.DataFrame:
    """Join the subject tables `from_trials` and `listed`, whose shared columns must agree."""
    for name in from_trials.columns.intersection(listed.columns):
        is_in_both = from_trials[name].notna() & listed[name].notna()
        first, second = (
            table[name].astype(object).map(normalize_label) for table in (from_trials, listed)
        )
        if len(conflicting_ids := listed.index[is_in_both & (first != second)]):
            raise DataError(
                f"The trials and {table_name} disagree on {name!r} for "
                f"{format_list(conflicting_ids)}. Correct it, "
                f"or remove the column from one of them."
            )
    return listed.join(from_trials[from_trials.columns.difference(listed.columns, sort=False)])


def assign_age_groups(
    subjects: pd.DataFrame,
    bounds: Mapping[str, float],
    raw_table: RawTable,
    decimal: str | None,
    confirmations: Confirmations,
) -> pd.Categorical:
    """Return each subject's age group. `bounds` maps each group to its lowest age.

    `raw_table` is the source of the ages, and locates them in error messages.
    """
    errors: list[str] = []

    def add_error(mask: BoolArray, message: str) -> None:
        if mask.any():
            ids = subjects.index[mask]
            location = raw_table.describe_location(
                "age", np.asarray(parse_ids(raw_table).isin(ids))
            )
            errors.append(f"{location}: {message.format(format_list(ids))}")

    if "age" not in subjects:
        reason = "changes within a subject" if "age" in raw_table.frame else "is not there"
        raise DataError(
            f"age_groups= needs one age per subject, but the column 'age' of {raw_table.name} "
            f"{reason}. Give a table with subjects=, and name its column with "
            "columns={'age': ...}."
        )
    lower_bounds = pd.to_numeric(pd.Series(bounds, dtype=object), errors="coerce").sort_values()
    if lower_bounds.empty or lower_bounds.isna().any() or lower_bounds.duplicated().any():
        raise DataError(
            "age_groups= must map each group to a distinct lowest age, as in "
            f"{{'young': 18, 'old': 60}}; got {bounds!r}."
        )
    ages, is_unparsable = parse_numbers(subjects["age"], decimal or detect_decimal_mark(raw_table))
    add_error(is_unparsable, "the age of {} is not a number. Give ages in years.")
    add_error(np.isnan(ages) & ~is_unparsable, "no age for {}. Add it, or remove their trials.")
    # A bound above MAX_AGE implies that ages are in months.
    max_age = MAX_AGE * (12 if lower_bounds.iloc[-1] > MAX_AGE else 1)
    is_impossible = (ages <= 0) | (ages > max_age)
    values = format_list(f"{age:g}" for age in np.unique(ages[is_impossible]))
    add_error(
        is_impossible, f"the age of {{}} is impossible: {values}. Correct it, or remove them."
    )
    is_sentinel, message = describe_sentinels(
        "age", np.where(is_impossible, np.nan, ages), confirmations
    )
    add_error(is_sentinel, "for {}, " + message.replace("{", "{{").replace("}", "}}"))
    add_error(
        (ages > 0) & (ages < lower_bounds.iloc[0]),
        f"{{}} is younger than any age group (from {lower_bounds.iloc[0]:g}). Lower that bound, or "
        "remove their trials.",
    )
    if errors:
        raise DataError("\n".join(errors))
    names = lower_bounds.index.astype(str)[np.searchsorted(lower_bounds, ages, side="right") - 1]
    return pd.Categorical(names, [str(name) for name in bounds], ordered=True)
