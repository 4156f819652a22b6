"""The log-likelihood of each unit under each draw, computed in one block per subject."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ..hierarchy.likelihood import ChoiceOnlyScoring, TaskBlock
from ..hierarchy.spec import Hierarchy
from ..hierarchy.subject_parameters import SubjectParameters
from ..kernel.evaluator import PointwiseResult
from ..posterior.posterior import Posterior
from ..readers.parsing import downcast_to_integer
from ..tasks.base import CHOICE_LOG_LIKELIHOOD
from ..utils.messages import format_unknown_name
from ..utils.types import BoolArray, FloatArray
from .marginal import MarginalLikelihood, compute_marginal_likelihood

type Unit = Literal["subject", "trial"]
type Outcomes = Literal["all", "choices"]
type PointwiseJob = Callable[[], PointwiseBlock]

UNIT_DESCRIPTIONS = {
    "subject": "a new person from the same group, their own parameters integrated out",
    "trial": "another trial by the same people",
}
OUTCOMES = ("all", "choices")
CHUNK_ELEMENTS = 2**17


@dataclass(frozen=True)
class PredictionTarget:
    """The unit that is held out, and the outcomes of it that are predicted."""

    unit: Unit = "subject"
    outcomes: Outcomes = "all"
    lapse: float = 0.0

    def __post_init__(self) -> None:
        if self.unit not in UNIT_DESCRIPTIONS:
            raise ValueError(format_unknown_name("unit", self.unit, UNIT_DESCRIPTIONS))
        if self.outcomes not in OUTCOMES:
            raise ValueError(format_unknown_name("kind of outcomes", self.outcomes, OUTCOMES))
        if not 0 <= self.lapse < 1:
            raise ValueError(f"lapse must be at least 0 and less than 1; got {self.lapse}.")
        if self.lapse and not self.is_choice_only:
            raise ValueError(
                f"lapse={self.lapse} requires outcomes='choices'; got outcomes={self.outcomes!r}."
            )

    @property
    def is_choice_only(self) -> bool:
        """Whether choices are predicted without their response times."""
        return self.outcomes == "choices"

    def get_choice_scoring(self, posterior: Posterior) -> ChoiceOnlyScoring | None:
        """Return the scoring of choices, or None if the target is the likelihood of `posterior`."""
        if self.lapse or (self.is_choice_only and has_timings(posterior)):
            return ChoiceOnlyScoring(self.lapse)
        return None


class SubjectMarginals(NamedTuple):
    """One subject's marginal likelihoods, which are one object if all outcomes are predicted."""

    all_outcomes: MarginalLikelihood
    predicted_outcomes: MarginalLikelihood


@dataclass(frozen=True, eq=False)
class PointwiseBlock:
    """The log densities of one subject's units, each array with shape (unit, draw)."""

    log_likelihood: FloatArray  # of all outcomes that are held out with the unit
    log_predictive: FloatArray  # of the outcomes that are predicted
    diagnostics: dict[str, float] = field(default_factory=dict)
    marginals: SubjectMarginals | None = None


def evaluate_first_draw(posterior: Posterior, task_block: TaskBlock) -> PointwiseResult:
    """Evaluate every trial of `task_block` at the first draw of `posterior`."""
    unconstrained = posterior.subject_parameters[0, task_block.subject_indices]
    return task_block.evaluate_pointwise(unconstrained, np.arange(len(unconstrained)))


def has_timings(posterior: Posterior) -> bool:
    """Return whether the likelihood of any model in `posterior` includes response times."""
    return any(
        CHOICE_LOG_LIKELIHOOD in evaluate_first_draw(posterior, task_block).latents
        for task_block in posterior.hierarchy.task_blocks
    )


def find_scored_trials(
    posterior: Posterior, task_block: TaskBlock, choice_scoring: ChoiceOnlyScoring | None
) -> BoolArray:
    """Return a mask of the trials of `task_block` that have a predicted outcome."""
    result = evaluate_first_draw(posterior, task_block)
    if choice_scoring:
        return ~np.isnan(
            choice_scoring.compute_choice_log_likelihood(result, task_block.bound_model.task)
        )
    return ~np.isnan(result.masked_log_likelihood)


def build_trial_index(posterior: Posterior, masks: list[BoolArray]) -> pd.MultiIndex:
    """Return the labels of the trials that `masks` select, given one mask per task."""
    tables = []
    for task_block, mask in zip(posterior.hierarchy.task_blocks, masks, strict=True):
        trial_matrix = task_block.data.rows
        subject_ids = task_block.data.subjects.index
        columns: dict[str, object] = {"task": task_block.label} if posterior.data.is_joint else {}
        columns["subject"] = pd.Categorical.from_codes(trial_matrix.subject_indices, subject_ids)
        for name in ("session", "trial"):
            if name in trial_matrix.names:
                columns[name] = downcast_to_integer(trial_matrix[name])
        tables.append(pd.DataFrame(columns)[mask])
    return pd.MultiIndex.from_frame(pd.concat(tables).astype({"subject": str}))


