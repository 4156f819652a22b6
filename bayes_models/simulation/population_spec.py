"""Parsing of `population` and `params`, in which every entry is either used or rejected."""

from collections.abc import Mapping
from difflib import get_close_matches
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..data.dataset import Data
from ..data.groups import Groups
from ..errors import DataError, ModelError
from ..hierarchy.binding import BoundModel
from ..hierarchy.subject_parameters import SubjectParameters
from ..models.parameter_set import compute_column_slices, to_constrained
from ..models.parameters import LINKS, Parameter
from ..utils.messages import format_list, format_unknown_name
from ..utils.types import FloatArray, IndexArray

type ParameterTable = pd.DataFrame | Mapping[str, object]

COMPONENT_COLUMN = "strategy"
# `Fit.subjects` and `fit_each` report these columns beside the estimates.
RESULT_COLUMNS = (
    "group",
    "chains_disagree",
    "log_likelihood",
    "log_posterior",
    "n_parameters",
    "n_outcomes",
    "aic",
    "bic",
    "at_bound",
    "bound_parameters",
)
DERIVED_TOLERANCE = 1e-3  # relative and absolute, so that a rounded table is accepted


def validate_names(bound_model: BoundModel, names: list[str], argument: str) -> None:
    """Raise a ModelError if `names` has an unknown name, or lacks a free parameter."""
    allowed_names = {
        *bound_model.names,
        *bound_model.fixed_values,
        *(entry.name for entry in bound_model.derived),
    }
    if bound_model.members:
        allowed_names.add(COMPONENT_COLUMN)
    if unknown_names := [name for name in names if name not in allowed_names]:
        raise ModelError(
            f"{argument}: {format_unknown_name('parameter', unknown_names[0], bound_model.names)} "
            f"Correct or remove {format_list(unknown_names)}."
        )
    if absent_names := [name for name in bound_model.names if name not in names]:
        raise ModelError(
            f"{argument} has no {format_list(absent_names)}. Give each as (median, SD) or as a "
            "column, or fix it with fixed=."
        )


def validate_constant(bound_model: BoundModel, name: str, values: ArrayLike, argument: str) -> None:
    """Raise a ModelError unless all `values` equal the fixed value of `name`."""
    constant = bound_model.fixed_values[name]
    if not np.allclose(pd.to_numeric(np.ravel(values), errors="coerce"), constant):
        raise ModelError(
            f"{argument} gives {name}, which the model has fixed at {constant:g}. Remove it from "
            f"{argument}, or change the arguments of {bound_model.model.constructor_repr}."
        )


def compute_derived(bound_model: BoundModel, constrained: FloatArray, name: str) -> FloatArray:
    """Return each subject's value of the derived quantity `name`."""
    with np.errstate(divide="ignore"):  # A value on a bound is infinite when unconstrained.
        unconstrained = [
            LINKS[x.link].to_unconstrained(constrained[:, index])
            for index, x in enumerate(bound_model.free)
        ]
        return np.broadcast_to(
            bound_model.evaluate_quantity(name, unconstrained.__getitem__), len(constrained)
        )


def to_subject_table(table: ParameterTable, ids: pd.Index, argument: str) -> pd.DataFrame:
    """Return one row for each of `ids`, from a DataFrame or from one value per parameter."""
    if isinstance(table, Mapping | pd.Series):
        if tuple_names := [name for name, value in table.items() if isinstance(value, tuple)]:
            raise ModelError(
                f"{argument}: give {format_list(tuple_names)} as one number, not as a tuple."
            )
        table = pd.DataFrame(dict(table), index=ids)
    if not isinstance(table, pd.DataFrame):
        raise ModelError(f"{argument} must be a dictionary or a DataFrame, not {table!r:.60}.")
    if table.columns.has_duplicates:
        repeated_names = format_list(table.columns[table.columns.duplicated()])
        raise ModelError(f"{argument} has more than one column {repeated_names}.")
    table = table.set_index("subject") if "subject" in table else table
    table = table.set_axis(table.index.map(str))
    if table.index.has_duplicates or len(ids.difference(table.index)):
        invalid_ids = ids.difference(table.index).union(table.index[table.index.duplicated()])
        raise DataError(
            f"{argument} needs exactly one row, by subject ID, for {format_list(invalid_ids)}."
        )
    return table.loc[ids]


