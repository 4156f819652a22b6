"""The figure of a task's reward schedules."""

from itertools import cycle

from matplotlib.figure import Figure

from ..errors import DataError
from ..tasks import resolve_task
from ..tasks.base import Task
from .style import FOREGROUND_COLOR, apply_style, create_subplots, escape_and_wrap

LINE_FORMATS = ("o-", "s--")


@apply_style
def plot_schedules(task: str | Task) -> Figure:
    """Plot the reward of each option of a task that has fixed reward schedules.

    Parameters
    ----------
    task : str or Task
        The task or its name, such as "dynamic".

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each schedule, with one line for each option.

    Raises
    ------
    DataError
        If `task` is unknown or has no fixed reward schedule.

    Examples
    --------
    >>> figure = bm.plot_schedules("dynamic")
    """
    task = resolve_task(task, {})
    schedules = task.curves()
    if not schedules:
        raise DataError(f"The {task.name} task has no fixed reward schedule to draw.")
    figure, panels = create_subplots(
        len(schedules), 2, (3.2, 2.5), f"{task.constructor_repr}.", [], sharey=True
    )
    for axes, (title, rewards) in zip(panels, schedules.items(), strict=True):
        for line_format, (option, values) in zip(cycle(LINE_FORMATS), rewards.items()):
            axes.plot(values, line_format, color=FOREGROUND_COLOR, markersize=4, label=option)
        axes.set_title(escape_and_wrap(title))
        axes.set(xlabel=rewards.index.name, ylabel=rewards.columns.name)
    panels[0].set_ylim(bottom=min(0, *(rewards.min(axis=None) for rewards in schedules.values())))
    panels[0].legend(loc="upper left")
    return figure
