"""The hierarchy of new data, with the constants, groups and predictor codings of a fit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from ...data.dataset import Data, require_data
from ...data.groups import Groups
from ...data.joint import JointData
from ...errors import DataError
from ...hierarchy.binding import BoundModel, bind_model
from ...hierarchy.design.between_subject import SubjectDesign, validate_complete
from ...hierarchy.design.formula import evaluate_formula, find_column, find_levels
from ...hierarchy.design.within_subject import get_trial_column
from ...hierarchy.extra_columns import attach_extra_columns
from ...hierarchy.spec import Hierarchy
from ...hierarchy.validation import validate_deadline, validate_likelihood
from ...kernel.wrappers import DESIGN
from ...tasks.columns import Hidden
from ...utils.labels import to_categorical
from ...utils.messages import format_list
from ...utils.notes import make_warning
from ...utils.types import FloatArray, IndexArray
from ..conditions import get_formula_designs
from ..posterior import Posterior

type NewData = Data | Mapping[str, Data]

KEYWORD = "new_data needs the columns that the fit used"


def resolve_parts(posterior: Posterior, new_data: NewData) -> dict[str, Data]:
    """Return `new_data` by task label, after checking that it is coded like the fitted data."""
    labels = list(posterior.data.parts)
    if not posterior.data.is_joint:
        new_data = {labels[0]: require_data(new_data)}
    elif not isinstance(new_data, Mapping) or set(new_data) != set(labels):
        raise DataError(
            f"This is a joint fit: give new_data as a dictionary by {format_list(labels)}."
        )
    parts = {label: require_data(new_data[label]) for label in labels}
    for part, fitted in zip(parts.values(), posterior.data.parts.values(), strict=True):
        if part.task.name != fitted.task.name:
            raise DataError(
                f"new_data is of the {part.task.name} task; the fit is of {fitted.task.name}."
            )
        for name, fitted_labels in fitted.rows.undirected.items():
            if list(part.rows.undirected.get(name, fitted_labels)) != list(fitted_labels):
                raise DataError(
                    f"Column {name!r} has the labels {format_list(part.rows.undirected[name])} in "
                    f"new_data, and {format_list(fitted_labels)} in the fit. Use the same labels."
                )
    return parts


def encode_subject_labels(subjects: pd.DataFrame, name: str, levels: list[str]) -> IndexArray:
    """Return each subject's index among the `levels` of the column `name`."""
    codes = find_levels(subjects[find_column(name, list(subjects), KEYWORD)], levels)
    validate_complete(name, pd.Series(codes < 0, subjects.index))
    return codes


def assign_groups(groups: Groups, subjects: pd.DataFrame) -> Groups:
    """Return the fitted `groups`, with `subjects` as their members."""
    is_member = np.ones((len(subjects), len(groups.labels)), dtype=bool)
    for name, levels in groups.levels.items():
        codes = encode_subject_labels(subjects, name, list(levels.cat.categories))
        is_member &= codes[:, None] == levels.cat.codes.to_numpy()
    if len(unassigned_ids := subjects.index[~is_member.any(axis=1)]):
        raise DataError(
            f"No fitted group has the {format_list(groups.columns)} of "
            f"{format_list(unassigned_ids)}. Choose from: {format_list(map(repr, groups.labels))}."
        )
    return Groups(groups.levels, is_member.argmax(axis=1))


def evaluate_regression(
    posterior: Posterior, regression: SubjectDesign, subjects: pd.DataFrame, groups: Groups
) -> tuple[FloatArray, list[str]]:
    """Return the design matrix of `subjects`, and a warning for each extrapolated covariate."""
    frame = pd.DataFrame(index=subjects.index)
    warnings: list[str] = []
    for alias in regression.frame:
        name = regression.parsed.aliases[alias].column
        if alias in regression.levels:
            codes = encode_subject_labels(subjects, name, regression.levels[alias])
            frame[alias] = pd.Categorical.from_codes(codes, dtype=regression.frame[alias].dtype)
            continue
        fitted = posterior.data.subjects[name].astype(float)
        column = subjects[find_column(name, list(subjects), KEYWORD)]
        values = pd.to_numeric(column, errors="coerce").astype(float)
        # A covariate that a whole group lacks has no effect in that group.
        is_used = (fitted.notna().to_numpy() @ posterior.groups.members > 0)[groups.group_indices]
        values = values.where(is_used, fitted.mean())
        validate_complete(name, ~np.isfinite(values))
        if len(outside_ids := values.index[~values.between(fitted.min(), fitted.max())]):
            warnings.append(
                make_warning(
                    f"{name} is outside the fitted range, {fitted.min():g} to {fitted.max():g}, "
                    f"for {format_list(outside_ids)}, so their percentiles are extrapolated."
                )
            )
        frame[alias] = values - regression.centres[alias]
    design = evaluate_formula(regression.parsed, regression.spec, frame).to_numpy(float)
    validate_complete(
        "a term of the formula", pd.Series(~np.isfinite(design).all(axis=1), frame.index)
    )
    return design, warnings


