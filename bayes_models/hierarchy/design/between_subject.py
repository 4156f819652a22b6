"""The design matrix of one parameter's regression on subject-level covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from ...data.groups import Groups
from ...errors import DataError
from ...utils.messages import format_count, format_list
from ...utils.types import FloatArray, IndexArray
from .formula import (
    ParsedFormula,
    Term,
    Usage,
    encode_levels,
    evaluate_formula,
    find_level,
    to_factor,
)

# A term is collinear if the terms before it leave less than this fraction of its SD.
MIN_RESIDUAL = 1e-4


@dataclass(frozen=True, eq=False)
class SubjectDesign:
    """A design matrix, with what is needed to evaluate it at other covariate values."""

    parsed: ParsedFormula
    frame: pd.DataFrame  # by alias; numbers are imputed and, outside functions, centred
    centres: dict[str, float]  # by alias of a number
    levels: dict[str, list[str]]  # by alias of a factor
    spec: ModelSpec
    design: pd.DataFrame  # (subject, term), intercept first
    sds: list[float]  # the product of the SDs of each term's numeric predictors
    notes: list[str]

    def evaluate_at(self, values: Mapping[str, object]) -> FloatArray:
        """Return the design matrix with each column in `values` set for every subject."""
        frame = self.frame.copy()
        for alias in self.frame:
            column = self.parsed.aliases[alias].column
            if column in values and alias in self.centres:
                frame[alias] = np.float64(values[column]) - self.centres[alias]  # type: ignore[arg-type]
            elif column in values:
                codes = np.full(len(frame), find_level(values[column], self.levels[alias], column))
                frame[alias] = pd.Categorical.from_codes(codes, dtype=frame[alias].dtype)
        return evaluate_formula(self.parsed, self.spec, frame).to_numpy(float)


def is_numeric_predictor(column: pd.Series, usage: Usage) -> bool:
    """Return whether `column` is numeric under `usage`, and reject numbers stored as text."""
    if usage == "category":
        return False
    if is_numeric_dtype(column) and not is_bool_dtype(column):
        return True
    if not isinstance(column.dtype, pd.CategoricalDtype):
        text = column.dropna().astype(str)
        is_numeric = pd.to_numeric(text, errors="coerce").notna()
        if is_numeric.mean() > 0.5:
            invalid_values = format_list(map(repr, text[~is_numeric].unique()), 3) or "its numbers"
            raise DataError(
                f"Column {column.name!r} has {invalid_values} as text. Correct it or declare it "
                f"with missing=; if it holds labels, write C({column.name})."
            )
    return False


def validate_complete(name: str, is_missing: pd.Series) -> None:
    """Raise a DataError that lists the subjects for whom the column `name` `is_missing`."""
    if is_missing.any():
        raise DataError(
            f"Column {name!r} has no value for {format_list(is_missing.index[is_missing])}. Fill "
            "it in, or exclude those subjects with data.without([...])."
        )


def validate_missing_numbers(column: pd.Series, partitions: list[IndexArray]) -> list[str]:
    """Allow `column` to be missing only in entire levels of one of `partitions`; return notes."""
    is_missing = column.isna()
    if not is_missing.any():
        return []
    unexplained = [is_missing & ~is_missing.groupby(x).transform("all") for x in partitions]
    validate_complete(column.name, is_missing if is_missing.all() else min(unexplained, key=np.sum))
    subject_count = format_count(int(np.sum(~is_missing)), "person", "people")
    return [f"{column.name} acts only in the groups that have it ({subject_count})."]


def validate_rank(design: pd.DataFrame, text: str) -> None:
    """Raise a DataError unless `design`, of the formula `text`, is finite and has full rank."""
    matrix = design.to_numpy(float)
    location = f"In the formula {text!r}"
    for name, column in design.items():
        if len(invalid_ids := design.index[~np.isfinite(column)]):
            raise DataError(
                f"{location}, {name} is not a finite number for {format_list(invalid_ids)}."
            )
        if not column.any():
            raise DataError(f"{location}, {name} is an empty cell or never varies. Drop that term.")
    if matrix.shape[1] >= len(matrix):
        raise DataError(
            f"{location}, {matrix.shape[1]} terms are too many for {len(matrix)} subjects."
        )
    sds = np.append(1, matrix[:, 1:].std(axis=0))
    _, triangle = np.linalg.qr(matrix / np.where(sds > 0, sds, 1))
    if (is_collinear := np.abs(np.diag(triangle)) < MIN_RESIDUAL * np.sqrt(len(matrix))).any():
        index = is_collinear.argmax()
        weights = np.linalg.solve(triangle[:index, :index], triangle[:index, index])
        collinear_terms = design.columns[:index][np.abs(weights) > 1e-3]
        raise DataError(
            f"{location}, {design.columns[index]} is collinear with "
            f"{format_list(collinear_terms)}, perhaps because a combination of levels has no "
            "subjects. Drop one of them."
        )


def build_subject_design(
    parsed: ParsedFormula, terms: Sequence[Term], subjects: pd.DataFrame, groups: Groups
) -> SubjectDesign:
    """Return the design of an intercept and `terms`, from the columns of `subjects`."""
    columns = {
        alias: subjects[parsed.aliases[alias].column]
        for alias in parsed.list_aliases(factor for term in terms for factor in term)
    }
    factors = {
        alias: to_factor(column, parsed.aliases[alias].reference)
        for alias, column in columns.items()
        if not is_numeric_predictor(column, parsed.aliases[alias].usage)
    }
    partitions = [groups.group_indices, *(factor.codes for factor in factors.values())]
    frame = pd.DataFrame(index=subjects.index)
    centres = {}
    sds = {}
    notes = []
    for alias, column in columns.items():
        if alias in factors:
            validate_complete(column.name, pd.Series(factors[alias], column.index).isna())
            if len(factors[alias].categories) < 2:
                raise DataError(
                    f"Every subject has the same {column.name}, so it can have no effect."
                )
            frame[alias] = encode_levels(factors[alias])
            continue
        values = column.astype(float).replace([np.inf, -np.inf], np.nan)
        notes += validate_missing_numbers(values, partitions)
        centres[alias] = 0.0
        if parsed.aliases[alias].usage == "centred":
            centres[alias] = values.mean()
            sds[alias] = values.std()
            notes.append(f"{column.name} is centred at {centres[alias]:.4g}.")
        frame[alias] = values.fillna(values.mean()) - centres[alias]
    matrix = evaluate_formula(parsed, " + ".join(["1", *map(":".join, terms)]), frame)
    levels = {alias: list(factor.categories) for alias, factor in factors.items()}
    labels = ["intercept", *(parsed.format_term(name, levels) for name in matrix.columns[1:])]
    design = pd.DataFrame(matrix.to_numpy(float), subjects.index, labels)
    validate_rank(design, parsed.text)
    scales = [float(np.prod([sds.get(x, 1) for x in parsed.list_aliases([n])])) for n in matrix]
    return SubjectDesign(parsed, frame, centres, levels, matrix.model_spec, design, scales, notes)