def parse_subject_parameters(
    bound_model: BoundModel, parameters: ParameterTable, data: Data, argument: str
) -> SubjectParameters:
    """Return the constrained values in `parameters` for each subject of `data`."""
    table = to_subject_table(parameters, data.subjects.index, argument)
    descriptive_names = {*data.subjects, *RESULT_COLUMNS}
    descriptive_names.update(
        f"{name}_{end}" for name in table.columns.map(str) for end in ("lower", "upper")
    )
    if data.truth is not None and COMPONENT_COLUMN in data.truth:  # It is valid for each component.
        descriptive_names.update(data.truth)
    if argument == "params" and isinstance(parameters, pd.DataFrame):
        # A table of published estimates has other columns, which cannot be meant as parameters.
        model_names = [
            *bound_model.names,
            *bound_model.fixed_values,
            *(x.name for x in bound_model.derived),
        ]
        other_names = (x for x in table if x != COMPONENT_COLUMN)
        descriptive_names.update(
            x for x in other_names if not get_close_matches(str(x), model_names)
        )
    descriptive_names.difference_update(bound_model.names)
    validate_names(bound_model, [name for name in table if name not in descriptive_names], argument)
    for name in table.columns.intersection(list(bound_model.fixed_values)):
        validate_constant(bound_model, name, table[name], argument)
    values = table[bound_model.names].to_numpy(object, copy=True)
    components = np.zeros(len(table), dtype=int)
    if bound_model.members:
        names = pd.Index(bound_model.members)
        if COMPONENT_COLUMN not in table or not table[COMPONENT_COLUMN].isin(names).all():
            raise ModelError(f"{argument} needs each subject's strategy: {format_list(names)}.")
        components = names.get_indexer(table[COMPONENT_COLUMN])
        # The parameters of a component that a subject does not use may be empty.
        for index, columns in enumerate(compute_column_slices(bound_model.members.values())):
            is_unused = pd.isna(values[:, columns]) & (components[:, None] != index)
            values[:, columns] = np.where(
                is_unused, bound_model.prior_medians[columns], values[:, columns]
            )
    for parameter, column in zip(bound_model.free, values.T, strict=True):
        parameter.validate_values(column, argument)
    constrained = values.astype(float)

    # The posterior mean of a derived quantity is not its value at the parameters' means.
    if not (table.attrs.get("shrunk") or "chains_disagree" in table):
        for name in table.columns.intersection([entry.name for entry in bound_model.derived]):
            actual = pd.to_numeric(table[name], errors="coerce").to_numpy(float)
            expected = compute_derived(bound_model, constrained, name)
            is_close = np.isclose(actual, expected, DERIVED_TOLERANCE, DERIVED_TOLERANCE)
            if (
                data.truth is not None and name in data.truth
            ):  # It is empty for an unused component.
                is_close |= data.truth[name].isna().to_numpy()
            if (is_inconsistent := ~is_close & np.isfinite(actual)).any():
                raise ModelError(
                    f"{argument}: {name} is derived, and differs from what the parameters give "
                    f"for {format_list(table.index[is_inconsistent])}. Remove {name}, and set the "
                    "free parameters."
                )
    return SubjectParameters(constrained, components)