def encode_model_columns(posterior: Posterior, label: str, data: Data) -> Data:
    """Return `data` with the fitted codes of the slopes' predictors and of undeclared columns."""
    fitted = posterior.data.parts[label]
    data = attach_extra_columns(posterior.hierarchy.bound_models[label].model, data)
    columns = {}
    for name in fitted.extra_columns:
        find_column(name, data.extra_columns or ["none"], KEYWORD)
        reference = (fitted.subjects if name in fitted.subjects else fitted.trials)[name]
        if not pd.api.types.is_numeric_dtype(reference):
            is_subject_column = name in data.subjects
            table = data.subjects if is_subject_column else data.trials
            codes = find_levels(table[name], list(to_categorical(reference).categories))
            codes = codes[data.rows.subject_indices if is_subject_column else data.order]
            columns[name] = np.where(codes < 0, np.nan, codes)
    slope_columns = {
        replace(column.slope, parameter=name).name: column
        for name, design in get_formula_designs(posterior).items()
        if posterior.get_task_data(name) is fitted
        for column in design.slopes
    }
    slopes = posterior.effects.slopes.get(label, [])
    for name, slope in zip(
        Hidden(DESIGN, len(slopes)).names if slopes else [], slopes, strict=True
    ):
        column = slope_columns.get(f"{label}.{slope.name}") or slope_columns[slope.name]
        predictors = {
            x: get_trial_column(data, find_column(x, list(data.trials), KEYWORD))
            for x in column.predictors
        }
        columns[name] = column.evaluate_trials(pd.DataFrame(predictors))
    return replace(data, rows=data.rows.with_columns(columns))


def restore_constants(bound_model: BoundModel, fitted: BoundModel) -> BoundModel:
    """Return `bound_model` with the constants that `fitted` computed from its own trials."""
    evaluators = tuple(
        replace(new, constants=old.constants)
        for new, old in zip(bound_model.evaluators, fitted.evaluators, strict=True)
    )
    members = {
        name: restore_constants(x, fitted.members[name]) for name, x in bound_model.members.items()
    }
    return replace(bound_model, evaluators=evaluators, members=members)


def bind_fitted_model(posterior: Posterior, label: str, data: Data) -> BoundModel:
    """Bind the model of the task `label` to `data`, and check it as a fit would."""
    fitted = posterior.hierarchy.bound_models[label]
    ids = data.subjects.index
    slopes = posterior.effects.slopes.get(label, ())
    bound_model = bind_model(fitted.model, data.task, data.rows, ids, slopes)
    if bound_model.names != fitted.names:
        raise DataError(
            f"On new_data the model has the parameters {format_list(bound_model.names)}, and in "
            f"the fit {format_list(fitted.names)}. Use the same version of the task."
        )
    bound_model = restore_constants(bound_model, fitted)
    validate_likelihood(bound_model, data.rows, ids)
    validate_deadline(bound_model, data)
    return bound_model


def build_new_hierarchy(posterior: Posterior, new_data: NewData) -> tuple[Hierarchy, list[str]]:
    """Return the hierarchy of `new_data` under the model of `posterior`, and any warnings."""
    hierarchy = posterior.hierarchy
    parts = resolve_parts(posterior, new_data)
    subjects = reduce(pd.DataFrame.combine_first, [part.subjects for part in parts.values()])
    groups = assign_groups(posterior.groups, subjects)
    design = np.zeros((len(subjects), len(posterior.effects.terms)))
    warnings = []
    for name, formula_design in get_formula_designs(posterior).items():
        for suffix, regression in formula_design.regressions.items():
            matrix, messages = evaluate_regression(posterior, regression, subjects, groups)
            design[:, posterior.effects.get_term_indices(name + suffix)] = matrix
            warnings += messages
    if len(fitted_ids := subjects.index.intersection(posterior.data.subjects.index)):
        warnings.append(
            make_warning(
                f"the fit also has the IDs {format_list(fitted_ids)}. If these are the same "
                "trials, they count twice; use subjects()."
            )
        )
    parts = {label: encode_model_columns(posterior, label, part) for label, part in parts.items()}
    new_hierarchy = replace(
        hierarchy,
        bound_models={label: bind_fitted_model(posterior, label, x) for label, x in parts.items()},
        data=JointData(parts, subjects),
        groups=groups,
        effects=replace(posterior.effects, design=design),
    )
    return new_hierarchy, list(dict.fromkeys(warnings))
