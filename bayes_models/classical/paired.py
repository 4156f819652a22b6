"""The paired comparison of two measures of the same subjects."""

import numpy as np
from scipy import stats

from ..errors import DataError
from ..posterior.intervals import validate_interval
from ..table import Table
from ..utils.messages import format_count
from ..utils.notes import make_caption
from .variables import Variable, align_columns, collect_source_notes, require_numeric_column


def compute_paired_difference(
    x: Variable, y: Variable, *, interval: float = 0.95, confirm: bool = False
) -> Table:
    """Compute the mean of `x` minus `y` over subjects, with a paired t-test.

    The variables are aligned on their indexes, and subjects with a missing value are dropped.

    Parameters
    ----------
    x, y : Series or one-column DataFrame
        Values by subject ID, such as columns from `summarize_responses` or `fit_each`.
    interval : float, default 0.95
        Coverage of the confidence interval.
    confirm : bool, default False
        Whether values that look like codes for a missing value, such as 999, are genuine.

    Returns
    -------
    Table
        One row with ``mean_x``, ``mean_y``, their ``difference`` with its ``lower`` and ``upper``
        limits, ``t``, the two-sided ``p``, and ``people``.

    Raises
    ------
    DataError
        If a variable holds shrunk estimates, is not numeric, or has duplicate IDs or an
        unconfirmed missing-value code; or if the difference does not vary between subjects.
    ValueError
        If `interval` is not between 0 and 1.

    Examples
    --------
    >>> before = pd.Series([1.9, 2.4, 1.6, 2.1], name="before")
    >>> after = pd.Series([1.7, 2.0, 1.7, 1.8], name="after")
    >>> round(bm.compute_paired_difference(before, after)["difference"].item(), 2)
    0.2
    """
    validate_interval(interval)
    columns = [require_numeric_column(x, "x"), require_numeric_column(y, "y")]
    for column in columns:
        if column.attrs.get("shrunk"):
            raise DataError(
                f"{column.name!r} holds hierarchical estimates, which are shrunk, so a t-test "
                "would understate the error. Use bm.fit_each, or fit with effects=."
            )
    table, missing_notes = align_columns(columns, confirm)
    first, second = table.to_numpy().T
    differences = first - second
    if len(table) < 2 or np.allclose(differences, differences[0], rtol=1e-12, atol=0):
        raise DataError(
            f"{format_count(len(table), 'subject has', 'subjects have')} both values, and x - y "
            "does not vary among them. Check that x and y differ, and that their indexes are the "
            "same subject IDs."
        )
    result = stats.ttest_rel(first, second)
    lower, upper = result.confidence_interval(interval)
    row = {
        "mean_x": first.mean(),
        "mean_y": second.mean(),
        "difference": differences.mean(),
        "lower": lower,
        "upper": upper,
        "t": result.statistic,
        "p": result.pvalue,
        "people": len(table),
    }
    return Table([row], [f"{columns[0].name} - {columns[1].name}"]).add_notes(
        *collect_source_notes(columns),
        *missing_notes,
        make_caption(
            f"Paired t-test with {format_count(len(table) - 1, 'degree', 'degrees')} of freedom, "
            f"and a {100 * interval:g}% confidence interval; p is two-sided."
        ),
    )
