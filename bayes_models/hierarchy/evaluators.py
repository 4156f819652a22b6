"""Assembly of a model's evaluator from its function, its options and its task's steps."""

import inspect
from collections.abc import Callable, Sequence

import numpy as np

from ..errors import ModelError
from ..kernel.context import ENTER_TRIAL
from ..kernel.evaluator import LikelihoodEvaluator
from ..kernel.frozen_source import FrozenSource, freeze_source
from ..kernel.lapses import make_lapse_methods
from ..kernel.step_checks import ColumnRules
from ..kernel.trial_matrix import SESSION_LENGTH, TrialMatrix
from ..kernel.validation import Validator
from ..kernel.wrappers import chain_steps, wrap_per_session, wrap_tied, wrap_trial_varying
from ..models.base import Model
from ..models.options import LAPSE, ModelOptions
from ..models.parameters import LINKS, Parameter
from ..tasks.base import Task
from ..tasks.columns import Choice, Hidden
from .slopes import Slope

# A choice column without a fixed number of options reads the number from this column.
OPTION_COUNT_COLUMN = "n_options"
# No attribute of `p` has this name, so a model function cannot apply the lapse rate twice.
LAPSE_SLOT = "(lapse)"
UNLIMITED_OPTION_COUNT = 2**31 - 1


def get_model_function(model: Model) -> Callable[..., None]:
    """Return the `run` of `model` as a plain function, with or without `@staticmethod`."""
    function = getattr(model.run, "__func__", model.run)
    if len(inspect.signature(function).parameters) != 2:
        raise ModelError(f"{type(model).__name__}.run must take (p, task), without `self`.")
    return function


def find_option_counts(task: Task, rows: TrialMatrix) -> tuple[dict[str, int], dict[str, str]]:
    """Return the choice columns' fixed numbers of options, and the columns that hold the others."""
    choices = [column for column in task.file_columns if column.is_choice]
    counts = {x.name: x.options if isinstance(x, Choice) else 2 for x in choices}
    count_columns = {
        name: OPTION_COUNT_COLUMN
        for name, count in counts.items()
        if not count and OPTION_COUNT_COLUMN in rows.names
    }
    return {name: count for name, count in counts.items() if count}, count_columns


def build_column_rules(task: Task, rows: TrialMatrix, source: FrozenSource) -> ColumnRules:
    """Return the rules against which the steps of a user-defined model are checked."""
    empty_columns = [
        column.name
        for column in task.columns
        if isinstance(column, Hidden)
        and not column.outcome
        and column.name in source.user_strings
        and np.isnan(rows[column.name]).all()
    ]
    environment = task.environment(rows, np.random.default_rng(0)) if empty_columns else {}
    return ColumnRules(
        *find_option_counts(task, rows),
        environment_columns=tuple(name for name in empty_columns if name in environment),
    )


def build_lapse_methods(task: Task, rows: TrialMatrix, lapse_index: int) -> dict[str, Callable]:
    """Return the choice methods of `task` for the lapse rate at `lapse_index` of `p`."""
    counts, count_columns = find_option_counts(task, rows)
    return make_lapse_methods(
        lapse_index,
        [counts.get(name, UNLIMITED_OPTION_COUNT) for name in rows.names],
        [rows.names.index(count_columns[x]) if x in count_columns else -1 for x in rows.names],
    )


def build_evaluator(
    model: Model,
    options: ModelOptions,
    task: Task,
    rows: TrialMatrix,
    free: Sequence[Parameter],
    slopes: Sequence[Slope],
    lapse_rate: float | None = None,
) -> LikelihoodEvaluator:
    """Return the evaluator of the function of `model` under `options`.

    `free` ends with a parameter for each of `slopes`. A `lapse_rate` replaces that of `options`.
    """
    # A slot is an element of `p`. The slots of the model's own parameters come first.
    slots = [parameter.name for parameter in model.parameters_for(rows)]
    slot_indices = {name: index for index, name in enumerate(slots)}
    fixed = [options.fixed.get(name, 0.0) for name in slots]
    links = {parameter.name: LINKS[parameter.link].code for parameter in free}
    function = get_model_function(model)
    steps = task.steps
    overrides = {}
    if SESSION_LENGTH in rows.names:
        function = wrap_per_session(function)
    if options.has_lapses:
        overrides = build_lapse_methods(task, rows, len(slots))
        slot_indices.setdefault(LAPSE.name, len(slots))
        slots.append(LAPSE_SLOT)
        fixed.append(options.fixed.get(LAPSE.name, 0.0) if lapse_rate is None else lapse_rate)
    # A set of tied parameters gets its value in its first slot, from which the others copy it.
    value_indices: dict[str, int] = {}
    copies = {}
    for name, index in slot_indices.items():
        first_index = value_indices.setdefault(options.tied.get(name, name), index)
        if first_index != index:
            copies[index] = first_index
    if copies or options.has_lapses:
        function, copy_tied = wrap_tied(function, copies)
    if slopes:
        varying_names = list(dict.fromkeys(slope.parameter for slope in slopes))
        function, enter_trial = wrap_trial_varying(
            function,
            len(slots),
            [value_indices[name] for name in varying_names],
            [links[name] for name in varying_names],
            [varying_names.index(slope.parameter) for slope in slopes],
        )
        steps[ENTER_TRIAL] = chain_steps(enter_trial, copy_tied) if copies else enter_trial
        slope_names = [slope.name for slope in slopes]
        value_indices |= {x: i for i, x in enumerate(varying_names + slope_names, len(slots))}
        slots += [f"{name}[]" for name in varying_names] + slope_names
    constants = model.constants(rows)
    integer_columns = [column.name for column in task.columns if column.whole]
    source = freeze_source(
        function, steps, slots, list(constants), rows.names, integer_columns, overrides
    )
    validator = Validator(build_column_rules(task, rows, source)) if source.user_functions else None
    return LikelihoodEvaluator(
        source,
        free=np.array([value_indices[name] for name in links], dtype=np.int64),
        links=np.array(list(links.values()), dtype=np.int64),
        fixed=np.pad(np.array(fixed, dtype=float), (0, len(slots) - len(fixed))),
        constants=np.array(list(constants.values()), dtype=float),
        validator=validator,
    )