def evaluate_subject_trials(
    task_block: TaskBlock,
    subject_index: int,
    unconstrained: SubjectParameters,
    choice_scoring: ChoiceOnlyScoring | None,
) -> PointwiseBlock:
    """Evaluate one subject's trials at each draw of `unconstrained`.

    `subject_index` refers to the subjects of `task_block`, not to those of a joint fit.
    """
    if not choice_scoring:
        log_likelihood = task_block.evaluate_trials(unconstrained, subject_index)
        return PointwiseBlock(log_likelihood, log_likelihood)
    # The probabilities of choices alone are latent values, which only the scalar mode records.
    trial_matrix = task_block.data.rows
    trial_count = trial_matrix.starts[subject_index + 1] - trial_matrix.starts[subject_index]
    chunk_size = max(1, CHUNK_ELEMENTS // trial_count)
    log_likelihood = np.empty((trial_count, len(unconstrained)))
    log_predictive = np.empty_like(log_likelihood)
    for start in range(0, len(unconstrained), chunk_size):
        chunk = slice(start, start + chunk_size)
        parameters = unconstrained[chunk]
        result = task_block.evaluate_pointwise(parameters, np.full(len(parameters), subject_index))
        log_likelihood[:, chunk] = result.log_likelihood.reshape(-1, trial_count).T
        choice_log_likelihood = choice_scoring.compute_choice_log_likelihood(
            result, task_block.bound_model.task
        )
        log_predictive[:, chunk] = choice_log_likelihood.reshape(-1, trial_count).T
    return PointwiseBlock(log_likelihood, log_predictive)


def make_trial_jobs(
    hierarchy: Hierarchy,
    subject_parameters: SubjectParameters,
    masks: list[BoolArray],
    choice_scoring: ChoiceOnlyScoring | None,
) -> list[PointwiseJob]:
    """Return one job per task and subject, which evaluates the trials that `masks` select.

    `subject_parameters` has the leading axes (draw, subject).
    """

    def compute_block(task_block: TaskBlock, subject_index: int, mask: BoolArray) -> PointwiseBlock:
        unconstrained = subject_parameters[:, task_block.subject_indices[subject_index]]
        block = evaluate_subject_trials(task_block, subject_index, unconstrained, choice_scoring)
        log_likelihood = block.log_likelihood if mask.all() else block.log_likelihood[mask]
        log_predictive = block.log_predictive[mask] if choice_scoring else log_likelihood
        return PointwiseBlock(log_likelihood, log_predictive)

    return [
        partial(compute_block, task_block, subject_index, mask)
        for task_block, task_mask in zip(hierarchy.task_blocks, masks, strict=True)
        for subject_index, mask in enumerate(np.split(task_mask, task_block.data.rows.starts[1:-1]))
        if mask.any()
    ]


def compute_subject_block(
    posterior: Posterior, subject_index: int, choice_scoring: ChoiceOnlyScoring | None
) -> PointwiseBlock:
    """Return a block whose only unit is the subject, with their parameters integrated out."""
    integrate = partial(compute_marginal_likelihood, posterior, posterior.population, subject_index)
    all_outcomes = integrate(None)
    predicted_outcomes = integrate(choice_scoring) if choice_scoring else all_outcomes
    marginals = SubjectMarginals(all_outcomes, predicted_outcomes)
    diagnostics = {
        "inner_ess": min(np.median(marginal.inner_ess) for marginal in marginals),
        "inner_draws": max(marginal.inner_draw_count for marginal in marginals),
    }
    return PointwiseBlock(
        all_outcomes.log_likelihood[None],
        predicted_outcomes.log_likelihood[None],
        diagnostics,
        marginals,
    )


def build_pointwise_jobs(
    posterior: Posterior, target: PredictionTarget
) -> tuple[pd.Index, list[PointwiseJob]]:
    """Return the labels of the units of `target`, and the jobs that compute their blocks."""
    posterior.validate_unextended()
    choice_scoring = target.get_choice_scoring(posterior)
    if target.unit == "subject":
        subject_ids = posterior.data.subjects.index
        return subject_ids, [
            partial(compute_subject_block, posterior, subject_index, choice_scoring)
            for subject_index in range(len(subject_ids))
        ]
    hierarchy = posterior.hierarchy
    masks = [
        find_scored_trials(posterior, task_block, choice_scoring)
        for task_block in hierarchy.task_blocks
    ]
    jobs = make_trial_jobs(hierarchy, posterior.subject_parameters, masks, choice_scoring)
    return build_trial_index(posterior, masks), jobs
