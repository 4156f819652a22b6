"""The exception and warning classes of the package."""

import traceback
from itertools import takewhile
from pathlib import Path


class BayesModelsError(ValueError):
    """Base class of the errors that invalid input causes."""

    def _render_traceback_(self) -> list[str]:
        """Return IPython's traceback: the caller's frames and the message, without internals."""
        package_directory = Path(__file__).parent
        frames = traceback.extract_tb(self.__traceback__)[1:]
        caller_frames = takewhile(
            lambda frame: not Path(frame.filename).is_relative_to(package_directory), frames
        )
        lines = [f"line {frame.lineno}: {frame.line}" for frame in caller_frames if frame.line]
        return [*lines, f"{type(self).__name__}: {self}"]


class DataError(BayesModelsError):
    """Raised for data or a saved fit that cannot be used. It is a `ValueError`.

    Examples
    --------
    >>> try:
    ...     bm.load("missing.nc")
    ... except bm.DataError as error:
    ...     print(error)
    There is no saved fit at missing.nc. Check the path.
    """


class ModelError(BayesModelsError):
    """Raised for an invalid definition or use of a model or task. It is a `ValueError`.

    Examples
    --------
    >>> try:
    ...     fit.contrast("omgea")
    ... except bm.ModelError as error:
    ...     print("Did you mean 'omega'?" in str(error))
    True
    """


class DataWarning(UserWarning):
    """Issued for data or a saved fit that was accepted but should be checked.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=bm.DataWarning):
    ...     reread_data = bm.read(data.trials, "two_step")
    """


class ConvergenceWarning(UserWarning):
    """Issued for a fit that does not meet the convergence criteria.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=bm.ConvergenceWarning):
    ...     short_fit = bm.fit(bm.models.TwoStepHybrid(), data, draws=20, tune=20, progress=False)
    """
