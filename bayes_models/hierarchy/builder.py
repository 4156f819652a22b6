"""Construction of a validated `Hierarchy` from the arguments of `fit`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import pymc as pm

from ..data.covariates import validate_covariate
from ..data.dataset import Data, require_data
from ..data.groups import GroupColumns, Groups, find_groups
from ..data.joint import JointData, join_data
from ..errors import ModelError
from ..kernel.wrappers import DESIGN
from ..models.base import Model
from ..models.parameter_set import ParameterSet, concatenate_parameter_sets, qualify_names
from ..models.parameters import Prior
from ..tasks.columns import Hidden
from ..utils.messages import format_unknown_name
from .binding import BoundModel, bind_model, resolve_model, resolve_parameters
from .correlations import Correlations, merge_overlapping_sets
from .design.between_subject import SubjectDesign
from .design.effects import (
    Effects,
    FormulaDesign,
    RegressionTerm,
    expand_formula,
    validate_formula_columns,
)
from .design.formula import split_left_side
from .extra_columns import attach_extra_columns
from .pymc_model import build_pymc_model
from .slopes import group_by_factor
from .spec import Hierarchy
from .validation import validate_deadline, validate_likelihood

type Priors = Mapping[str, Prior | Mapping[str, float]] | None
type Formulas = Mapping[str, str] | Sequence[str] | str | None
type Correlated = bool | Sequence[str]
type TaskInputs = Mapping[str, tuple[Model, Data]]


def validate_free_name(name: str, quantities: ParameterSet, keyword: str) -> None:
    """Raise a ModelError for `keyword` unless `name` is a free parameter of `quantities`."""
    if name in quantities.fixed_values or name in [x.name for x in quantities.derived]:
        raise ModelError(f"{keyword}: {name} is fixed or derived; name a free parameter.")
    if name not in quantities.names:
        raise ModelError(f"{keyword}: {format_unknown_name('parameter', name, quantities.names)}")


def apply_priors(quantities: ParameterSet, priors: Priors) -> ParameterSet:
    """Return `quantities` with the fields that `priors` sets in place of the defaults."""
    overrides = {}
    for name, prior in dict(priors or {}).items():
        validate_free_name(name, quantities, "priors=")
        if isinstance(prior, Mapping) and prior.keys() <= vars(Prior()).keys():
            prior = Prior(**prior)
        if not isinstance(prior, Prior):
            raise ModelError(
                f"priors=: write the prior of {name} as bm.Prior(mean=0, sd=1, spread=1), on the "
                f"link scale, not as {prior!r:.60}."
            )
        overrides[name] = prior
    free = tuple(
        replace(x, prior=overrides.get(x.name, Prior()).fill_defaults(x.prior))
        for x in quantities.free
    )
    return replace(quantities, free=free)


def list_formula_targets(
    effects: Formulas, quantities: ParameterSet
) -> Iterator[tuple[str, object]]:
    """Yield each parameter that `effects` names, with the right side of its formula."""
    if isinstance(effects, Mapping):
        for name, text in effects.items():
            names, right_side = split_left_side(text)
            if names not in ([], [name]):
                raise ModelError(
                    f"effects=: the left side of {text!r:.60} must be its key, {name}, or absent."
                )
            yield name, right_side
        return
    for formula in effects if isinstance(effects, list | tuple) else [effects]:
        names, right_side = split_left_side(formula)
        if not names and not isinstance(effects, str):
            raise ModelError(
                'effects= gives each parameter its formula, as in {"omega": "age + memory"} or '
                f'["omega ~ age + memory"]; got {effects!r:.60}.'
            )
        for name in names:
            validate_free_name(name, quantities, "effects= takes a parameter on the left of ~")
        yield from ((name, right_side) for name in names or quantities.names)


def resolve_formulas(effects: Formulas, quantities: ParameterSet) -> dict[str, str]:
    """Return the argument `effects` as a formula by name of a free parameter of `quantities`."""
    formulas: dict[str, str] = {}
    if not effects and not isinstance(effects, str):
        return formulas
    for name, right_side in list_formula_targets(effects, quantities):
        validate_free_name(name, quantities, "effects=")
        if name in formulas:
            raise ModelError(f"effects= gives {name} two formulas. Join their terms with +.")
        formulas[name] = cast(str, right_side)  # `parse_formula` rejects any other type.
    return formulas


def expand_formulas(
    formulas: Mapping[str, str],
    parameter_sets: Mapping[str, ParameterSet],
    data: JointData,
    groups: Groups,
) -> dict[str, dict[str, FormulaDesign]]:
    """Return the designs of `formulas` by task label, and then by qualified parameter name."""
    return {
        label: {
            names[name]: expand_formula(
                formulas[names[name]], name, data.parts[label], data, groups
            )
            for name in parameter_sets[label].names
            if names[name] in formulas
        }
        for label, names in qualify_names(parameter_sets).items()
    }


def build_effects(
    effects: Formulas, models: Mapping[str, Model], data: JointData, groups: Groups
) -> tuple[Effects, JointData]:
    """Return the parsed `effects`, and `data` with a hidden column for each slope's predictor."""
    parameter_sets = {
        label: resolve_parameters(models[label], part.task, part.rows, part.subjects.index)
        for label, part in data.parts.items()
    }
    formulas = resolve_formulas(effects, concatenate_parameter_sets(parameter_sets))
    for label, qualified_names in qualify_names(parameter_sets).items():
        for formula in {formulas[x]: None for x in qualified_names.values() if x in formulas}:
            validate_formula_columns(formula, data.parts[label], data)
    parts = dict(data.parts)
    slopes = {}
    regressions: dict[str, SubjectDesign] = {}
    for label, designs in expand_formulas(formulas, parameter_sets, data, groups).items():
        for name, design in designs.items():
            regressions |= {name + suffix: x for suffix, x in design.regressions.items()}
        if columns := [column for design in designs.values() for column in design.slopes]:
            slopes[label] = [column.slope for column in columns]
            names = Hidden(DESIGN, len(columns)).names
            predictors = {name: x.values for name, x in zip(names, columns, strict=True)}
            parts[label] = replace(parts[label], rows=parts[label].rows.with_columns(predictors))
    terms = tuple(
        RegressionTerm(name, term, sd)
        for name, regression in regressions.items()
        for term, sd in zip(regression.design, regression.sds, strict=True)
    )
    matrices = [np.empty((len(data.subjects), 0)), *(x.design for x in regressions.values())]
    notes = tuple(dict.fromkeys(note for x in regressions.values() for note in x.notes))
    return Effects(formulas, terms, np.hstack(matrices), slopes, notes), replace(data, parts=parts)


