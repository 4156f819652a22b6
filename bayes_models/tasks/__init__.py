"""The built-in tasks, and the protocols for the arguments of a model function."""

from dataclasses import fields

from ..errors import DataError
from ..utils.messages import format_unknown_name
from ..utils.types import Json
from .bandit import Bandit
from .base import Task
from .built_in_contexts import (
    BanditContext,
    ChoiceRTContext,
    DynamicContext,
    IntertemporalContext,
    TwoStepContext,
)
from .choice_rt import ChoiceRT
from .context import Context, ParameterValues, StateTable
from .dynamic.task import Dynamic
from .intertemporal import Intertemporal, intertemporal_offers
from .two_step.task import TwoStep

__all__ = [
    "Bandit",
    "BanditContext",
    "ChoiceRT",
    "ChoiceRTContext",
    "Context",
    "Dynamic",
    "DynamicContext",
    "Intertemporal",
    "IntertemporalContext",
    "ParameterValues",
    "StateTable",
    "Task",
    "TwoStep",
    "TwoStepContext",
    "intertemporal_offers",
]

TASKS: tuple[type[Task], ...] = (TwoStep, Dynamic, Bandit, Intertemporal, ChoiceRT)
BUILT_IN_TASKS = {task.name: task for task in TASKS}


def resolve_task(task: str | Task | type[Task], settings: Json) -> Task:
    """Return an instance of `task`, which is a name, a class or an instance, with `settings`."""
    if isinstance(task, str):
        name = task.strip().casefold().replace("-", "_")
        if name not in BUILT_IN_TASKS:
            raise DataError(format_unknown_name("task", task, BUILT_IN_TASKS))
        task = BUILT_IN_TASKS[name]
    task_class = task if isinstance(task, type) else type(task)
    current_settings = {} if isinstance(task, type) else task.settings
    valid_names = [field.name for field in fields(task_class)]  # type: ignore[arg-type]
    if unknown_names := [name for name in settings if name not in valid_names]:
        description = f"setting of the {task_class.name} task called"
        raise DataError(format_unknown_name(description, unknown_names[0], valid_names or ["none"]))
    return task_class(**current_settings | settings)
