"""Parsing of subject IDs from a column or from file names, and detection of variant spellings."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import DataError
from ..tasks.confirmations import Confirmations
from ..utils.escaping import unescape_formula
from ..utils.labels import format_label, make_natural_sort_key, normalize_label
from ..utils.messages import format_list
from .limits import enforce_limit
from .parsing import EMPTY_OUTCOME_LABELS, factorize_cells
from .raw_table import RawTable

SUMMARY_LABELS = ["total", "totals", "sum", "mean", "average"]
MISSING_LABELS = [*EMPTY_OUTCOME_LABELS, "undefined", "missing", "unknown", "?", "-99", "-999"]
ID_HEADER = re.compile(
    r"(sub(j|ject)?|participant|ppt?|person|worker|user|vpn?|prolificp?|sona|mturk|animal|patient"
    r"|child|respondent)(id|no|nr|num|number|code|name)?|(p|s|ss|u|run)?id|name"
)
BIDS_ENTITY = re.compile(r"(?:^|_)([a-z]+)-([A-Za-z0-9]+)")
SESSION_PART = re.compile(
    r"[ _.-](?:run|ses|sess|session|block|day|visit|wave|part)[ _-]?\d+", re.I
)


def normalize_id(value: object) -> str:
    """Return `value` as an ID in composed Unicode (NFC), without surrounding whitespace."""
    return unescape_formula(unicodedata.normalize("NFC", format_label(value)).strip())


def parse_ids(raw_table: RawTable) -> pd.Categorical:
    """Return each row's ID, with categories in natural order. "007" stays "007"."""
    codes, values = factorize_cells(raw_table.frame["subject"])
    enforce_limit("subjects", len(values), raw_table.name)
    texts = pd.Index([normalize_id(value) for value in values.tolist()], dtype="str")
    ids = pd.Index(sorted(texts.difference([""]).tolist(), key=make_natural_sort_key), dtype="str")
    return pd.Categorical.from_codes(np.append(ids.get_indexer(texts), -1), ids)[codes]


def compute_similarity_key(subject_id: str) -> tuple[Decimal | str, ...]:
    """Return a key for `subject_id` that ignores case, punctuation and number formatting."""
    text = unicodedata.normalize("NFKC", subject_id).casefold()
    if re.fullmatch(r"[+-]?\d+([.,]\d*)?(e\+\d{1,2})?", text):
        return (Decimal(text.replace(",", ".")),)
    parts = re.findall(r"\d+|[^\W\d_]+", text)
    return tuple(part.lstrip("0") if part.isdecimal() else part for part in parts) or (text,)


def group_similar_ids(ids: Iterable[str]) -> list[list[str]]:
    """Return each group of distinct `ids` that have the same `compute_similarity_key`."""
    by_key: dict[tuple[Decimal | str, ...], list[str]] = {}
    for subject_id in ids:
        by_key.setdefault(compute_similarity_key(subject_id), []).append(subject_id)
    return [spellings for spellings in by_key.values() if len(spellings) > 1]


def describe_similar_ids(groups: list[list[str]]) -> str:
    """Return the sentence of an error message that lists the `groups` of similar IDs."""
    descriptions = (" and ".join(map(repr, spellings)) for spellings in groups)
    return f"{format_list(descriptions, 4)} may be spellings of one ID."


def validate_spellings(
    raw_table: RawTable, ids: pd.Categorical, confirmations: Confirmations, errors: list[str]
) -> None:
    """Append to `errors` if `ids` has placeholders, or variant spellings of one ID."""
    names = [
        name
        for name in ids.categories
        if not confirmations.is_confirmed("subject", normalize_label(name))
    ]
    if placeholders := [name for name in names if name.casefold() in MISSING_LABELS]:
        errors.append(
            f"{raw_table.describe_location('subject', ids.isin(placeholders))}: "
            f"{format_list(map(repr, placeholders))} looks like no subject ID, and would pool "
            "its rows as one subject. Fill in the ID or remove those rows; if it is an ID, add "
            f"confirm={{'subject': {placeholders[0]!r}}}."
        )
    if similar_groups := group_similar_ids(names):
        variants = [name for spellings in similar_groups for name in spellings[1:]]
        errors.append(
            f"{raw_table.describe_location('subject', ids.isin(variants))}: "
            f"{describe_similar_ids(similar_groups)} Use one spelling on every row; if they are "
            "different subjects, add confirm={'subject': True}."
        )