def resolve_correlated_names(
    correlated: Correlated | None, bound_models: Mapping[str, BoundModel]
) -> set[str]:
    """Return the free parameters that `correlated` selects; None means the headline quantities."""
    quantities = concatenate_parameter_sets(bound_models)
    if isinstance(correlated, bool):
        return set(quantities.names) if correlated else set()
    entries = quantities.reported_quantities
    requested_names = [] if correlated is None else np.atleast_1d(correlated).tolist()
    if correlated is None:
        for names in qualify_names(bound_models).values():
            reported = [name for name in names.values() if name in entries]
            requested_names += [name for name in reported if entries[name].headline] or reported
    if unknown_names := [name for name in requested_names if name not in entries]:
        reason = format_unknown_name("free parameter", unknown_names[0], entries)
        raise ModelError(f"correlated=: {reason}")
    columns = {x for name in requested_names for x in quantities.find_dependencies(entries[name])}
    if len(columns) == 1:
        raise ModelError(
            f"correlated= is True, or a list of at least two parameters; got {correlated!r}."
        )
    return {quantities.names[column] for column in columns}


def build_correlations(
    correlated: Correlated | None, bound_models: Mapping[str, BoundModel], effects: Effects
) -> Correlations:
    """Return the sets that `correlated` gives. A parameter's conditions always form a set."""
    selected_names = resolve_correlated_names(correlated, bound_models)
    sets = [selected_names]
    for label, names in qualify_names(bound_models).items():
        if members := bound_models[label].members:  # A subject uses one component only.
            sets = [selected_names & {*x.values()} for x in qualify_names(members).values()]
        for (parameter, _), slopes in group_by_factor(effects.slopes.get(label, [])).items():
            sets.append({names[name] for name in [parameter, *(slope.name for slope in slopes)]})
    free_names = concatenate_parameter_sets(bound_models).names
    return Correlations(merge_overlapping_sets(sets, free_names), free_names)


