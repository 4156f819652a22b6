"""The protocols of a model function's arguments match the objects that the kernel supplies."""

import inspect
from typing import get_protocol_members

import pytest

import bayes_models as bm
from bayes_models.kernel.context import TaskContext
from bayes_models.kernel.frozen_source import freeze_source
from bayes_models.kernel.modes.interpreted import InterpretedParameters
from bayes_models.kernel.numba_types.state_array import StateArray

MODEL_NAMES = [name for name in bm.models.__all__ if name != "Mixture"]


def get_context_protocol(task_class):
    return getattr(bm.tasks, f"{task_class.__name__}Context")


def select_public_names(names):
    return {name for name in names if not name.startswith("_")}


def list_arguments(function):
    """Return the name and default of each argument of `function` after the first."""
    parameters = list(inspect.signature(function).parameters.values())
    return [(parameter.name, parameter.default) for parameter in parameters[1:]]


def test_context_members_equal_those_of_the_kernel():
    kernel_names = [*dir(TaskContext), *inspect.get_annotations(TaskContext)]
    expected = select_public_names(kernel_names) | {"__iter__"}
    assert get_protocol_members(bm.tasks.Context) == expected


@pytest.mark.parametrize("task_class", bm.tasks.TASKS)
def test_task_context_adds_exactly_the_steps_of_its_task(task_class):
    actual = get_protocol_members(get_context_protocol(task_class))
    step_names = select_public_names(task_class().steps)
    assert actual == get_protocol_members(bm.tasks.Context) | step_names


@pytest.mark.parametrize("task_class", bm.tasks.TASKS)
def test_task_context_methods_have_docstrings_and_the_real_arguments(task_class):
    protocol = get_context_protocol(task_class)
    steps = task_class().steps
    for name in get_protocol_members(protocol) - inspect.get_annotations(bm.tasks.Context).keys():
        declared = getattr(protocol, name)
        implementation = steps[name] if name in steps else getattr(TaskContext, name)
        assert list_arguments(declared) == list_arguments(implementation), name
        assert declared.__doc__, name


@pytest.mark.parametrize(
    ("protocol", "instance_class", "instance_attributes"),
    [
        (bm.tasks.ParameterValues, InterpretedParameters, set()),
        (bm.tasks.StateTable, StateArray, {"shape"}),
    ],
)
def test_value_protocol_members_exist_in_the_kernel(protocol, instance_class, instance_attributes):
    assert get_protocol_members(protocol) - set(dir(instance_class)) == instance_attributes


# `Guessing` has no function of its own.
@pytest.mark.parametrize("model_name", [name for name in MODEL_NAMES if name != "Guessing"])
def test_built_in_model_annotations_fit_each_of_its_tasks(model_name):
    model = getattr(bm.models, model_name)()
    annotations = inspect.get_annotations(model.run)
    assert annotations["p"] is bm.tasks.ParameterValues
    for task_class in model.tasks:
        assert annotations["task"] in get_context_protocol(task_class).__mro__


def test_freeze_source_annotations_do_not_change_the_cache_key():
    def run_plain(p, task):
        for _ in task:
            task.choice1(p.bias)

    def run_annotated(p: bm.tasks.ParameterValues, task: bm.tasks.TwoStepContext) -> None:
        for _ in task:
            task.choice1(p.bias)

    plain, annotated = (
        freeze_source(function, bm.tasks.TwoStep().steps, ["bias"], [], ["choice1"], ["choice1"])
        for function in (run_plain, run_annotated)
    )
    assert annotated.key == plain.key