def find_summary_rows(ids: pd.Categorical) -> np.ndarray:
    """Return a mask of the single-row `ids` that are in `SUMMARY_LABELS` or alone lack a digit."""
    names = ids.categories.astype(str)
    has_digit = np.asarray(names.str.contains("[0-9]"))
    if has_digit.all():
        return np.zeros(len(ids), dtype=bool)
    has_one_row = np.bincount(ids.codes + 1, minlength=len(names) + 1)[1:] == 1
    is_unlike_others = ~has_digit & (not has_one_row.all() and has_digit[~has_one_row].all())
    is_summary = has_one_row & (is_unlike_others | names.str.lower().isin(SUMMARY_LABELS))
    return np.append(is_summary, False)[ids.codes]


def find_subject_rows(
    raw_table: RawTable, ids: pd.Categorical, confirmations: Confirmations, errors: list[str]
) -> np.ndarray:
    """Return a mask of the rows that belong to a subject, and add an error for the others."""
    has_no_id = ids.isna()
    is_summary = find_summary_rows(ids) & (not confirmations.is_confirmed("subject"))
    if has_no_id.any():
        location = raw_table.describe_location("subject", has_no_id)
        errors.append(f"{location}: no subject ID. Fill it in on every row, or remove those rows.")
    if has_no_id.all():
        raise DataError(errors[-1])
    if is_summary.any():
        errors.append(
            f"{raw_table.describe_location('subject', is_summary)}: "
            f"{format_list(map(repr, ids[is_summary].unique()))} looks like a row of totals or "
            "units, not a subject. Remove it."
        )
    return ~(has_no_id | is_summary)


def list_distinguishing_stems(file_names: list[str]) -> list[str]:
    """Return `file_names` without suffixes. A path is reduced to the parts that vary."""
    paths = [Path(name.removesuffix(".gz")) for name in file_names]
    parts = pd.DataFrame([(*path.parent.parts, path.stem) for path in paths])
    if parts.shape[1] == 1 or all(path.name.startswith("sub-") for path in paths):
        return [path.stem for path in paths]
    varying_parts = parts.loc[:, parts.nunique(dropna=False) > 1].fillna("")
    return ["_".join(filter(None, row)) for row in varying_parts.to_numpy().tolist()]


def split_file_names(file_names: list[str]) -> pd.DataFrame:
    """Return the `subject` and `session` that each of `file_names` encodes."""
    stems = list_distinguishing_stems(file_names)
    if all(stem.startswith("sub-") for stem in stems):
        entities = pd.DataFrame([dict(BIDS_ENTITY.findall(stem)) for stem in stems]).fillna("")
        if "task" in entities and entities["task"].nunique() > 1:
            raise DataError(
                f"The files are of several tasks: {format_list(entities['task'].unique())}. "
                f"Choose one with a pattern such as '*_task-{entities['task'].iloc[0]}_*'."
            )
        parts = [name + "-" + entities[name] for name in ("ses", "run") if name in entities]
        sessions = ["_".join(labels) for labels in zip(*parts, strict=True)] or ""
        subjects = [stem.partition("_")[0] for stem in stems]
        return pd.DataFrame({"subject": subjects, "session": sessions})
    subjects = [SESSION_PART.sub("", stem) for stem in stems]
    sessions = ["".join(SESSION_PART.findall(stem))[1:] for stem in stems]
    if len(set(subjects)) == len(stems):
        return pd.DataFrame({"subject": stems, "session": ""})
    return pd.DataFrame({"subject": subjects, "session": sessions})


def add_file_columns(raw_table: RawTable, needs_ids: bool, notes: list[str]) -> RawTable:
    """From file names, add `subject` if `needs_ids`, and `session` if a subject has several."""
    is_bids = all(Path(file).name.startswith("sub-") for file in raw_table.file_names)
    if not (needs_ids or is_bids):
        return raw_table
    by_file = split_file_names(raw_table.file_names)
    columns = {}
    if needs_ids:
        if (is_repeated := by_file.duplicated(keep=False)).any():
            raise DataError(
                f"The names of {format_list(np.array(raw_table.file_names)[is_repeated])} do not "
                f"tell their subjects or sessions apart. Rename them, or add a subject column."
            )
        columns["subject"] = pd.Categorical(by_file["subject"]).take(raw_table.file_indices)
        is_only_file = len(raw_table.file_names) == 1
        notes.append(
            "There is no subject column, so the file is one person's, and its name is the ID."
            if is_only_file
            else "Subject IDs are the files' names."
        )
    has_sessions = by_file["subject"].duplicated().any() and (by_file["session"] != "").any()
    if has_sessions and "session" not in raw_table.frame:
        labels = by_file["session"].replace("", "0")
        columns["session"] = labels.array.take(raw_table.file_indices)
        notes.append(f"Sessions come from the files' names: {format_list(labels.unique())}.")
    return replace(raw_table, frame=raw_table.frame.assign(**columns))
