"""Removal of the notation around a task's values: list brackets and currency signs."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from ..errors import DataError
from ..readers.parsing import factorize_cells
from ..readers.raw_table import RawTable
from ..utils.messages import format_list

SAMPLE_CELL_COUNT = 10_000
FIRST_ELEMENT_LABEL = "first"
LIST = re.compile(r"\[\s*(.*?)\s*\]", re.DOTALL)
# An element is a quoted string, a NumPy scalar such as np.float64(0.5), or a bare value.
ELEMENT = re.compile(r"""u?'([^']*)'|"([^"]*)"|np\.\w+\('?([^)']*)'?\)|([^,\s]+)""")
# Cents and pence are absent, because their amounts are in another unit.
CURRENCY = re.compile(
    r"(?:\b[A-Z]{1,2})?\$|[£¥￥₠-⃀฿]|(?<![A-Za-z])(?:USD|EUR|GBP|CHF|CAD|AUD|JPY|CNY|SEK|NOK|DKK|kr\.?|zł)(?![A-Za-z])"
)
DOLLARS_WITH_THOUSANDS = re.compile(r"[+−-]?[$£][+−-]?[1-9]\d{0,2}(,\d{3})+")
ACCOUNTING_NEGATIVE = re.compile(r"\((.*)\)")


def sample_texts(column: pd.Series) -> list[str]:
    """Return the distinct strings among evenly spaced cells of `column`."""
    if is_numeric_dtype(column):
        return []
    # An odd step does not skip the same stage of every trial.
    _, values = factorize_cells(column.iloc[:: len(column) // SAMPLE_CELL_COUNT | 1])
    return [value for value in values.tolist() if isinstance(value, str)]


def map_texts(column: pd.Series, convert_text: Callable[[str], object]) -> pd.Series:
    """Return `column` with `convert_text` applied to each distinct string."""
    codes, values = factorize_cells(column)
    cells = [convert_text(value) if isinstance(value, str) else value for value in values.tolist()]
    return pd.Series([*cells, None]).take(codes).set_axis(column.index)


def split_list(text: str) -> list[str]:
    """Return the elements of `text` if it is a list, as in "['f', 'j']", and otherwise `text`."""
    match = LIST.fullmatch(text.strip())
    return ["".join(groups) for groups in ELEMENT.findall(match[1])] if match else [text]


def unwrap_lists(raw_table: RawTable, name: str, takes_first: bool, notes: list[str]) -> pd.Series:
    """Return the column `name` with each list replaced by its only or its first element."""
    column = raw_table.frame[name]
    codes, values = factorize_cells(column)
    has_several = [
        isinstance(value, str) and len(split_list(value)) > 1 for value in values.tolist()
    ]
    is_ambiguous = np.array([*has_several, False])[codes]
    if is_ambiguous.any() and not takes_first:
        raise DataError(
            f"{raw_table.describe_location(name, is_ambiguous)}: "
            f"{column[is_ambiguous].iloc[0]} holds several responses to one trial. To use the "
            f"first of each, add confirm={{{name!r}: {FIRST_ELEMENT_LABEL!r}}}."
        )
    if is_ambiguous.any():
        notes.append(f"In {name}, the first of several responses to a trial is used.")
    return map_texts(column, lambda text: next(iter(split_list(text)), ""))


def strip_currency(text: str) -> str:
    """Return the amount `text`, such as "-$1,000" or "($5.00)", without its currency."""
    if not CURRENCY.search(text):
        return text
    text = text.strip()
    if DOLLARS_WITH_THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    if negative := ACCOUNTING_NEGATIVE.fullmatch(text):
        text = f"-{negative[1]}"
    return re.sub(r"^([+−-]?)\s+", r"\1", CURRENCY.sub("", text, count=1).strip())


def strip_currencies(raw_table: RawTable, names: Collection[str], notes: list[str]) -> RawTable:
    """Return `raw_table` without currency signs in the columns `names`, which must share one."""
    currencies: list[str] = []
    columns = {}
    for name in names:
        column = raw_table.frame[name]
        signs = map_texts(column, lambda text: next(iter(CURRENCY.findall(text)), None))
        currencies += [sign for sign in signs.unique() if isinstance(sign, str)]
        currencies = list(dict.fromkeys(currencies))
        if len(currencies) > 1:
            location = raw_table.describe_location(name, signs.isin(currencies[1:]).to_numpy())
            raise DataError(
                f"{location}: the amounts are in several currencies ({format_list(currencies)}). "
                "Convert them to one."
            )
        columns[name] = map_texts(column, strip_currency)
    notes.append(f"Amounts are in {currencies[0]}.")
    return replace(raw_table, frame=raw_table.frame.assign(**columns))


def clean_cells(
    raw_table: RawTable,
    names: Collection[str],
    number_names: Collection[str],
    takes_first: bool,
    notes: list[str],
) -> RawTable:
    """Unwrap the lists in the columns `names`, and strip the currency from `number_names`."""
    samples = {
        name: sample_texts(raw_table.frame[name]) for name in names if name in raw_table.frame
    }
    columns = {
        name: unwrap_lists(raw_table, name, takes_first, notes)
        for name, texts in samples.items()
        if any(text.startswith("[") for text in texts)
    }
    if columns:
        raw_table = replace(raw_table, frame=raw_table.frame.assign(**columns))
    amount_names = [
        name
        for name in samples
        if name in number_names and CURRENCY.search(" ".join(samples[name]))
    ]
    return strip_currencies(raw_table, amount_names, notes) if amount_names else raw_table
