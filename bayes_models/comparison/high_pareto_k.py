"""Moment matching and exact refits for units whose Pareto k exceeds the threshold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..hierarchy.hyperparameters import HyperparameterModel
from ..hierarchy.likelihood import ChoiceOnlyScoring, TaskBlock
from ..hierarchy.subject_parameters import SubjectParameters
from ..numerics.moment_matching import LogDensityTerms, estimate_elpd, match_moments
from ..posterior.assembly import refit_posterior
from ..posterior.posterior import Posterior
from ..utils.parallel import map_numeric_in_threads
from ..utils.types import FloatArray, IndexArray
from .marginal import INNER_DRAW_COUNTS, MarginalPosterior, compute_marginal_likelihood
from .pointwise import SubjectMarginals, evaluate_subject_trials, find_scored_trials

# Moment matching for one subject re-evaluates every subject's integral, so its cost is quadratic.
MAX_SUBJECTS = 200
MAX_SUBJECT_PAIRS = 400
MAX_MATCHED_TRIALS = 400
# The budget of subject pairs shrinks in proportion for a posterior with more draws than this.
REFERENCE_DRAW_COUNT = 8000


class MomentMatch(NamedTuple):
    """The result of moment matching for one unit."""

    unit_index: int
    statistics: dict[str, float] | None  # None if no transform lowered Pareto k


class RefitResult(NamedTuple):
    """One subject's pointwise statistics from a fit without that subject."""

    statistics: dict[str, float]
    is_converged: bool


def count_repairable_subjects(inner_draw_counts: Sequence[int], draw_count: int) -> int:
    """Return the maximum number of subjects for which moments are matched.

    The cost of one evaluation is proportional to the sum of the subjects' `inner_draw_counts` and
    to the posterior's `draw_count`.
    """
    if len(inner_draw_counts) > MAX_SUBJECTS:
        return 0
    relative_cost = sum(inner_draw_counts) / INNER_DRAW_COUNTS[0]
    relative_cost *= max(1, draw_count / REFERENCE_DRAW_COUNT)
    return int(MAX_SUBJECT_PAIRS / relative_cost)


def evaluate_subject_terms(
    marginal_posterior: MarginalPosterior, marginals: SubjectMarginals, positions: FloatArray
) -> LogDensityTerms:
    """Return the moment-matching terms of one subject at the hyperparameter `positions`."""
    population = marginal_posterior.hyperparameter_model.compute_population(positions)
    # Unless choices alone are predicted, both marginals are one object, which is evaluated once.
    log_likelihoods = map_numeric_in_threads(
        lambda marginal: marginal.reweight_samples(population), list(dict.fromkeys(marginals))
    )
    log_posterior = marginal_posterior.compute_log_density(positions)
    return log_posterior, log_likelihoods[0], log_likelihoods[-1]


def match_subject_moments(
    posterior: Posterior, marginals: Sequence[SubjectMarginals], subject_indices: IndexArray
) -> Iterator[MomentMatch]:
    """Match the hyperparameters' moments for as many of `subject_indices` as the budget allows."""
    likelihoods = [marginal.all_outcomes for marginal in marginals]
    max_count = count_repairable_subjects(
        [likelihood.inner_draw_count for likelihood in likelihoods],
        len(posterior.subject_parameters),
    )
    subject_indices = subject_indices[:max_count]
    if not len(subject_indices):
        return
    hyperparameter_model = HyperparameterModel(posterior.hierarchy)
    marginal_posterior = MarginalPosterior(hyperparameter_model, likelihoods)
    positions = posterior.internals["position"].to_numpy()
    # At the posterior's draws, the stored integrals are more accurate than reweighted samples.
    total_log_likelihood = np.sum([likelihood.log_likelihood for likelihood in likelihoods], axis=0)
    log_posterior = marginal_posterior.compute_log_prior(positions) + total_log_likelihood
    for subject_index in subject_indices:
        subject_marginals = marginals[subject_index]
        log_likelihood = subject_marginals.all_outcomes.log_likelihood
        statistics = match_moments(
            positions,
            partial(evaluate_subject_terms, marginal_posterior, subject_marginals),
            (log_posterior, log_likelihood, subject_marginals.predicted_outcomes.log_likelihood),
            posterior.compute_relative_ess(log_likelihood),
        )
        yield MomentMatch(subject_index, statistics)


