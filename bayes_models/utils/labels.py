"""Normalisation and ordering of headers and labels."""

import re
import unicodedata
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

BOOLEAN_LABELS = {"true": "1", "false": "0"}
MIN_HEADER_SIMILARITY = 0.75
DIGITS_PATTERN = re.compile(r"(\d{1,100})")


def normalize_header(name: object) -> str:
    """Return `name` in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", str(name)).casefold())


def are_similar_headers(first: str, second: str) -> bool:
    """Return whether two normalised headers are anagrams or have a high similarity ratio."""
    keys = [normalize_header(first), normalize_header(second)]
    is_anagram = sorted(keys[0]) == sorted(keys[1])
    return is_anagram or SequenceMatcher(None, keys[0], keys[1]).ratio() >= MIN_HEADER_SIMILARITY


def normalize_label(value: object) -> str:
    """Return a canonical form of `value`, which equates 1, "1.0" and "1,0", or "A" and "a "."""
    text = " ".join(unicodedata.normalize("NFC", str(value)).split()).casefold().replace("−", "-")
    if re.fullmatch(r"[+-]?\d{1,100}([.,]0*)?", text):
        return str(int(re.split("[.,]", text)[0]))
    return text


def format_label(value: object) -> str:
    """Return `value` as text, with 7.0 as "7", because missing values turn integers into floats."""
    return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value)


def make_natural_sort_key(label: str) -> tuple:
    """Return a natural sort key for `label`, which orders "sub9" before "sub10" and -1 before 1."""
    parts: list = DIGITS_PATTERN.split(label)
    parts[1::2] = map(int, parts[1::2])
    return ("", -parts[1]) if parts[0] == "-" and parts[2:] == [""] else tuple(parts)


def to_categorical(column: pd.Series) -> pd.Categorical:
    """Convert `column` to a categorical, merging labels that differ in case or whitespace.

    Existing categories keep their order. Text labels are sorted in natural order.
    """
    categorical = pd.Categorical(column).remove_unused_categories()
    texts = [format_label(level).strip() for level in categorical.categories]
    counts = np.bincount(categorical.codes[categorical.codes >= 0])
    modal_spellings = {
        normalize_label(texts[code]): texts[code] for code in np.argsort(counts, kind="stable")
    }
    merged_labels = [modal_spellings[normalize_label(text)] or None for text in texts]
    levels = [level for level in dict.fromkeys(merged_labels) if level]
    if column.dtype == object or pd.api.types.is_string_dtype(column.dtype):
        levels.sort(key=lambda level: make_natural_sort_key(level.casefold()))
    return pd.Categorical([*merged_labels, None], levels)[categorical.codes]
