"""`correlate`, which relates variables that have one value for each subject."""

from functools import partial
from typing import Literal

from ..classical.correlation import (
    CorrelationOptions,
    build_two_stage_table,
    compute_correlation,
    format_correlation_caption,
    validate_shrinkage,
)
from ..classical.variables import (
    Variable,
    Variables,
    require_numeric,
    require_numeric_column,
    split_columns,
)
from ..errors import DataError
from ..plots.correlations import plot_correlations
from ..table import Table


def correlate(
    x: Variable,
    y: Variables,
    *,
    control: Variables | None = None,
    control_others: bool = False,
    method: Literal["pearson", "skipped"] = "pearson",
    alternative: Literal["two-sided", "greater", "less"] = "two-sided",
    hierarchical: bool = False,
    resamples: int = 1000,
    interval: float = 0.95,
    seed: int = 0,
    confirm: bool = False,
) -> Table:
    """Correlate variables across subjects, with a percentile bootstrap interval.

    Variables are aligned on their indexes. Each correlation omits the subjects who lack one of
    its values.

    Parameters
    ----------
    x : Series or one-column DataFrame
        Values by subject ID, such as a questionnaire score or a column from `fit_each`.
    y : Series, DataFrame or list of them
        The variables to correlate with `x`, one for each column.
    control : Series, DataFrame or list of them, optional
        Variables to partial out. Categorical columns are dummy-coded.
    control_others : bool, default False
        Whether each correlation also partials out the other columns of `y`.
    method : {"pearson", "skipped"}, default "pearson"
        "skipped" removes bivariate outliers, afresh in each resample.
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        The alternative hypothesis of ``p``. The interval is always two-sided.
    hierarchical : bool, default False
        Whether to accept estimates from ``fit.subjects()``. The fit must be of one model, without
        ``group``, ``effects`` or ``correlated``.
    resamples : int, default 1000
        Number of bootstrap resamples.
    interval : float, default 0.95
        Coverage of the interval.
    seed : int, default 0
        Seed of the bootstrap.
    confirm : bool, default False
        Whether values that look like codes for a missing value, such as 999, are genuine.

    Returns
    -------
    Table
        One row for each column of `y`, with ``r``, ``lower``, ``upper``, ``p`` (NaN for
        "skipped") and ``people``. ``.plot()`` draws a scatter plot for each row.

    Raises
    ------
    DataError
        If a variable holds shrunk estimates that `hierarchical` does not allow; if it has
        duplicate IDs or an unconfirmed missing-value code; if `x` or `y` is not numeric, or is
        constant given the controls; or if too few subjects have every value.
    ValueError
        If `method`, `alternative` or `interval` is invalid.

    Examples
    --------
    >>> age = pd.Series([21, 25, 34, 42, 58, 63, 70, 77], name="age")
    >>> span = pd.Series([7, 8, 7, 6, 6, 5, 6, 4], name="span")
    >>> speed = pd.Series([62, 55, 58, 51, 49, 50, 41, 44], name="speed")
    >>> table = bm.correlate(age, [span, speed], control_others=True, resamples=100)
    >>> list(table.index)
    ['age with span', 'age with speed']
    >>> figure = table.plot()
    """
    options = CorrelationOptions(method, alternative, resamples, interval, seed, confirm)
    x_column = require_numeric_column(x, "x")
    y_columns = [require_numeric(column, "y") for column in split_columns(y, "y")]
    y_names = [str(column.name) for column in y_columns]
    if not y_names or len(set(y_names)) < len(y_names):
        raise DataError(
            f"y must have at least one column, each with a distinct name; got {y_names}. "
            "Name a Series with .rename(name)."
        )
    controls = [] if control is None else split_columns(control, "control")
    sources = [x_column, *y_columns, *controls]
    validate_shrinkage(sources, hierarchical)
    correlations = []
    for column in y_columns:
        others = [other for other in y_columns if control_others and other is not column]
        correlations.append(compute_correlation(x_column, column, [*others, *controls], options))
    control_names = [str(column.name) for column in controls]
    if control_others and len(y_names) > 1:
        control_names.append(f"the other of {' and '.join(y_names)}")
    caption = format_correlation_caption(control_names, options)
    table = build_two_stage_table(correlations, sources, caption)
    return table.set_plotter(partial(plot_correlations, correlations, table.notes))