def match_single_trial(
    posterior: Posterior,
    task_block: TaskBlock,
    row_index: int,
    choice_scoring: ChoiceOnlyScoring | None,
) -> dict[str, float] | None:
    """Match moments for the trial at `row_index`.

    Only its subject's parameters are transformed. The hyperparameters of each draw are fixed.
    """
    trial_matrix = task_block.data.rows
    population = posterior.population
    block_subject_index = trial_matrix.subject_indices[row_index]
    trial_index = row_index - trial_matrix.starts[block_subject_index]
    subject_index = task_block.subject_indices[block_subject_index]
    columns = np.arange(len(posterior.model.parameters))
    group_index = posterior.groups.group_indices[subject_index]
    precision, _ = population.compute_precision(group_index, columns)
    prior_mean = population.compute_subject_means([subject_index])[:, 0]
    subject_draws = posterior.subject_parameters[:, subject_index]
    task_columns = columns[task_block.columns]

    def evaluate_terms(points: FloatArray) -> LogDensityTerms:
        unconstrained = subject_draws.values.copy()
        unconstrained[:, task_columns] = points
        parameters = SubjectParameters(unconstrained, subject_draws.component)
        block = evaluate_subject_trials(task_block, block_subject_index, parameters, choice_scoring)
        deviation = unconstrained[:, columns] - prior_mean
        squared_distance = np.vecdot(deviation, np.matvec(precision, deviation))
        log_posterior = block.log_likelihood.sum(axis=0) - 0.5 * squared_distance
        return log_posterior, block.log_likelihood[trial_index], block.log_predictive[trial_index]

    initial_points = subject_draws.values[:, task_columns]
    initial_terms = evaluate_terms(initial_points)
    relative_ess = posterior.compute_relative_ess(initial_terms[1])
    return match_moments(initial_points, evaluate_terms, initial_terms, relative_ess)


def match_trial_moments(
    posterior: Posterior, choice_scoring: ChoiceOnlyScoring | None, unit_indices: IndexArray
) -> Iterator[MomentMatch]:
    """Match moments for the first `MAX_MATCHED_TRIALS` of the scored trials in `unit_indices`."""
    task_blocks = posterior.hierarchy.task_blocks
    scored_rows = [
        np.flatnonzero(find_scored_trials(posterior, task_block, choice_scoring))
        for task_block in task_blocks
    ]
    block_ends = np.cumsum(list(map(len, scored_rows)))

    def match_unit(unit_index: int) -> MomentMatch:
        block_index = np.searchsorted(block_ends, unit_index, side="right")
        row_index = scored_rows[block_index][unit_index - block_ends[block_index]]
        task_block = task_blocks[block_index]
        statistics = match_single_trial(posterior, task_block, row_index, choice_scoring)
        return MomentMatch(unit_index, statistics)

    return iter(map_numeric_in_threads(match_unit, unit_indices[:MAX_MATCHED_TRIALS].tolist()))


def refit_ignoring_subject(posterior: Posterior, subject_index: int) -> Posterior:
    """Sample `posterior` again without the trials of the subject at `subject_index`."""
    title = f"Without {posterior.data.subjects.index[subject_index]}"
    hierarchy = replace(posterior.hierarchy, ignored_subjects=(subject_index,))
    return refit_posterior(posterior, hierarchy, title)


def refit_without_subject(
    posterior: Posterior, subject_index: int, choice_scoring: ChoiceOnlyScoring | None
) -> RefitResult:
    """Compute a subject's exact ELPD from a fit that ignores the trials of `subject_index`."""
    refit = refit_ignoring_subject(posterior, subject_index)
    marginal = compute_marginal_likelihood(
        posterior, refit.population, subject_index, choice_scoring
    )
    log_likelihood = marginal.log_likelihood
    uniform_weights = np.full((1, len(log_likelihood)), 1 / len(log_likelihood))
    relative_ess = refit.compute_relative_ess(log_likelihood)
    estimate = estimate_elpd(uniform_weights, log_likelihood[None], relative_ess)
    statistics = {
        "elpd": estimate["elpd"][0],
        "mcse": estimate["mcse"][0],
        "pareto_k": np.nan,
        "inner_ess": np.median(marginal.inner_ess),
    }
    return RefitResult(statistics, not refit.diagnostics.failed_criteria)
