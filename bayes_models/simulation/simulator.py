"""Repeated simulation of one experiment: new outcomes for the same trials and stimuli."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import ModelError
from ..hierarchy.binding import BoundModel
from ..hierarchy.extra_columns import WRITING_METHODS, find_literal_arguments
from ..hierarchy.subject_parameters import SubjectParameters
from ..kernel.trial_matrix import TrialMatrix
from ..tasks.columns import Choice
from ..utils.types import FloatArray

PROBE_TRIAL_COUNT = 2000
# This is added to a choice code, which is read as an integer, so that any write changes it.
PROBE_OFFSET = 1e-6


def find_named_writes(bound_model: BoundModel) -> set[str]:
    """Return the columns that the model or any step writes by a literal name, called or not."""
    return find_literal_arguments(bound_model.evaluator.source.functions, WRITING_METHODS)


def find_executed_writes(bound_model: BoundModel, rows: TrialMatrix, names: list[str]) -> set[str]:
    """Return which of the columns `names` a simulation of the first subjects writes."""
    task = bound_model.task
    rows = rows.with_columns(task.environment(rows, np.random.default_rng(0)))
    probe = rows.with_columns({name: rows[name] + PROBE_OFFSET for name in names})
    subject_indices = np.flatnonzero(rows.starts[:-1] < PROBE_TRIAL_COUNT)
    constrained = np.tile(bound_model.prior_medians, (len(subject_indices), 1))
    outcomes = [name for name in task.simulated_columns if name not in names]
    evaluator = bound_model.evaluator.to_interpreted()
    simulated, _ = evaluator.simulate_outcomes(constrained, probe, outcomes, 0, subject_indices)
    return {
        name for name in names if not np.array_equal(simulated[name], probe[name], equal_nan=True)
    }


def simulate_mixture(
    bound_model: BoundModel,
    parameters: SubjectParameters,
    rows: TrialMatrix,
    outcomes: list[str],
    seed: int,
) -> tuple[TrialMatrix, FloatArray]:
    """Simulate each subject's `outcomes` under its component; also return the log-likelihoods."""
    simulated = rows.with_columns(dict.fromkeys(outcomes, np.nan))
    log_likelihood = np.empty(len(parameters))
    generator = np.random.default_rng(seed)
    for evaluator, is_selected, values in bound_model.split_by_component(parameters):
        component_rows, log_likelihood[is_selected] = evaluator.simulate_outcomes(
            values, rows, outcomes, int(generator.integers(2**32)), np.flatnonzero(is_selected)
        )
        trial_mask = is_selected[rows.subject_indices]
        simulated.values[:, trial_mask] = component_rows.values[:, trial_mask]
    return simulated, log_likelihood


@dataclass(frozen=True, eq=False)
class Simulator:
    """A simulator of `bound_model` on the trials in `template`."""

    bound_model: BoundModel
    template: TrialMatrix

    @cached_property
    def stimuli(self) -> list[str]:
        """The `Choice` columns that neither the model nor any step of the task draws."""
        names = [x.name for x in self.bound_model.task.columns if isinstance(x, Choice)]
        for component in self.bound_model.components:
            written_names = find_named_writes(component)
            if candidates := [name for name in names if name not in written_names]:
                written_names |= find_executed_writes(component, self.template, candidates)
            names = [name for name in candidates if name not in written_names]
        return names

    def simulate_rows(
        self, parameters: SubjectParameters, generator: np.random.Generator, check: bool = False
    ) -> TrialMatrix:
        """Return the template with new outcomes, given each subject's constrained `parameters`.

        With `check`, the first subject is also simulated in the interpreter, whose errors name
        the line of the model.
        """
        bound_model = self.bound_model
        task = bound_model.task
        environment = task.environment(self.template, generator)
        outcomes = [name for name in task.simulated_columns if name not in self.stimuli]
        rows = self.template.with_columns(environment)
        seed = int(generator.integers(2**32))
        if check:
            (batch,) = bound_model.split_by_component(parameters[:1])
            batch.evaluator.to_interpreted().simulate_outcomes(
                batch.values, rows, outcomes, seed, [0]
            )
        if bound_model.members:
            rows, log_likelihood = simulate_mixture(bound_model, parameters, rows, outcomes, seed)
        else:
            rows, log_likelihood = bound_model.evaluator.simulate_outcomes(
                parameters.values, rows, outcomes, seed
            )
        if np.isnan(log_likelihood).any():
            raise ModelError(f"{bound_model.model.constructor_repr} gave NaN while simulating.")
        # A stimulus that the environment draws is part of the simulated data.
        stimuli = {x.name: environment[x.name] for x in task.file_columns if x.name in environment}
        return self.template.with_columns(stimuli | {name: rows[name] for name in outcomes})
