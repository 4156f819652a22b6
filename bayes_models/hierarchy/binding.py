"""Binding of a model to a task and its trials, which makes it ready to compile."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .. import models
from ..errors import DataError, ModelError
from ..kernel.evaluator import LikelihoodEvaluator
from ..kernel.trial_matrix import TrialMatrix
from ..models.base import Model
from ..models.guessing import Guessing
from ..models.options import ModelOptions, resolve_options
from ..models.parameter_set import ParameterSet, compute_column_slices, concatenate_parameter_sets
from ..tasks.base import Task
from ..utils.messages import format_list
from ..utils.types import BoolArray, FloatArray
from .evaluators import build_evaluator
from .slopes import Slope, derive_level_values
from .subject_parameters import SubjectParameters

# A contaminant never times out, so a proportion of exactly 1 would make a time-out impossible.
GUESSING_CONTAMINANT = 1 - 1e-12


class ComponentBatch(NamedTuple):
    """The rows of a parameter matrix that one mixture component evaluates."""

    evaluator: LikelihoodEvaluator
    is_selected: BoolArray  # (row,)
    values: FloatArray  # (selected row, parameter of the component)


@dataclass(frozen=True, eq=False)
class BoundModel(ParameterSet):
    """A model's parameters on one task, with the evaluator of each of its components."""

    model: Model
    task: Task
    evaluators: tuple[LikelihoodEvaluator, ...]
    members: Mapping[str, BoundModel]  # the components of a mixture; empty for any other model

    @property
    def evaluator(self) -> LikelihoodEvaluator:
        """The evaluator of a model that is not a mixture."""
        (evaluator,) = self.evaluators
        return evaluator

    @property
    def components(self) -> list[BoundModel]:
        """The members of a mixture, or else this model alone."""
        return list(self.members.values()) or [self]

    @property
    def is_metropolis_parameter(self) -> BoolArray:
        """A mask of the free parameters that are in `model.spikes`, or are slopes of those."""
        ties = resolve_options(self.model).tied
        spikes = [ties.get(name, name) for name in self.model.spikes]
        return np.array([name.partition("[")[0] in spikes for name in self.names], dtype=bool)

    def split_by_component(self, parameters: SubjectParameters) -> Iterator[ComponentBatch]:
        """Yield a batch for each component that any row of `parameters` uses."""
        for index, columns in enumerate(compute_column_slices(self.components)):
            if (is_selected := parameters.component == index).any():
                values = parameters.values[is_selected, columns]
                yield ComponentBatch(self.evaluators[index], is_selected, values)


def format_trials(rows: TrialMatrix, ids: Sequence[str], mask: BoolArray) -> str:
    """Return the first few trials of `rows` that `mask` selects, with their subjects' `ids`."""
    names = ids if len(ids) else [f"subject {index + 1}" for index in range(rows.subject_count)]
    locations = zip(rows["trial"][mask], rows.subject_indices[mask], strict=True)
    return format_list((f"trial {trial:g} of {names[index]}" for trial, index in locations), 3)


def resolve_model(model: Model | type[Model]) -> Model:
    """Return `model` as an instance, or raise a ModelError if it is not a model."""
    model = model() if isinstance(model, type) else model
    if not isinstance(model, Model):
        raise ModelError(f"Expected a model, such as bm.models.TwoStepHybrid(), not {model!r:.60}.")
    return model


def validate_applicability(model: Model, task: Task, rows: TrialMatrix, ids: Sequence[str]) -> None:
    """Raise unless `model` supports `task` and accepts every trial in `rows`."""
    # Tasks are compared by name, because re-running a notebook cell redefines their classes.
    supported_names = [getattr(task_class, "name", task_class) for task_class in model.tasks]
    task_names = [getattr(base, "name", None) for base in type(task).__mro__]
    if supported_names and not any(name in supported_names for name in task_names):
        raise ModelError(
            f"{type(model).__name__} is a model of the {format_list(supported_names)} task, "
            f"but these data are from the {task.name} task."
        )
    needs_choices = isinstance(model, Guessing) or resolve_options(model).has_lapses
    if needs_choices and not any(column.is_choice for column in task.file_columns):
        raise ModelError(
            f"{model.constructor_repr} needs choices; the {task.name} task has no choice column."
        )
    for reason, is_invalid in model.objections(rows).items():
        if is_invalid.any():
            raise DataError(f"{format_trials(rows, ids, is_invalid)}: {reason}")


