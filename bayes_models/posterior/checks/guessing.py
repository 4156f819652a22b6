"""How much better than guessing a model predicts each subject's choices."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ...hierarchy.evaluators import find_option_counts
from ...hierarchy.extra_columns import take_snapshot
from ...hierarchy.likelihood import ChoiceOnlyScoring, TaskBlock
from ...hierarchy.subject_parameters import SubjectParameters
from ...kernel.snapshot import list_referenced_names
from ...numerics.waic import compute_waic
from ...tasks.base import CHOICE_LOG_LIKELIHOOD
from ...utils.types import FloatArray
from .decoding import TrialDecoder
from .statistics import list_outcomes

# A gain is real if it exceeds this many standard errors, which is a one-sided test at 5%.
MIN_GAIN_Z = ndtri(0.95)
SCORING_METHODS = frozenset({"score", "score_density"})


def scores_numbers(task_block: TaskBlock, names: list[str], draw: SubjectParameters) -> bool:
    """Return whether any of the numeric outcomes `names` is scored together with the choices.

    An outcome that is only feedback cannot change the likelihood on a subject's last trial.
    """
    task = task_block.data.task
    functions = take_snapshot(task_block.bound_model.model, task).copies
    if not any(SCORING_METHODS.intersection(list_referenced_names(x.__code__)) for x in functions):
        return False
    rows = task_block.data.rows
    is_last = np.isin(np.arange(len(rows)), rows.starts[1:] - 1)
    columns = {}
    for name in names:
        values = rows[name]
        maximum = np.nanmax(values)
        other_values = np.where(values == maximum, np.nanmin(values), maximum)
        columns[name] = np.where(is_last & ~np.isnan(values), other_values, values)
    probe = replace(task_block, data=replace(task_block.data, rows=rows.with_columns(columns)))
    original, changed = (
        block.evaluate_pointwise(draw, np.arange(rows.subject_count), bool(task.timings))
        for block in (task_block, probe)
    )
    is_separable = CHOICE_LOG_LIKELIHOOD in original.latents
    return not (is_separable or np.allclose(original.log_likelihood, changed.log_likelihood))


def compute_guessing_log_likelihood(decoder: TrialDecoder, scored_counts: FloatArray) -> FloatArray:
    """Return each trial's log-likelihood under uniform guesses at its `scored_counts` choices.

    It is NaN on a trial with different option counts, unless all of its choices are scored.
    """
    rows = decoder.data.rows
    fixed_counts, count_columns = find_option_counts(decoder.data.task, rows)
    option_counts: dict[str, float | FloatArray] = {**fixed_counts}
    option_counts |= {name: rows[column] for name, column in count_columns.items()}
    log_counts = [
        np.log(
            np.where(
                np.isnan(rows[name]), np.nan, option_counts.get(name, np.nanmax(rows[name]) + 1)
            )
        )
        for name in list_outcomes(decoder, True)
    ]
    choice_counts = np.sum(~np.isnan(log_counts), axis=0)
    is_uniform = np.fmin.reduce(log_counts) == np.fmax.reduce(log_counts)
    is_known = (scored_counts == choice_counts) | (is_uniform & (scored_counts < choice_counts))
    return np.where(is_known, -scored_counts * np.nanmean(log_counts, axis=0), np.nan)


def compute_choice_elpd(
    task_block: TaskBlock, parameters: SubjectParameters
) -> tuple[FloatArray, FloatArray]:
    """Return each trial's WAIC estimate of the elpd of its choices, and their number."""
    task = task_block.data.task
    elpd = []
    counts = []
    for index in range(task_block.data.rows.subject_count):
        trials = task_block.evaluate_pointwise(
            parameters[:, index], np.full(len(parameters), index), bool(task.timings)
        )
        draws = ChoiceOnlyScoring().compute_choice_log_likelihood(trials, task)
        draws = draws.reshape(len(parameters), -1)
        elpd.append(compute_waic(trials.log_likelihood.reshape(draws.shape).T, draws.T)["elpd"])
        # A timed task has one choice on each trial, whether or not its RT is scored.
        counts.append(
            ~np.isnan(draws[0]) if task.timings else trials.outcome_counts[: len(draws.T)]
        )
    return np.concatenate(elpd), np.concatenate(counts).astype(float)


def compare_with_guessing(
    task_block: TaskBlock, decoder: TrialDecoder, parameters: SubjectParameters
) -> pd.DataFrame:
    """Return each subject's gain in elpd over guessing, or no columns if that is undefined.

    `parameters` is unconstrained, and has the leading axes (draw, subject of the fit).
    """
    data = task_block.data
    rows = data.rows
    table = pd.DataFrame(index=data.subjects.index)
    parameters = parameters[:, task_block.subject_indices]
    number_names = list_outcomes(decoder, False)
    if not list_outcomes(decoder, True) or (
        number_names and scores_numbers(task_block, number_names, parameters[0])
    ):
        return table
    # A missed trial is NaN in every draw, for which NumPy warns.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        elpd, scored_counts = compute_choice_elpd(task_block, parameters)
        is_scored = scored_counts > 0
        baseline = compute_guessing_log_likelihood(decoder, scored_counts)
        gains = np.where(is_scored, elpd - baseline, 0)
        trial_counts = rows.sum_by_subject(is_scored)
        totals = np.where(trial_counts > 1, rows.sum_by_subject(gains), np.nan)
        sums_of_squares = rows.sum_by_subject(gains**2) - totals**2 / trial_counts
        standard_errors = np.sqrt(sums_of_squares.clip(0) * trial_counts / (trial_counts - 1))
    if np.isnan(totals).all():
        return table
    return table.assign(
        gain=totals,
        gain_se=standard_errors,
        no_better_than_guessing=totals <= MIN_GAIN_Z * standard_errors,
    )
