"""A design and a true population, from which data sets are simulated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from ..data.dataset import Data
from ..data.groups import GroupColumns, find_groups
from ..errors import DataError, ModelError
from ..hierarchy.binding import bind_model
from ..hierarchy.builder import Correlated, Formulas, Priors, build_hierarchy, build_joint_hierarchy
from ..hierarchy.hyperparameters import HyperparameterModel
from ..hierarchy.population import PopulationDraws
from ..hierarchy.population_moments import compute_group_moments
from ..hierarchy.spec import Hierarchy
from ..hierarchy.subject_parameters import SubjectParameters
from ..kernel.trial_matrix import TrialMatrix
from ..models.base import Model
from ..models.parameters import LINKS
from ..posterior.posterior import Posterior
from ..simulation.consequences import validate_extra_columns
from ..simulation.design import Design, resolve_design, resolve_group
from ..simulation.population_spec import broadcast_to_groups, draw_subjects
from ..simulation.simulate import simulate_design
from ..simulation.simulator import Simulator
from ..utils.types import BoolArray, FloatArray

# A fit's draws are thinned to this number, to limit the size of each worker's input.
MAX_POPULATION_DRAWS = 1000

type PopulationSpec = Mapping[str, object]
type TaskSpecs = Mapping[str, tuple[Model, Design | Data, PopulationSpec]]


@dataclass(frozen=True, eq=False)
class SimulatedDataset:
    """One simulated data set, with the true parameters that generated it."""

    hierarchy: Hierarchy
    population: PopulationDraws  # one draw
    subject_parameters: SubjectParameters  # unconstrained; one row per subject

    def compute_group_values(self, scale: Literal["mean", "median"]) -> FloatArray:
        """Return the true values with shape (group, quantity), ordered as in a posterior."""
        return compute_group_moments(self.hierarchy.quantities, self.population, scale)[0]

    def compute_subject_values(self, name: str) -> FloatArray:
        """Return each subject's true constrained value of the quantity `name`."""
        return self.hierarchy.quantities.evaluate_quantity(
            name, lambda column: self.subject_parameters.values[:, column]
        )

    def find_used_parameters(self) -> BoolArray:
        """Return a (subject, parameter) mask of the parameters that affect a subject's trials."""
        is_used = np.zeros(self.subject_parameters.values.shape, dtype=bool)
        for component_index, component in enumerate(self.hierarchy.components):
            uses_component = self.subject_parameters.component == component_index
            for term in component.terms:
                subject_masks = term.bound_model.model.applies_to(term.rows)
                all_subjects = np.ones(term.rows.subject_count, dtype=bool)
                is_applicable = np.transpose(
                    [subject_masks.get(name, all_subjects) for name in term.bound_model.names]
                )
                is_member = uses_component & (term.row_indices >= 0)
                component_view = is_used[:, component.columns]
                component_view[:, term.columns] = (
                    is_applicable[term.row_indices] & is_member[:, None]
                )
        return is_used


@dataclass(frozen=True, eq=False)
class Scenario:
    """A distribution of data sets, for which the trials of `hierarchy` are the template."""

    hierarchy: Hierarchy
    # Each data set uses one of these draws. If None, it uses a draw from the priors.
    populations: PopulationDraws | None

    @np.errstate(divide="ignore")  # A component's frequency may be 0.
    def simulate_dataset(
        self, rng: np.random.Generator, validate: bool = False
    ) -> SimulatedDataset:
        """Draw a population, its subjects and their outcomes.

        With `validate`, the first subject is also simulated by the interpreted model.
        """
        if self.populations is None:
            population = HyperparameterModel(self.hierarchy).sample_prior(1, rng)
        else:
            population = self.populations[[int(rng.integers(len(self.populations)))]]
        subject_parameters = population.sample_subjects(rng)[0]
        trial_matrices = {}
        for task_block in self.hierarchy.task_blocks:
            simulator = Simulator(task_block.bound_model, task_block.data.rows)
            constrained = task_block.to_constrained(subject_parameters[task_block.subject_indices])
            trial_matrices[task_block.label] = simulator.simulate_rows(constrained, rng, validate)
        hierarchy = with_outcomes(self.hierarchy, trial_matrices)
        return SimulatedDataset(hierarchy, population, subject_parameters)


def get_trial_matrices(hierarchy: Hierarchy) -> dict[str, TrialMatrix]:
    """Return the trial matrix of each task of `hierarchy`, by label."""
    return {task_block.label: task_block.data.rows for task_block in hierarchy.task_blocks}


def with_outcomes(hierarchy: Hierarchy, trial_matrices: Mapping[str, TrialMatrix]) -> Hierarchy:
    """Return `hierarchy` with the outcomes in `trial_matrices`, and with unchanged priors."""
    parts = {}
    for label, data in hierarchy.data.parts.items():
        names = [*data.task.simulated_columns, *(column.name for column in data.task.file_columns)]
        trial_matrix = data.rows.with_columns({name: trial_matrices[label][name] for name in names})
        parts[label] = replace(data, rows=trial_matrix, trials=pd.DataFrame())
    return hierarchy.with_parts(parts)


