"""The decorator that marks the steps of a task."""

from collections.abc import Callable


class step(staticmethod):
    """Mark a function of a task that models call as ``task.<name>(...)``.

    A step is compiled with the model.

    Parameters
    ----------
    function : callable
        A plain function. Its first argument is the model's `task`, and not the `Task` instance.

    Examples
    --------
    >>> @bm.step
    ... def decide(task: bm.tasks.Context, logit: float) -> int:
    ...     return task.choose("accepted", logit)
    """

    def __reduce__(self) -> tuple[type[step], tuple[Callable]]:
        return step, (self.__func__,)
