"""The parsed `effects=` argument, as plain values that can be saved.

A formula's terms are grouped by their trial-level factors. Each product of trial-level factors
gives every subject a slope, which the subject-level factors of the same terms predict.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ...data.covariates import validate_covariate, validate_trial_covariate
from ...data.dataset import Data
from ...data.groups import Groups
from ...data.joint import JointData
from ...errors import DataError
from ...utils.types import FloatArray, IndexArray
from ..slopes import Slope
from .between_subject import SubjectDesign, build_subject_design
from .formula import ParsedFormula, Term, parse_formula
from .within_subject import SlopeColumn, build_trial_design, get_trial_column


@dataclass(frozen=True)
class RegressionTerm:
    """One column of the subject-level design matrix of `parameter`."""

    parameter: str
    name: str
    sd: float  # the product of the SDs of its numeric predictors

    @property
    def label(self) -> str:
        return f"{self.parameter} ~ {self.name}"


@dataclass(frozen=True, eq=False)
class Effects:
    """The formulas of a fit, with their subject-level terms and within-subject slopes."""

    formulas: Mapping[str, str] = field(default_factory=dict)
    terms: tuple[RegressionTerm, ...] = ()
    design: FloatArray = field(default_factory=lambda: np.empty((0, 0)))  # (subject, term)
    slopes: Mapping[str, list[Slope]] = field(default_factory=dict)  # by task label
    notes: tuple[str, ...] = ()

    def get_term_indices(self, parameter: str) -> IndexArray:
        """Return the indices of the terms of `parameter`."""
        return np.flatnonzero([term.parameter == parameter for term in self.terms])


@dataclass(frozen=True, eq=False)
class FormulaDesign:
    """The trial-level and subject-level designs of one formula."""

    slopes: list[SlopeColumn]
    # The key is the suffix of the parameter's name: "" for itself, "[predictor]" for a slope.
    regressions: dict[str, SubjectDesign]


def group_terms(parsed: ParsedFormula, trial_columns: list[str]) -> dict[Term, list[Term]]:
    """Return the subject-level part of each term of `parsed`, keyed by its trial-level part."""
    grouped: dict[Term, list[Term]] = {(): []}
    for term in parsed.terms:
        levels = {x: {name in trial_columns for name in parsed.list_columns([x])} for x in term}
        if any(len(factor_levels) != 1 for factor_levels in levels.values()):
            raise DataError(
                f"In the formula {parsed.text!r}, each factor needs columns of subjects or of "
                "trials, and not both."
            )
        within = tuple(sorted(factor for factor in term if True in levels[factor]))
        between_terms = grouped.setdefault(within, [])
        if between := tuple(factor for factor in term if factor not in within):
            between_terms.append(between)
    return grouped


def list_trial_columns(data: Data) -> list[str]:
    """Return the columns of `data.trials` that do not describe subjects."""
    return [name for name in data.trials if name not in data.subjects and name != "subject"]


def parse_task_formula(formula: str, data: Data, all_data: JointData) -> ParsedFormula:
    """Parse `formula` against the subject columns of `all_data` and the trial columns of `data`."""
    trial_columns = list_trial_columns(data)
    subject_columns = [name for name in all_data.subjects if name not in trial_columns]
    return parse_formula(formula, [*subject_columns, *trial_columns])


def validate_formula_columns(formula: str, data: Data, all_data: JointData) -> None:
    """Raise `DataError` if a column of `formula` holds a suspicious value.

    Only a new fit calls this, so that a saved fit can always expand its formulas again.
    """
    parsed = parse_task_formula(formula, data, all_data)
    for name in parsed.list_columns(factor for term in parsed.terms for factor in term):
        if name in list_trial_columns(data):
            ids = data.subjects.index[data.rows.subject_indices]
            validate_trial_covariate(get_trial_column(data, name).set_axis(ids), data.confirmations)
        else:
            validate_covariate(all_data.subjects[name], all_data.confirmations)


def expand_formula(
    formula: str, parameter: str, data: Data, all_data: JointData, groups: Groups
) -> FormulaDesign:
    """Build the designs of the `formula` of `parameter`, whose task has the trials in `data`.

    `all_data` holds every task of the fit, and may have more subjects than `data`.
    """
    subjects = all_data.subjects
    trial_columns = list_trial_columns(data)
    parsed = parse_task_formula(formula, data, all_data)
    grouped_terms = group_terms(parsed, trial_columns)
    slopes = build_trial_design(parsed, parameter, [term for term in grouped_terms if term], data)
    regressions: dict[str, SubjectDesign] = {}
    for within, between_terms in grouped_terms.items():
        if between_terms or not parsed.terms:
            design = build_subject_design(parsed, between_terms, subjects, groups)
            suffixes = [f"[{x.slope.predictor}]" for x in slopes[within]] if within else [""]
            regressions |= dict.fromkeys(suffixes, design)
    return FormulaDesign([x for columns in slopes.values() for x in columns], regressions)
