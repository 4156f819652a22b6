"""Simulated studies, and the likelihood of data at given parameters."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ..data.dataset import Data, require_data
from ..data.groups import GroupColumns, find_groups
from ..errors import DataError
from ..hierarchy.binding import BoundModel, bind_model
from ..hierarchy.extra_columns import attach_extra_columns
from ..hierarchy.subject_parameters import SubjectParameters
from ..kernel.trial_matrix import TrialMatrix
from ..models.base import Model
from ..readers.parsing import downcast_to_integer
from ..utils.messages import format_count, format_list
from ..utils.notes import SIMULATED_NOTE
from .consequences import validate_extra_columns
from .design import Design, resolve_design, resolve_group
from .population_spec import (
    COMPONENT_COLUMN,
    ParameterTable,
    compute_derived,
    draw_subjects,
    parse_subject_parameters,
)
from .simulator import Simulator
from .trial_table import build_simulated_trials, find_untimed_trials, resolve_simulated_task

# These entries of `Data.read_options` describe the observed outcomes.
OBSOLETE_READ_OPTIONS = ("derived_columns", "coding_notes")


def log_likelihood(model: Model, data: Data, params: ParameterTable) -> pd.Series:
    """Compute each subject's log-likelihood at given parameters.

    Parameters
    ----------
    model : Model
        The cognitive model.
    data : Data
        Trials returned by `read` or `simulate`.
    params : DataFrame or mapping
        Values on the natural scale: a row for each subject ID, or one number for each parameter.

    Returns
    -------
    Series
        The log-likelihood, by subject ID.

    Raises
    ------
    ModelError
        If `params` lacks a free parameter, or has an entry that `model` would ignore.
    DataError
        If `params` does not have exactly one row for each subject.

    Examples
    --------
    >>> values = bm.log_likelihood(bm.models.TwoStepHybrid(), data, fit.subjects())
    """
    data = attach_extra_columns(model, require_data(data))
    bound_model = bind_model(model, data.task, data.rows, data.subjects.index)
    parameters = parse_subject_parameters(bound_model, params, data, "params")
    # An error in the interpreter names the line of the model.
    (batch,) = bound_model.split_by_component(parameters[:1])
    batch.evaluator.to_interpreted().evaluate_pointwise(batch.values, data.rows, [0])
    values = np.empty(len(parameters))
    for batch in bound_model.split_by_component(parameters):
        values[batch.is_selected] = batch.evaluator.compute_log_likelihood(
            batch.values, data.rows, np.flatnonzero(batch.is_selected)
        )
    return pd.Series(values, index=data.subjects.index, name="log_likelihood")


def validate_stimuli(simulator: Simulator, subjects: pd.DataFrame) -> None:
    """Raise a DataError if a column that no step draws has no values for a design's `subjects`."""
    task = simulator.bound_model.task
    rows = simulator.template
    names = [
        column.name
        for column in task.file_columns
        if column.required and not column.outcome and np.isnan(rows[column.name]).all()
    ]
    if not (names := names + simulator.stimuli):
        return
    generator = np.random.default_rng(0)
    supplied_names = {*task.design(rows, subjects, generator), *task.environment(rows, generator)}
    if absent_names := [name for name in names if name not in supplied_names]:
        raise DataError(
            f"A Design of the {task.name} task has no values for {format_list(absent_names)}, "
            "which no step draws. Return them from the task's design(rows, people, generator), or "
            "pass data in place of the Design."
        )


def tabulate_truth(
    bound_model: BoundModel, parameters: SubjectParameters, ids: pd.Index
) -> pd.DataFrame:
    """Return the constrained `parameters`, derived quantities and components, by subject ID."""
    truth = pd.DataFrame(parameters.values, ids, bound_model.names)
    for quantity in bound_model.reported_derived:
        truth[quantity.name] = compute_derived(bound_model, parameters.values, quantity.name)
    if bound_model.members:
        truth[COMPONENT_COLUMN] = np.array(list(bound_model.members))[parameters.component]
    return truth