def drop_raw_trials(hierarchy: Hierarchy) -> Hierarchy:
    """Return `hierarchy` without the DataFrames of trials, which no replicate reads."""
    for data in hierarchy.data.parts.values():
        validate_extra_columns(data)
    return with_outcomes(hierarchy, get_trial_matrices(hierarchy))


def build_scenario_from_fit(posterior: Posterior) -> Scenario:
    """Return a scenario with the design of `posterior` and populations from its draws."""
    populations = posterior.population[posterior.select_thinned_indices(MAX_POPULATION_DRAWS)]
    return Scenario(drop_raw_trials(posterior.hierarchy), populations)


def build_template_data(
    model: Model, design: Design | Data, population_spec: PopulationSpec, group: GroupColumns
) -> Data:
    """Return the trials on which a hierarchy is built.

    A `Design` has no outcomes, which binding a model and the smoke test require, so they are
    simulated. Observed data are returned unchanged: a task may estimate its environment from them.
    """
    if isinstance(design, Design):
        return simulate_design(model, design, population_spec, group, seed=0)
    return design


def parse_population_spec(
    model: Model, data: Data, population_spec: PopulationSpec, group: GroupColumns
) -> pd.DataFrame:
    """Validate `population_spec`, and return a median and an SD per free parameter and group."""
    bound_model = bind_model(model, data.task, data.rows, data.subjects.index)
    groups = find_groups(data.subjects, group)
    return draw_subjects(bound_model, population_spec, groups, np.random.default_rng(0))[-1]


@np.errstate(divide="ignore")  # A value on a bound is infinite on the unconstrained scale.
def build_scenario_from_spec(
    sources: TaskSpecs,
    group: GroupColumns,
    *,
    priors: Priors = None,
    effects: Formulas = None,
    correlated: Correlated = False,
) -> Scenario:
    """Return a scenario with one fixed population.

    `sources` maps each task's label to its model, design and population.
    """
    task_inputs = {}
    population_tables = []
    for label, (model, design, population_spec) in sources.items():
        if not isinstance(population_spec, Mapping):
            raise ModelError(
                "population must be a dictionary that gives each parameter as (median, SD); got "
                f"{type(population_spec).__name__}."
            )
        design = resolve_design(design)
        group = resolve_group(design, group)
        data = build_template_data(model, design, population_spec, group)
        # As in a fit, a single task is labelled with its name, so that scenarios can share trials.
        task_inputs[label if len(sources) > 1 else data.task.name] = (model, data)
        population_tables.append(parse_population_spec(model, data, population_spec, group))
    hierarchy = build_joint_hierarchy(task_inputs, group, priors, effects, correlated)
    groups = hierarchy.groups
    parameters = hierarchy.parameters
    table = pd.concat(population_tables)
    if len(table) != len(parameters) * len(groups.labels):
        raise DataError(f"Every task's design needs subjects in each group of {groups.labels}.")
    medians, sds = table.to_numpy().T.reshape(2, len(parameters), -1)
    means = [
        LINKS[parameter.link].to_unconstrained(group_medians)
        for parameter, group_medians in zip(parameters, medians, strict=True)
    ]
    values = {"group_mean": np.transpose(means)[None], "group_spread": sds.T[None]}
    if hierarchy.is_mixture:
        _, _, population_spec = next(iter(sources.values()))
        frequencies = broadcast_to_groups("strategy", population_spec["strategy"], groups)
        values["frequency"] = np.array([frequencies], dtype=float)
    values["correlation"] = np.zeros((1, len(hierarchy.correlations.pairs)))
    return Scenario(drop_raw_trials(hierarchy), hierarchy.make_population(values))


def build_scenario_from_priors(
    model: Model,
    design: Design | Data,
    group: GroupColumns,
    *,
    priors: Priors = None,
    effects: Formulas = None,
    correlated: Correlated = False,
) -> Scenario:
    """Return a scenario that draws the population of each data set from the priors."""
    design = resolve_design(design)
    group = resolve_group(design, group)
    data = design.build_template(np.random.default_rng(0)) if isinstance(design, Design) else design
    bound_model = bind_model(model, data.task, data.rows, data.subjects.index)
    typical_spec: dict[str, object] = dict(
        zip(bound_model.names, bound_model.prior_medians, strict=True)
    )
    if component_count := len(bound_model.members):
        typical_spec["strategy"] = [1 / component_count] * component_count
    data = build_template_data(model, design, typical_spec, group)
    hierarchy = build_hierarchy(model, data, group, priors, effects, correlated)
    return Scenario(drop_raw_trials(hierarchy), None)