def broadcast_to_groups(name: str, spec: object, groups: Groups) -> list:
    """Return the value that the population entry `spec` of `name` gives to each of `groups`."""
    by_group = spec if isinstance(spec, Mapping) else dict.fromkeys(groups.labels, spec)
    labels = [", ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in by_group]
    if sorted(labels) != sorted(groups.labels):
        raise ModelError(
            f"population: {name} is given for {format_list(map(repr, labels))}, but the "
            f"groups are {format_list(map(repr, groups.labels))}. Name their column with group=."
        )
    by_label = dict(zip(labels, by_group.values(), strict=True))
    return [by_label[label] for label in groups.labels]


def parse_pairs(name: str, spec: object, groups: Groups) -> FloatArray:
    """Return each group's (median on the natural scale, SD on the link scale)."""
    pairs = []
    for entry in broadcast_to_groups(name, spec, groups):
        values = np.atleast_1d(np.array(entry, dtype=object)).tolist()
        if len(values) not in (1, 2) or not all(isinstance(value, Real) for value in values):
            raise ModelError(
                f"population: {name} must be a number or (median, SD), not {entry!r:.60}. For each "
                "subject's value, pass a DataFrame."
            )
        pairs.append([*values, 0.0][:2])
        if not 0 <= pairs[-1][1] < np.inf:
            raise ModelError(
                f"population: the SD of {name} must be at least 0, and finite; got {values[1]}."
            )
    return np.array(pairs, dtype=float)


def parse_free_parameter(parameter: Parameter, spec: object, groups: Groups) -> FloatArray:
    """Return each group's (median, SD) of `parameter` from `spec`, after checking the medians."""
    pairs = parse_pairs(parameter.name, spec, groups)
    medians, sds = pairs.T
    parameter.validate_values(medians, "population")
    link = LINKS[parameter.link]
    if (is_on_bound := np.isin(medians, [link.lower_bound, link.upper_bound]) & (sds > 0)).any():
        raise ModelError(
            f"population: {parameter.name} has a median of {medians[is_on_bound][0]:g}, on its "
            "bound, where an SD has no effect. Move the median inside the range, or remove the SD."
        )
    return pairs


def validate_population_names(
    bound_model: BoundModel, population: Mapping[str, object], groups: Groups
) -> None:
    """Raise a ModelError unless `population` has every free parameter, and no ignored entry."""
    if derived_names := [entry.name for entry in bound_model.derived if entry.name in population]:
        raise ModelError(
            f"population gives {format_list(derived_names)}, which the model derives. Give only "
            f"the free parameters: {format_list(bound_model.names, 20)}."
        )
    validate_names(bound_model, list(population.keys()), "population")
    for name in bound_model.fixed_values.keys() & population.keys():
        medians, sds = parse_pairs(name, population[name], groups).T
        validate_constant(bound_model, name, [medians - sds, medians + sds], "population")


def draw_components(
    bound_model: BoundModel, spec: object, groups: Groups, generator: np.random.Generator
) -> IndexArray:
    """Draw each subject's mixture component, with the probabilities that `spec` gives its group."""
    by_group = broadcast_to_groups(COMPONENT_COLUMN, spec, groups)
    component_count = len(bound_model.members)
    for probabilities in by_group:
        is_vector = np.shape(probabilities) == (component_count,)
        if not is_vector or min(probabilities) < 0 or not np.isclose(sum(probabilities), 1):
            raise ModelError(
                f"population: strategy lists the shares of {format_list(bound_model.members)}, "
                f"summing to 1; got {probabilities!r:.60}."
            )
    return np.array(
        [generator.choice(component_count, p=by_group[i]) for i in groups.group_indices]
    )


@np.errstate(divide="ignore")  # A value on a bound is infinite when unconstrained.
def draw_subjects(
    bound_model: BoundModel,
    population: Mapping[str, object],
    groups: Groups,
    generator: np.random.Generator,
) -> tuple[SubjectParameters, pd.DataFrame]:
    """Return constrained parameters drawn from `population`, and its table of medians and SDs."""
    validate_population_names(bound_model, population, groups)
    free = bound_model.free
    shape = (len(free), len(groups.labels))  # `Guessing` has no free parameter.
    pairs = np.reshape(
        [parse_free_parameter(x, population[x.name], groups) for x in free], (*shape, 2)
    )
    group_means = [LINKS[x.link].to_unconstrained(pairs[i, :, 0]) for i, x in enumerate(free)]
    means = np.reshape(group_means, shape).T[groups.group_indices]
    sds = pairs[..., 1].T[groups.group_indices]
    index = pd.MultiIndex.from_product(
        [bound_model.names, groups.labels], names=["parameter", "group"]
    )
    truth = pd.DataFrame(pairs.reshape(-1, 2), index, ["median", "spread"])
    constrained = to_constrained(free, means + sds * generator.normal(size=means.shape))
    if not bound_model.members:
        return SubjectParameters.from_single_component(constrained), truth
    components = draw_components(bound_model, population.get(COMPONENT_COLUMN), groups, generator)
    return SubjectParameters(constrained, components), truth
