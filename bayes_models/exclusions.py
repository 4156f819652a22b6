"""Hunter et al.'s exclusion rules. Each returns the subjects that it would exclude, and why.

A rule does not change the data. Apply its result with ``data.without(table)``.
"""

import numpy as np
import pandas as pd

from .classical.point_estimates import fit_each
from .classical.responses import require_timed_task
from .data.dataset import Data, require_data
from .models import Hyperbolic
from .table import Table
from .utils.messages import format_count
from .utils.types import BoolArray, FloatArray

__all__ = ["few_trials", "hunter2018", "k_out_of_range", "one_sided"]


def get_responses(data: Data) -> FloatArray:
    """Return the binary responses, of shape (trial,), with NaN on missed trials."""
    return data.rows[require_timed_task(data).response]


def build_exclusion_table(
    data: Data, values: FloatArray, is_excluded: BoolArray, reason: str
) -> Table:
    """Return `reason` and `values` for the excluded subjects. Both arrays have shape (subject,)."""
    table = Table({"reason": reason, "value": values}, data.subjects.index)[is_excluded]
    return table.add_notes(
        f"{format_count(len(table), 'person', 'people')} of {len(values)}: {reason}."
    )


def one_sided(data: Data, share: float = 0.95) -> Table:
    """Find the subjects who chose the same option on nearly every trial.

    Parameters
    ----------
    data : Data
        Trials of the intertemporal or choice-RT task.
    share : float, default 0.95
        Maximum proportion of a subject's choices that may be of one option.

    Returns
    -------
    Table
        One row for each subject to exclude, with the ``reason`` and, as ``value``,
        the proportion of their more frequent choice.

    Raises
    ------
    DataError
        If `data` is from another task.

    Examples
    --------
    >>> choices = bm.examples.simulated_intertemporal(people=4)
    >>> retained = choices.without(bm.exclusions.one_sided(choices, share=0.99))
    """
    data = require_data(data)
    upper_proportion = data.rows.average_by_subject(get_responses(data))
    max_proportion = np.maximum(upper_proportion, 1 - upper_proportion).round(12)
    reason = f"over {share:.0%} of choices on one side"
    return build_exclusion_table(data, max_proportion, max_proportion > share, reason)


def few_trials(data: Data, least: int = 96) -> Table:
    """Find the subjects who responded on too few trials.

    Parameters
    ----------
    data : Data
        Trials of the intertemporal or choice-RT task.
    least : int, default 96
        Minimum number of trials with a response.

    Returns
    -------
    Table
        One row for each subject to exclude, with the ``reason`` and, as ``value``,
        their response count.

    Raises
    ------
    DataError
        If `data` is from another task.

    Examples
    --------
    >>> choices = bm.examples.simulated_intertemporal(people=4)
    >>> retained = choices.without(bm.exclusions.few_trials(choices, least=80))
    """
    data = require_data(data)
    response_counts = data.rows.sum_by_subject(~np.isnan(get_responses(data)))
    reason = f"under {least} answered trials"
    return build_exclusion_table(data, response_counts, response_counts < least, reason)


def k_out_of_range(data: Data) -> Table:
    """Find the subjects whose hyperbolic k is outside the indifference rates of their offers.

    Parameters
    ----------
    data : Data
        Trials of the intertemporal task.

    Returns
    -------
    Table
        One row for each subject to exclude, with the ``reason`` and, as ``value``,
        their individually fitted k.

    Raises
    ------
    ModelError
        If `data` is from another task.

    Examples
    --------
    >>> choices = bm.examples.simulated_intertemporal(people=4)
    >>> table = bm.exclusions.k_out_of_range(choices)
    """
    data = require_data(data)
    k = fit_each(Hyperbolic(), data)["k"].to_numpy()
    trial_matrix = data.rows
    sooner = trial_matrix["amount_sooner"]
    later = trial_matrix["amount_later"]
    with np.errstate(all="ignore"):
        denominator = sooner * trial_matrix["delay_later"] - later * trial_matrix["delay_sooner"]
        indifference_rates = (later - sooner) / denominator
    is_valid = (indifference_rates > 0) & np.isfinite(indifference_rates)
    valid_rates = pd.Series(np.where(is_valid, indifference_rates, np.nan))
    subject_rates = valid_rates.groupby(trial_matrix.subject_indices)
    is_in_range = ((k >= subject_rates.min()) & (k <= subject_rates.max())).to_numpy()
    reason = "k outside the range that the offers can measure"
    return build_exclusion_table(data, k, ~is_in_range, reason)


def hunter2018(data: Data, least_trials: int = 96) -> Table:
    """Apply `one_sided`, `few_trials` and `k_out_of_range`, in the order of the paper.

    Parameters
    ----------
    data : Data
        Trials of the intertemporal task.
    least_trials : int, default 96
        Minimum number of trials with a response.

    Returns
    -------
    Table
        One row for each subject to exclude, with the ``reason`` and, as ``value``,
        the statistic of the first rule that they fail.

    Raises
    ------
    DataError
        If `data` is not from a timed binary choice task.

    Examples
    --------
    >>> choices = bm.examples.simulated_intertemporal(people=4)
    >>> list(bm.exclusions.hunter2018(choices).columns)
    ['reason', 'value']
    """
    data = require_data(data)
    tables = [one_sided(data), few_trials(data, least_trials), k_out_of_range(data)]
    exclusions = pd.concat(map(pd.DataFrame, tables))
    table = Table(exclusions[~exclusions.index.duplicated()])
    return table.add_notes(
        f"{format_count(len(table), 'person', 'people')} of {len(data.subjects)}."
    )
