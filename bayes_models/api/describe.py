"""Descriptive statistics by group, which need no model."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from ..data.dataset import Data, require_data
from ..data.groups import find_groups
from ..errors import DataError
from ..plots.checks import plot_signatures
from ..table import Table
from ..utils.messages import format_list
from ..utils.notes import SIMULATED_NOTE, make_caption

# The median of n normal values has a standard error of this factor times IQR / sqrt(n).
MEDIAN_STANDARD_ERROR_FACTOR = 0.929


def by_group(table: pd.DataFrame, data: Data, group: str | Sequence[str] | None = None) -> Table:
    """Compute each group's mean and standard deviation of a table of subjects.

    Parameters
    ----------
    table : DataFrame
        One row for each subject, indexed by ID. Numeric and Boolean columns are summarised.
    data : Data
        Data whose ``subjects`` table holds the group columns.
    group : str or sequence of str, optional
        Columns of ``data.subjects``. By default all subjects form one group.

    Returns
    -------
    Table
        One row for each group, with ``mean`` and ``sd`` under each column of `table`.

    Raises
    ------
    DataError
        If the index of `table` holds an unknown ID, or `group` names an unknown column.

    Examples
    --------
    >>> list(bm.by_group(data.quality(), data, "age_group").index)
    ['younger', 'older']
    """
    data = require_data(data)
    unknown_ids = table.index.difference(data.subjects.index)
    if len(unknown_ids):
        raise DataError(
            f"table must be indexed by the subject IDs of data; got {format_list(unknown_ids)}."
        )
    groups = find_groups(data.subjects.loc[table.index], group)
    grouped = pd.DataFrame(table).select_dtypes(["number", "bool"]).groupby(groups.by_subject)
    statistics = grouped.agg(["mean", "std"]).rename(columns={"std": "sd"}, level=1)
    return Table(statistics.rename_axis("group")).add_notes(*table.attrs.get("notes", []))


def signatures(data: Data, group: str | Sequence[str] | None = None) -> Table:
    """Compute the task's behavioural signatures, such as stay probabilities, by group.

    Parameters
    ----------
    data : Data
        Trials returned by `read` or `simulate`.
    group : str or sequence of str, optional
        Columns of ``data.subjects``. By default all subjects form one group.

    Returns
    -------
    Table
        One row for each group, signature and condition, with the ``mean`` over subjects (the
        median, where the task specifies it), its standard error ``se``, and the subject count
        ``people``. ``.plot(signatures)`` draws it.

    Raises
    ------
    DataError
        If the task defines no signatures, or `group` names an unknown column.

    Examples
    --------
    >>> table = bm.signatures(data, "age_group")
    >>> list(table.columns)
    ['mean', 'se', 'people']
    """
    data = require_data(data)
    groups = find_groups(data.subjects, group)
    subject_values = data.task.signatures(data.rows)
    if not subject_values:
        raise DataError(f"The {data.task.name} task defines no signatures.")
    grouped = pd.DataFrame(subject_values).groupby(groups.by_subject)
    statistics = {"mean": grouped.mean(), "se": grouped.sem(), "people": grouped.count()}
    median_columns = [
        (signature, condition)
        for signature, condition in subject_values
        if data.task.takes_median(signature)
    ]
    if median_columns:
        interquartile_range = grouped.quantile(0.75) - grouped.quantile(0.25)
        median_se = interquartile_range * MEDIAN_STANDARD_ERROR_FACTOR / statistics["people"] ** 0.5
        statistics["mean"][median_columns] = grouped.median()[median_columns]
        statistics["se"][median_columns] = median_se[median_columns]
    table = Table({name: frame.stack([0, 1]) for name, frame in statistics.items()})
    table = table[table["people"] > 0].rename_axis(["group", "signature", "condition"])
    if data.simulated:
        table.add_notes(SIMULATED_NOTE)
    table.add_notes(make_caption("Means over people, with standard errors."))
    return table.set_plotter(partial(plot_signatures, table.copy(), groups.labels))
