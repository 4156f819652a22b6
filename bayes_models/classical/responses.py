"""Model-free summaries of each subject's timed choices."""

import numpy as np

from ..data.dataset import Data, require_data
from ..errors import DataError
from ..table import Table
from ..tasks.timed import TimedTask, compute_subject_quantiles
from ..utils.notes import SIMULATED_NOTE, make_caption


def require_timed_task(data: Data) -> TimedTask:
    """Return the task of `data`, or raise a `DataError` unless it is a timed binary choice."""
    if not isinstance(data.task, TimedTask):
        raise DataError(
            f"data must be from a timed binary choice task; got the {data.task.name} task."
        )
    return data.task


def summarize_responses(data: Data) -> Table:
    """Compute each subject's proportion of each response, and its mean and median RT.

    Parameters
    ----------
    data : Data
        Trials of the intertemporal or choice-RT task.

    Returns
    -------
    Table
        One row for each subject. In the intertemporal task the columns are ``share_later`` and,
        if the data have RTs, ``mean_rt_sooner``, ``mean_rt_later``, ``median_rt_sooner`` and
        ``median_rt_later``, in seconds. The choice-RT task has ``lower`` and ``upper`` in those
        names. The RT of a response that a subject never gave is NaN.

    Raises
    ------
    DataError
        If `data` is from another task.

    Examples
    --------
    >>> choices = bm.examples.simulated_intertemporal(people=4)
    >>> list(bm.summarize_responses(choices).columns[:3])
    ['share_later', 'mean_rt_sooner', 'mean_rt_later']
    """
    data = require_data(data)
    task = require_timed_task(data)
    rows = data.rows
    responses = rows[task.response]
    rts = rows["rt"]
    columns = {f"share_{task.sides[1]}": rows.average_by_subject(responses)}
    caption = "Trials without a response, including time-outs, are left out."
    if not np.isnan(rts).all():
        masks = {side: responses == code for code, side in enumerate(task.sides)}
        for side, mask in masks.items():
            columns[f"mean_rt_{side}"] = rows.average_by_subject(rts, mask)
        for side, mask in masks.items():
            columns[f"median_rt_{side}"] = compute_subject_quantiles(rows, rts, mask, [0.5])[:, 0]
        caption += " RTs are in seconds, and are not trimmed."
    table = Table(columns, data.subjects.index)
    if data.simulated:
        table.add_notes(SIMULATED_NOTE)
    return table.add_notes(make_caption(caption))
