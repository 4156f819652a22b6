"""The statistics of each subject that a predictive check compares by default."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...kernel.trial_matrix import TrialMatrix
from ...tasks.base import Signatures, Task
from ...utils.bins import MAX_NUMERIC_LEVELS
from ...utils.labels import format_label
from ...utils.types import FloatArray
from .cells import Cells, build_cells
from .decoding import TrialDecoder

type TrialMeasures = Callable[[TrialMatrix], Mapping[str, FloatArray]]

MEDIAN_PREFIX = "median "


class Statistic(NamedTuple):
    """A function that gives each subject's signatures, and how a group aggregates them."""

    compute: Callable[[TrialMatrix], Signatures]
    takes_median: Callable[[str], bool]
    call_count: int = 0  # the number of calls of a user's function for one study


def find_option_labels(decoder: TrialDecoder, name: str) -> dict[int, str]:
    """Return the label of each observed code of the choice column `name`."""
    rows = decoder.data.rows
    labels = decoder.decode_column(rows, name).groupby(rows[name]).unique()
    return {
        int(code): format_label(values[0]) if len(values) == 1 else f"option {code + 1:g}"
        for code, values in zip(labels.index, labels, strict=True)
    }


def find_repetitions(rows: TrialMatrix, name: str) -> FloatArray:
    """Return 1 where the choice `name` equals the previous one, or NaN if either is missing."""
    return 1 - np.sign(np.abs(rows[name] - rows.lag_values(rows[name])))


def list_outcomes(decoder: TrialDecoder, is_choice: bool) -> list[str]:
    """Return the simulated columns that are choices, or those that are numbers."""
    columns = decoder.data.task.file_columns
    return [x.name for x in columns if x.name in decoder.outcomes and x.is_choice == is_choice]


def make_trial_measures(decoder: TrialDecoder) -> TrialMeasures:
    """Return the task's own measures of a trial, or else its choices and numeric outcomes."""
    task = decoder.data.task
    if task.compute_trial_measures(decoder.data.rows):
        return task.compute_trial_measures
    options = {name: find_option_labels(decoder, name) for name in list_outcomes(decoder, True)}
    number_names = list_outcomes(decoder, False)

    def compute_measures(rows: TrialMatrix) -> dict[str, FloatArray]:
        measures = {}
        for name, labels in options.items():
            # The first of two shares is the complement of the second.
            for code in list(labels)[1:] if len(labels) == 2 else labels:
                is_chosen = np.where(np.isnan(rows[name]), np.nan, rows[name] == code)
                measures[f"share of {name} = {labels[code]}"] = is_chosen
            if task.ordered:
                measures[f"share of {name} repeated"] = find_repetitions(rows, name)
        for name in number_names:
            is_timing = name in task.timings
            measures[f"{MEDIAN_PREFIX}{name} (s)" if is_timing else f"mean {name}"] = rows[name]
        return measures

    return compute_measures


def is_median_measure(signature: str) -> bool:
    return signature.startswith(MEDIAN_PREFIX)


def aggregate_measures(
    measures: Mapping[str, FloatArray], cells: Cells, rows: TrialMatrix
) -> Signatures:
    """Return each subject's mean or median of each of `measures` in each of `cells`."""
    codes = cells.assign_codes(rows)
    keys = codes * rows.subject_count + rows.subject_indices
    key_count = len(cells.labels) * rows.subject_count
    signatures: Signatures = {}
    for name, values in measures.items():
        indices = np.flatnonzero((codes >= 0) & ~np.isnan(values))
        if is_median_measure(name):
            medians = pd.Series(values[indices]).groupby(keys[indices]).median()
            results = medians.reindex(range(key_count)).to_numpy()
        else:
            counts = np.bincount(keys[indices], minlength=key_count)
            sums = np.bincount(keys[indices], values[indices], key_count)
            results = sums / np.where(counts > 0, counts, np.nan)
        for (suffix, condition), cell_values in zip(
            cells.labels, results.reshape(len(cells.labels), -1), strict=True
        ):
            signatures[name + suffix, condition] = cell_values
    return signatures


def make_curve_statistic(decoder: TrialDecoder, cells: Cells, by: Sequence[str]) -> Statistic:
    """Return the trial measures in each of `cells`, which partition the columns `by`."""
    compute_measures = make_trial_measures(decoder)
    # A column's own mean within its bins is fixed by the bins, so it would check nothing.
    excluded_prefixes = tuple(
        prefix
        for name in by
        for prefix in (f"share of {name} = ", f"mean {name} ", f"{MEDIAN_PREFIX}{name} ")
    )

    def compute_signatures(rows: TrialMatrix) -> Signatures:
        measures = {
            name: values
            for name, values in compute_measures(rows).items()
            if not f"{name} ".startswith(excluded_prefixes)
        }
        return aggregate_measures(measures, cells, rows)

    return Statistic(compute_signatures, is_median_measure)


def list_design_cells(decoder: TrialDecoder) -> list[Cells]:
    """Return the cells of each stimulus that varies, and of the trial number if order matters."""
    task = decoder.data.task
    names = [x.name for x in task.file_columns if x.name not in decoder.outcomes]
    if task.ordered:
        names.append("trial")
    return [
        build_cells(decoder, [name])
        for name in names
        if name in decoder.observed
        and (level_count := decoder.observed[name].nunique()) > 1
        and (decoder.observed[name].dtype.kind in "iuf" or level_count <= MAX_NUMERIC_LEVELS)
    ]


def compute_sequential_signatures(
    rows: TrialMatrix, choice_names: list[str], thresholds: Mapping[str, float]
) -> Signatures:
    """Return how often each choice is repeated, overall and after a low or a high outcome."""
    signatures: Signatures = {}
    for name in choice_names:
        signature = f"share of {name} repeated"
        repetitions = find_repetitions(rows, name)
        signatures[signature, "all trials"] = rows.average_by_subject(repetitions)
        for outcome, threshold in thresholds.items():
            previous = rows.lag_values(rows[outcome])
            for level, mask in [("low", previous < threshold), ("high", previous >= threshold)]:
                condition = f"after a {level} {outcome}"
                signatures[signature, condition] = rows.average_by_subject(repetitions, mask)
    return signatures


def make_default_statistic(decoder: TrialDecoder) -> Statistic:
    """Return the task's signatures, or generic ones if it does not define its own.

    A fitted model reproduces each outcome's mean almost regardless of its validity. The generic
    signatures therefore add curves over stimuli and trials, sequential effects and variability.
    """
    task = decoder.data.task
    if type(task).signatures is not Task.signatures:
        return Statistic(task.signatures, task.takes_median)
    compute_measures = make_trial_measures(decoder)
    design_cells = list_design_cells(decoder)
    choice_names = list_outcomes(decoder, True) if task.ordered else []
    means = {name: np.nanmean(decoder.data.rows[name]) for name in list_outcomes(decoder, False)}

    def compute_signatures(rows: TrialMatrix) -> Signatures:
        signatures = task.signatures(rows)
        for name in means:
            deviations = rows[name] - rows.average_by_subject(rows[name])[rows.subject_indices]
            variances = rows.average_by_subject(deviations**2)
            signatures[f"SD of {name} within a person", "all trials"] = np.sqrt(variances)
        signatures |= compute_sequential_signatures(rows, choice_names, means)
        measures = compute_measures(rows)
        for cells in design_cells:
            signatures |= aggregate_measures(measures, cells, rows)
        return signatures

    return Statistic(compute_signatures, lambda x: task.takes_median(x) or is_median_measure(x))
