"""Detection of the extra trial columns that resulted from the observed outcomes."""

import re

import numpy as np
import pandas as pd

from ..data.dataset import Data
from ..errors import DataError
from ..kernel.trial_matrix import TrialMatrix
from ..tasks.base import Task
from ..utils.messages import format_list
from ..utils.types import IndexArray

# Each pattern matches a header in lower case, with its words joined by underscores and no digits.
RESPONSE_HEADER = re.compile(
    r"(.*_)?(rts?|logrt|latency|(reaction|response|decision)_?time)(_(?!deadline|limit|max|cut).*)?"
    r"|(?!correct_)(.*_)?(keys|key_press(ed)?|resp)|forgone"
    r"|(total|cumulative)_(points|score|rewards?|earnings|money)"
)
ACCURACY_HEADER = re.compile(
    r"(?!(left|right|side)_)(.*_)?(correct|corr|accuracy|acc|optimal)|error"
)
ACCURACY_LABELS = {"0", "1", "0.0", "1.0", "-1", "-1.0", "true", "false", "yes", "no"}
ACCURACY_LABELS |= {"correct", "incorrect", "error", "wrong", "miss", "missed", "timeout"}
# A dependence is accepted if an unrelated column would have violated it on this many trials.
MIN_EXPECTED_CONFLICTS = 20
MIN_RANK_CORRELATION = 0.999
# A column that changes on fewer trials marks blocks, which may set the rewards but not follow them.
MAX_BLOCK_CHANGE_RATE = 0.1


def is_named_as_outcome(header: str, column: pd.Series) -> bool:
    """Return whether `header` is a common name of a response or of its accuracy."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", header)
    name = "_".join(words).lower()
    if ACCURACY_HEADER.fullmatch(name):  # The column may instead hold the correct option.
        return {str(label).lower() for label in column.dropna().unique()} <= ACCURACY_LABELS
    return RESPONSE_HEADER.fullmatch(name) is not None


def encode_keys(*columns: np.ndarray) -> IndexArray:
    """Return one integer for each distinct combination of `columns`, or -1 if any is NaN."""
    table = pd.DataFrame(dict(enumerate(columns)))
    return table.groupby(list(table)).ngroup().fillna(-1).to_numpy(int)


def is_determined(codes: IndexArray, keys: IndexArray) -> bool:
    """Return whether `keys` determine `codes` beyond chance. Negative values are missing."""
    is_present = (codes >= 0) & (keys >= 0)
    codes = codes[is_present]
    keys = keys[is_present]
    key_count = len(pd.unique(keys))
    if not key_count or len(pd.unique(keys * (codes.max() + 1) + codes)) > key_count:
        return False
    conflict_probability = 1 - np.sum((np.bincount(codes) / len(codes)) ** 2)
    return bool((len(keys) - key_count) * conflict_probability >= MIN_EXPECTED_CONFLICTS)


def list_outcome_keys(rows: TrialMatrix, names: list[str]) -> list[IndexArray]:
    """Return keys for each outcome in `names`: its value, its previous value, and both."""
    keys = []
    for name in names:
        previous = rows.lag_values(rows[name])
        keys += [encode_keys(rows[name]), encode_keys(previous), encode_keys(rows[name], previous)]
    return keys


def is_transformed_outcome(column: pd.Series, rows: TrialMatrix, names: list[str]) -> bool:
    """Return whether `column` or its first difference is monotonic in an outcome in `names`."""
    if not pd.api.types.is_numeric_dtype(column) or column.nunique() < MIN_EXPECTED_CONFLICTS:
        return False
    values = column.to_numpy(float, na_value=np.nan)
    table = pd.DataFrame({0: values, 1: (values - rows.lag_values(values)).round(9)})
    table = table.assign(**{name: rows[name] for name in names})
    correlations = table.corr("spearman", MIN_EXPECTED_CONFLICTS).loc[[0, 1], names]
    return bool((correlations.abs() > MIN_RANK_CORRELATION).any(axis=None))


def find_consequences(
    task: Task, rows: TrialMatrix, extras: pd.DataFrame, names: list[str]
) -> list[str]:
    """Return the columns of `extras` that a simulation of the outcomes `names` makes obsolete.

    `extras` is in the order of `rows`. A column is kept if it is constant within each subject's
    session, is set by the trial number, or shows no dependence on the outcomes.
    """
    session = rows["session"] if "session" in rows.names else np.zeros(len(rows))
    trial_keys = encode_keys(session, rows["trial"])
    if "session" in extras:
        session = pd.factorize(extras["session"])[0]
    design_keys = [trial_keys, encode_keys(session, rows.subject_indices)]
    choice_names = [x.name for x in task.file_columns if x.is_choice and x.name in names]
    choice_keys = list_outcome_keys(rows, choice_names)
    if (
        choice_names
    ):  # These keys detect accuracy on a shared schedule, and counterbalanced stimuli.
        choices = [rows[name] for name in choice_names]
        choice_keys += [
            encode_keys(*choices, trial_keys),
            encode_keys(*choices, rows.subject_indices),
        ]
    numeric_keys = list_outcome_keys(rows, [name for name in names if name not in choice_names])

    def is_outcome_dependent(header: str, column: pd.Series) -> bool:
        if header in task.sources:
            return True
        codes = pd.factorize(column.astype("str") if column.dtype == object else column)[0]
        if codes.max() < 1 or any(is_determined(codes, keys) for keys in design_keys):
            return False
        is_blockwise = np.mean(np.diff(codes) != 0) <= MAX_BLOCK_CHANGE_RATE
        outcome_keys = choice_keys if is_blockwise else choice_keys + numeric_keys
        return (
            is_named_as_outcome(header, column)
            or any(is_determined(codes, keys) for keys in outcome_keys)
            or is_transformed_outcome(column, rows, names)
        )

    return [header for header in extras if is_outcome_dependent(str(header), extras[header])]


def validate_extra_columns(data: Data) -> None:
    """Raise a DataError if a model reads a column of `data` that a simulation makes obsolete."""
    names = [name for name in data.extra_columns if name not in data.subjects]
    if not names:
        return
    extras = data.trials[names].iloc[data.order].reset_index(drop=True)
    if consequences := find_consequences(data.task, data.rows, extras, data.task.outcomes):
        raise DataError(
            f"The model cannot be simulated, because it reads {format_list(consequences)}, which "
            "follows from the observed outcomes. Compute it from the outcomes in the model. If it "
            "is a stimulus, declare it in the task's columns."
        )
