"""The design matrix of one parameter's trial-level conditions and predictors."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...data.dataset import Data
from ...errors import DataError
from ...utils.types import FloatArray
from ..binding import format_trials
from ..slopes import Slope, make_level_codes
from .between_subject import is_numeric_predictor, validate_rank
from .formula import ParsedFormula, Term, evaluate_formula, find_level, find_levels, to_factor

MAX_LEVELS = 12


type ColumnValues = Mapping[str, object]


class Predictor(NamedTuple):
    """A column that a formula uses."""

    values: pd.Series
    levels: list[str]  # empty for a number
    is_transformed: bool = False


class SlopeColumn(NamedTuple):
    """A slope, and the value of its centred predictor on each trial."""

    slope: Slope
    values: FloatArray
    predictors: dict[str, Predictor]  # by column name
    # This gives the centred predictor at given values of columns; it is 0 if they are absent.
    evaluate_at: Callable[[ColumnValues], float]
    # This gives `values` for other trials, from a table with the columns `predictors`.
    evaluate_trials: Callable[[pd.DataFrame], FloatArray]


def get_trial_column(data: Data, name: str) -> pd.Series:
    """Return the column `name` in the order of `data.rows`, with missed trials filled in."""
    if name in data.task.outcomes:
        raise DataError(f"effects=: {name} is an outcome of the trial, so it cannot predict it.")
    column = data.trials[name].iloc[data.order].reset_index(drop=True)
    column = column.mask(column.isin([np.inf, -np.inf, ""]))
    has_response = ~np.isnan([data.rows[outcome] for outcome in data.task.outcomes]).all(axis=0)
    if (is_missing := column.isna().to_numpy() & has_response).any():
        trials = format_trials(data.rows, data.subjects.index, is_missing)
        raise DataError(
            f"Column {name!r} has no value on {trials}. Fill it in, or remove those trials."
        )
    return column.where(has_response).ffill().bfill() if has_response.any() else column


def encode_conditions(
    parameter: str, name: str, column: pd.Series, reference: str | None
) -> list[SlopeColumn]:
    """Return a slope of `parameter` for each level of `column` but `reference`, or the first."""
    categorical = to_factor(column, reference)
    levels = list(categorical.categories)
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise DataError(f"{name} has {len(levels)} levels; the limit is {MAX_LEVELS}.")

    def evaluate_code(codes: FloatArray, values: ColumnValues) -> float:
        return codes[find_level(values[name], levels, name)] if name in values else 0.0

    def evaluate_codes(codes: FloatArray, trials: pd.DataFrame) -> FloatArray:
        return codes[find_levels(trials[name], levels)]

    return [
        SlopeColumn(
            Slope(parameter, f"{name}: {level} - {levels[0]}", 1.0, name, levels),
            codes[categorical.codes],
            {name: Predictor(column, levels)},
            partial(evaluate_code, codes),
            partial(evaluate_codes, codes),
        )
        for level, codes in zip(levels[1:], make_level_codes(len(levels)).T, strict=True)
    ]


def encode_factor(
    parsed: ParsedFormula, parameter: str, factor: str, data: Data
) -> list[SlopeColumn]:
    """Return the slopes of `parameter` on one trial-level `factor` of the formula `parsed`."""
    frame = pd.DataFrame()
    predictors = {}
    for alias in parsed.list_aliases([factor]):
        name, usage, reference = parsed.aliases[alias]
        column = frame[alias] = get_trial_column(data, name)
        is_condition = usage == "centred" and (column.nunique() == 2 or name == "session")
        if alias == factor and (is_condition or not is_numeric_predictor(column, usage)):
            return encode_conditions(parameter, name, column, reference)
        predictors[name] = Predictor(column, [], is_transformed=alias != factor)
    matrix = evaluate_formula(parsed, f"1 + {factor}", frame)
    spec = matrix.model_spec

    def evaluate_term(term: str, centre: float, values: ColumnValues) -> float:
        if not values.keys() & predictors.keys():
            return 0.0
        row = {x: [values.get(parsed.aliases[x].column, frame[x].mean())] for x in frame}
        return evaluate_formula(parsed, spec, pd.DataFrame(row).astype(float))[term][0] - centre

    def evaluate_terms(term: str, centre: float, trials: pd.DataFrame) -> FloatArray:
        columns = pd.DataFrame({x: trials[parsed.aliases[x].column] for x in frame})
        return evaluate_formula(parsed, spec, columns)[term].to_numpy() - centre

    return [
        SlopeColumn(
            Slope(parameter, parsed.format_term(term, {}), 2 * float(values.std())),
            (values - values.mean()).to_numpy(),
            predictors,
            partial(evaluate_term, term, values.mean()),
            partial(evaluate_terms, term, values.mean()),
        )
        for term, values in matrix.iloc[:, 1:].items()
    ]


def multiply_columns(columns: tuple[SlopeColumn, ...]) -> SlopeColumn:
    """Return the interaction of `columns`."""
    slopes = [column.slope for column in columns]
    slope = replace(
        slopes[0],
        predictor=" × ".join(x.predictor for x in slopes),
        size=float(np.prod([x.size for x in slopes])),
    )
    if len(slopes) > 1:
        slope = replace(slope, factor="", levels=())
    return SlopeColumn(
        slope,
        np.prod([column.values for column in columns], axis=0),
        {name: x for column in columns for name, x in column.predictors.items()},
        lambda values: float(np.prod([column.evaluate_at(values) for column in columns])),
        lambda trials: np.prod([column.evaluate_trials(trials) for column in columns], axis=0),
    )


def build_trial_design(
    parsed: ParsedFormula, parameter: str, terms: list[Term], data: Data
) -> dict[Term, list[SlopeColumn]]:
    """Return the slopes of `parameter` for each of the trial-level `terms`."""
    columns_by_term = {}
    for term in terms:
        factors = [encode_factor(parsed, parameter, factor, data) for factor in term]
        columns_by_term[term] = list(map(multiply_columns, product(*factors)))
    if terms:
        design = {x.slope.predictor: x.values for term in terms for x in columns_by_term[term]}
        ids = data.subjects.index[data.rows.subject_indices]
        validate_rank(pd.DataFrame({"intercept": 1.0, **design}, ids), parsed.text)
    return columns_by_term
