"""PSIS-LOO and WAIC."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import DataError
from ..numerics.moment_matching import compute_pareto_threshold, estimate_elpd
from ..numerics.psis import compute_psis_weights
from ..numerics.waic import compute_waic
from ..posterior.caveats import collect_caveats
from ..posterior.posterior import Posterior
from ..utils.notes import make_convergence_warning
from ..utils.parallel import map_numeric_in_threads
from ..utils.types import FloatArray, IndexArray
from .high_pareto_k import (
    MAX_SUBJECTS,
    match_subject_moments,
    match_trial_moments,
    refit_without_subject,
)
from .pointwise import (
    PointwiseBlock,
    PointwiseJob,
    PredictionTarget,
    SubjectMarginals,
    build_pointwise_jobs,
)
from .scores import Criterion, Score

MIN_DRAWS = 25


class BlockSummary(NamedTuple):
    """What is retained of a `PointwiseBlock`, so that the full matrix is never in memory."""

    tables: dict[Criterion, pd.DataFrame]
    total_log_likelihood: FloatArray  # (draw,)
    marginals: SubjectMarginals | None


def compute_loo_terms(block: PointwiseBlock, relative_ess: float) -> dict[str, FloatArray]:
    """Return the PSIS-LOO statistics of each unit in `block`."""
    weights, pareto_k = compute_psis_weights(block.log_likelihood)
    return estimate_elpd(weights, block.log_predictive, relative_ess) | {"pareto_k": pareto_k}


def update_pointwise_row(
    table: pd.DataFrame, unit_index: int, statistics: Mapping[str, float], repair_label: str
) -> None:
    """Write `statistics` into row `unit_index` of `table`, keeping `elpd + p` constant."""
    penalty = table["p"].iloc[unit_index] + table["elpd"].iloc[unit_index] - statistics["elpd"]
    for name, value in {**statistics, "p": penalty, "repair": repair_label}.items():
        table.iloc[unit_index, table.columns.get_loc(name)] = value


def find_high_pareto_k(table: pd.DataFrame, draw_count: int) -> IndexArray:
    """Return the indices of the rows whose Pareto k exceeds the threshold, in descending k."""
    pareto_k = table["pareto_k"].fillna(0).to_numpy()
    return np.argsort(-pareto_k)[: np.sum(pareto_k > compute_pareto_threshold(draw_count))]


def repair_pointwise_table(
    posterior: Posterior,
    target: PredictionTarget,
    table: pd.DataFrame,
    marginals: list[SubjectMarginals],
) -> None:
    """Update the rows of `table` whose high Pareto k moment matching lowers."""
    unit_indices = find_high_pareto_k(table, len(posterior.subject_parameters))
    if target.unit == "trial":
        choice_scoring = target.get_choice_scoring(posterior)
        matches = match_trial_moments(posterior, choice_scoring, unit_indices)
    elif marginals:
        matches = match_subject_moments(posterior, marginals, unit_indices)
    else:
        return
    for unit_index, statistics in matches:
        if statistics and statistics["pareto_k"] < table["pareto_k"].iloc[unit_index]:
            update_pointwise_row(table, unit_index, statistics, "moments were matched")


def compute_elpd(
    posterior: Posterior, target: PredictionTarget, include_loo: bool, repair: bool
) -> dict[Criterion, Score]:
    """Compute WAIC and, if `include_loo`, PSIS-LOO from one evaluation of the likelihood.

    With `repair`, moments are matched for the units whose Pareto k is too high.
    """
    index, jobs = build_pointwise_jobs(posterior, target)
    draw_count = len(posterior.subject_parameters)
    if draw_count < MIN_DRAWS:
        raise DataError(f"LOO and WAIC need at least {MIN_DRAWS} draws; the fit has {draw_count}.")

    def summarize_block(job: PointwiseJob) -> BlockSummary:
        block = job()
        total = block.log_likelihood.sum(axis=0)
        terms: dict[Criterion, dict[str, FloatArray]] = {
            "waic": compute_waic(block.log_likelihood, block.log_predictive)
        }
        if include_loo:
            terms["loo"] = compute_loo_terms(block, posterior.compute_relative_ess(total))
        tables = {name: pd.DataFrame(terms[name] | block.diagnostics) for name in terms}
        # Inner samples are large, so they are retained only if moment matching can use them.
        return BlockSummary(tables, total, block.marginals if len(jobs) <= MAX_SUBJECTS else None)

    summaries = map_numeric_in_threads(summarize_block, jobs)
    tables = {
        criterion: pd.concat([summary.tables[criterion] for summary in summaries]).set_axis(index)
        for criterion in summaries[0].tables
    }
    if include_loo:
        tables["loo"] = tables["loo"].assign(repair="")
        if repair:
            marginals = [summary.marginals for summary in summaries if summary.marginals]
            repair_pointwise_table(posterior, target, tables["loo"], marginals)
    total = np.asarray(sum(summary.total_log_likelihood for summary in summaries))
    notes = collect_caveats(posterior)
    return {
        criterion: Score(criterion, target, table, draw_count, notes, total_log_likelihood=total)
        for criterion, table in tables.items()
    }


def with_refits(posterior: Posterior, score: Score) -> Score:
    """Return `score` with an exact refit for each subject whose Pareto k is too high."""
    if score.unit != "subject":
        raise ValueError(
            f"refit=True requires unit='subject'; got unit={score.unit!r}. To hold trials out, "
            "use forecast()."
        )
    table = score.pointwise.copy()
    notes = list(score.fit_notes)
    choice_scoring = score.target.get_choice_scoring(posterior)
    for subject_index in find_high_pareto_k(table, score.draw_count):
        refit = refit_without_subject(posterior, int(subject_index), choice_scoring)
        update_pointwise_row(table, subject_index, refit.statistics, "the model was fitted again")
        if not refit.is_converged:
            notes.append(make_convergence_warning(f"the fit without {table.index[subject_index]}."))
    return replace(score, pointwise=table, fit_notes=notes)