def bind_models(
    models: Mapping[str, Model], data: JointData, effects: Effects
) -> dict[str, BoundModel]:
    """Bind each of `models` to its part of `data`, with the slopes of `effects`, and check it."""
    bound_models = {}
    for label, part in data.parts.items():
        ids = part.subjects.index
        slopes = effects.slopes.get(label, ())
        bound_models[label] = bind_model(models[label], part.task, part.rows, ids, slopes)
        validate_likelihood(bound_models[label], part.rows, ids)
    return bound_models


def build_joint_hierarchy(
    pairs: TaskInputs,
    group: GroupColumns = None,
    priors: Priors = None,
    effects: Formulas = None,
    correlated: Correlated | None = False,
    correlated_by_group: bool = False,
) -> Hierarchy:
    """Return the hierarchy of `pairs`, which maps one or more task labels to (model, data)."""
    parts = {
        label: attach_extra_columns(model, require_data(part))
        for label, (model, part) in pairs.items()
    }
    shared_columns = ["age", "age_group", *np.atleast_1d(group or [])]
    data = join_data(parts, shared_columns)
    groups = find_groups(data.subjects, group)
    for name in groups.columns:
        validate_covariate(data.subjects[name], data.confirmations)
    groups.validate_sizes(data.subjects.index)
    models = {label: resolve_model(model) for label, (model, _) in pairs.items()}
    if len(models) > 1 and any(model.strategies for model in models.values()):
        raise ModelError("A joint fit cannot take a Mixture. Give each task one model.")
    parsed_effects, data = build_effects(effects, models, data, groups)
    bound_models = bind_models(models, data, parsed_effects)
    for label, bound_model in bound_models.items():
        validate_deadline(bound_model, data.parts[label])
    quantities = apply_priors(concatenate_parameter_sets(bound_models), priors)
    correlations = build_correlations(correlated, bound_models, parsed_effects)
    if correlated_by_group:
        if len(groups.labels) < 2:
            raise ModelError("correlated_by_group=True needs two or more groups. Give group=.")
        if not correlations.pairs:
            raise ModelError(
                "correlated_by_group=True needs correlated=, which names the parameters."
            )
        correlations = replace(correlations, by_group=True)
    return Hierarchy(bound_models, quantities, data, groups, parsed_effects, correlations)


def build_hierarchy(
    model: Model,
    data: Data,
    group: GroupColumns = None,
    priors: Priors = None,
    effects: Formulas = None,
    correlated: Correlated = False,
    correlated_by_group: bool = False,
) -> Hierarchy:
    """Return the hierarchy of `model` on one task's `data`, labelled with the task's name."""
    data = require_data(data)
    return build_joint_hierarchy(
        {data.task.name: (model, data)}, group, priors, effects, correlated, correlated_by_group
    )


def build(
    model: Model,
    data: Data,
    group: GroupColumns = None,
    *,
    priors: Priors = None,
    effects: Formulas = None,
    correlated: Correlated = False,
    correlated_by_group: bool = False,
) -> pm.Model:
    """Build the hierarchical model in PyMC without sampling it, to inspect or extend it.

    Parameters
    ----------
    model : Model
        Cognitive model, such as ``bm.models.TwoStepHybrid()``.
    data : Data
        Trials returned by `read` or `simulate`.
    group : str or sequence of str, optional
        Columns of ``data.subjects`` whose levels each have a mean and a spread for every
        parameter. By default all subjects form one group.
    priors : mapping, optional
        Changes to the default priors, such as ``{"omega": bm.Prior(mean=0, sd=1)}``.
    effects : mapping or str, optional
        A formula for each of some parameters, such as ``{"omega": "age"}``, or one for all.
    correlated : bool or sequence of str, default False
        The parameters that may correlate across subjects, or True for all.
    correlated_by_group : bool, default False
        Whether each group has its own correlations. By default the groups share them.

    Returns
    -------
    pymc.Model
        The non-centred form of the posterior that `fit` samples. Its likelihood is a
        ``Potential``.

    Raises
    ------
    ModelError
        If `model` does not apply to the task, or an argument names an unknown parameter.
    DataError
        If a column in `group` or `effects` is absent, incomplete or collinear.

    Examples
    --------
    >>> pymc_model = bm.build(bm.models.TwoStepHybrid(), data, "age_group")
    >>> "group_mean" in pymc_model.named_vars
    True
    """
    hierarchy = build_hierarchy(
        model, data, group, priors, effects, correlated, correlated_by_group
    )
    return build_pymc_model(hierarchy)