def replace_outcomes(template: Data, rows: TrialMatrix, stimuli: list[str]) -> Data:
    """Return `template` with the simulated `rows`, and with tables that agree with them."""
    task = template.task
    if template.trials.empty:  # The template is from a Design.
        ids = pd.Categorical.from_codes(rows.subject_indices, template.subjects.index)
        trials = pd.DataFrame({"subject": ids})
    else:
        trials = template.trials.iloc[template.order].reset_index(drop=True)
    if "trial" not in trials:
        trials["trial"] = downcast_to_integer(rows["trial"])
    trials, removed_names = build_simulated_trials(task, template.rows, trials, rows, stimuli)
    subjects = template.subjects.drop(columns=removed_names, errors="ignore")
    for name in subjects.columns.difference([*trials, "simulated"], sort=False):
        trials[str(name)] = subjects[name].array[rows.subject_indices]
    is_kept = ~find_untimed_trials(task, rows)
    input_order = np.argsort(template.order[is_kept])
    trials = trials[is_kept].assign(simulated=True).iloc[input_order]
    notes = [SIMULATED_NOTE, *task.simulation_notes(template.rows)]
    if removed_names:
        names = format_list(removed_names, len(removed_names))
        notes.append(f"Columns that followed from the observed outcomes are left out: {names}.")
    if not is_kept.all():
        notes.append(f"Left out: {format_count(np.sum(~is_kept), 'trial')} without an observed RT.")
    return replace(
        template,
        task=resolve_simulated_task(task, rows, subjects),
        trials=trials.reset_index(drop=True),
        subjects=subjects,
        rows=rows.select_trials(is_kept),
        order=np.argsort(input_order),
        notes=tuple(notes),
        read_options={
            name: value
            for name, value in template.read_options.items()
            if name not in OBSOLETE_READ_OPTIONS
        },
    )


def simulate_design(
    model: Model,
    design: Design | Data,
    population: Mapping[str, object] | pd.DataFrame,
    group: GroupColumns,
    seed: int | None,
) -> Data:
    """Simulate as `simulate` does, but keep the prior scales of `design`."""
    generator = np.random.default_rng(seed)
    template = design.build_template(generator) if isinstance(design, Design) else design
    template = attach_extra_columns(model, template)
    validate_extra_columns(template)
    subjects = template.subjects
    bound_model = bind_model(model, template.task, template.rows, subjects.index)
    simulator = Simulator(bound_model, template.rows)
    if isinstance(design, Design):
        validate_stimuli(simulator, subjects)
    true_population = None
    if isinstance(population, Mapping | pd.Series):
        groups = find_groups(subjects, group)
        parameters, true_population = draw_subjects(
            bound_model, dict(population), groups, generator
        )
    else:
        parameters = parse_subject_parameters(bound_model, population, template, "population")
    rows = simulator.simulate_rows(parameters, generator, check=True)
    return replace(
        replace_outcomes(template, rows, simulator.stimuli),
        source=f"Simulated from {bound_model.model.constructor_repr}",
        truth=tabulate_truth(bound_model, parameters, subjects.index),
        true_population=true_population,
    )


def simulate(
    model: Model,
    design: Design | Data,
    population: Mapping[str, object] | pd.DataFrame,
    *,
    group: GroupColumns = None,
    seed: int | None = None,
) -> Data:
    """Simulate data that `fit` takes.

    Parameters
    ----------
    model : Model
        The cognitive model.
    design : Design or Data
        A planned study, or data whose subjects, sessions, stimuli, covariates and
        missed trials are kept. Columns that followed from the observed outcomes are left out.
    population : mapping or DataFrame
        For each free parameter, (median, SD): the median on the natural scale, and the SD between
        subjects on the link scale. A number alone is the same for all, and a dictionary gives
        each group's entry. For a Mixture, "strategy" lists the probability of each model. A
        DataFrame gives each subject's values.
    group : str or sequence of str, optional
        The columns that those groups come from; `age_group` by default.
    seed : int, optional
        The seed of the random numbers.

    Returns
    -------
    Data
        The simulated trials, with each subject's true parameters in `.truth`.

    Raises
    ------
    ModelError
        If `population` lacks a free parameter, or has an entry that `model` would ignore.
    DataError
        If `design` is invalid, or lacks stimuli that the task needs.

    Examples
    --------
    >>> population = dict(alpha=0.5, lam=0.6, omega=(0.5, 1), beta1=4, beta2=3, stickiness=0.1)
    >>> design = bm.Design("two_step", 4, trials=20)
    >>> simulated = bm.simulate(bm.models.TwoStepHybrid(), design, population, seed=1)
    >>> len(simulated.trials)
    80
    """
    design = resolve_design(design)
    data = simulate_design(model, design, population, resolve_group(design, group), seed)
    return replace(data, rows=data.rows.with_columns(data.task.scales(data.rows)))