def resolve_parameters(
    model: Model, task: Task, rows: TrialMatrix, ids: Sequence[str]
) -> ParameterSet:
    """Return the parameters of `model` on the trials `rows`, before any slopes are added."""
    if model.strategies:
        return concatenate_parameter_sets(
            {name: resolve_parameters(x, task, rows, ids) for name, x in model.strategies.items()}
        )
    validate_applicability(model, task, rows, ids)
    model.check_parameters(model.parameters_for(rows))
    options = resolve_options(model)
    parameters = options.extend_parameters(model.parameters_for(rows))
    free = tuple(parameter.rescale_prior(rows) for parameter in options.select_free(parameters))
    derived = (*options.derive_tied(parameters), *model.derived)
    return ParameterSet(free, derived, {**model.constants(rows), **options.fixed})


def find_guessing_template(task: Task) -> Model:
    """Return the simplest built-in model of `task`, whose function `Guessing` alone runs."""
    candidates = [getattr(models, name)() for name in models.__all__]
    if not (candidates := [model for model in candidates if isinstance(task, model.tasks)]):
        raise ModelError(
            f"On the {task.name} task, Guessing takes the order of the steps from another model. "
            "Use it in a Mixture, as in Mixture([model, Guessing()])."
        )
    return min(candidates, key=lambda model: len(model.parameters))


def bind_guessing(
    model: Guessing, template: Model, task: Task, rows: TrialMatrix, ids: Sequence[str]
) -> BoundModel:
    """Bind `model` as the function of the `template` model, with a lapse on every choice.

    It therefore scores the same outcomes as `template`, and can simulate any task.
    """
    validate_applicability(model, task, rows, ids)
    quantities = resolve_parameters(template, task, rows, ids)
    options = resolve_options(template)
    fixed = dict(zip(quantities.names, quantities.prior_medians, strict=True)) | dict(options.fixed)
    fixed |= {name: fixed[source] for name, source in options.tied.items()}
    has_contaminant = task.lapse_parameter in fixed
    if has_contaminant:
        fixed[task.lapse_parameter] = GUESSING_CONTAMINANT
    options = ModelOptions(fixed, tied={}, has_lapses=not has_contaminant)
    evaluator = build_evaluator(template, options, task, rows, free=(), slopes=(), lapse_rate=1.0)
    return BoundModel((), (), {}, model, task, (evaluator,), {})


def bind_mixture(model: Model, task: Task, rows: TrialMatrix, ids: Sequence[str]) -> BoundModel:
    """Bind each component of the mixture `model`."""
    template = next(x for x in model.strategies.values() if not isinstance(x, Guessing))
    members = {
        name: bind_guessing(component, template, task, rows, ids)
        if isinstance(component, Guessing)
        else bind_model(component, task, rows, ids)
        for name, component in model.strategies.items()
    }
    union = concatenate_parameter_sets(members)
    evaluators = tuple(member.evaluator for member in members.values())
    return BoundModel(
        union.free, union.derived, union.fixed_values, model, task, evaluators, members
    )


def bind_model(
    model: Model | type[Model],
    task: Task,
    rows: TrialMatrix,
    ids: Sequence[str] = (),
    slopes: Sequence[Slope] = (),
) -> BoundModel:
    """Bind `model` to `task` and `rows`, with a free parameter for each of `slopes`.

    Error messages name subjects by their `ids`. Nothing is compiled or evaluated.
    """
    model = resolve_model(model)
    if model.strategies:
        if slopes:
            raise ModelError("A Mixture cannot take effects that change from trial to trial.")
        return bind_mixture(model, task, rows, ids)
    if isinstance(model, Guessing):
        validate_applicability(model, task, rows, ids)
        return bind_guessing(model, find_guessing_template(task), task, rows, ids)
    quantities = resolve_parameters(model, task, rows, ids)
    by_name = dict(zip(quantities.names, quantities.free, strict=True))
    free = (*quantities.free, *(slope.to_parameter(by_name[slope.parameter]) for slope in slopes))
    derived = (*quantities.derived, *derive_level_values(replace(quantities, free=free), slopes))
    evaluator = build_evaluator(model, resolve_options(model), task, rows, free, slopes)
    return BoundModel(free, derived, quantities.fixed_values, model, task, (evaluator,), {})
