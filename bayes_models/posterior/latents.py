"""Posterior estimates of the values that a model records on each trial."""

import warnings
from collections import defaultdict

import numpy as np
import pandas as pd

from ..hierarchy.likelihood import TaskBlock
from ..hierarchy.subject_parameters import SubjectParameters
from ..table import Table
from ..utils.notes import make_caption
from ..utils.types import FloatArray
from .caveats import collect_caveats
from .intervals import MAX_MEAN_INTERVAL, describe_medians, is_indicator
from .posterior import Posterior


def is_heavy_tailed(draws: FloatArray, means: FloatArray) -> bool:
    """Return whether a mean lies beyond the central intervals of all trials of one subject.

    `draws` has shape (draw, trial). The series is tested as one unit, so that it never alternates
    between means and medians.
    """
    tail_counts = (1 - MAX_MEAN_INTERVAL) / 2 * np.sum(~np.isnan(draws), axis=0)
    tolerance = 1e-9 * np.nanmax(np.abs(means), where=np.isfinite(means), initial=0)
    above_counts = np.sum(draws >= np.nanmax(means) - tolerance, axis=0)
    below_counts = np.sum(draws <= np.nanmin(means) + tolerance, axis=0)
    is_outside = np.all(above_counts <= tail_counts) or np.all(below_counts <= tail_counts)
    return bool(is_outside) and not is_indicator(draws)


def estimate_task_latents(
    task_block: TaskBlock, parameters: SubjectParameters
) -> tuple[pd.DataFrame, list[str]]:
    """Return the estimates on the input's rows, and the labels of the series that are medians.

    `parameters` is unconstrained, and has the leading axes (draw, subject).
    """
    data = task_block.data
    columns: dict[str, FloatArray] = defaultdict(lambda: np.full(len(data.rows), np.nan))
    log_likelihood = np.empty(len(data.rows))
    median_labels = []
    for subject_index, subject in enumerate(data.subjects.index):
        pointwise = task_block.evaluate_pointwise(
            parameters[:, task_block.subject_indices[subject_index]],
            np.full(len(parameters), subject_index),
        )
        row_indices = data.order[
            data.rows.starts[subject_index] : data.rows.starts[subject_index + 1]
        ]
        log_likelihood[row_indices] = np.nanmean(
            pointwise.masked_log_likelihood.reshape(len(parameters), -1), axis=0
        )
        for name, values in pointwise.latents.items():
            draws = values.reshape(len(parameters), -1)
            estimates = np.nanmean(draws, axis=0)
            if is_heavy_tailed(draws, estimates):
                estimates = np.nanmedian(draws, axis=0)
                median_labels.append(f"{name} of {subject}")
            columns[name][row_indices] = estimates
    table = data.trials[[name for name in ("subject", "session", "trial") if name in data.trials]]
    return table.assign(**columns | {"log_likelihood": log_likelihood}), median_labels


def estimate_latents(posterior: Posterior, draw_count: int) -> Table:
    """Return each trial's recorded values and log-likelihood, from `draw_count` draws."""
    parameters = posterior.subject_parameters[posterior.select_thinned_indices(draw_count)]
    tables = {}
    median_labels = []
    # A missed trial is NaN in every draw, for which NumPy warns.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for task_block in posterior.hierarchy.task_blocks:
            tables[task_block.label], labels = estimate_task_latents(task_block, parameters)
            median_labels += labels
    if posterior.data.is_joint:
        table = pd.concat(tables, names=["task"])
    else:
        (table,) = tables.values()
    return Table(table).add_notes(
        *collect_caveats(posterior),
        *describe_medians(median_labels),
        make_caption(f"Posterior means over {len(parameters)} draws; empty on missed trials."),
    )
