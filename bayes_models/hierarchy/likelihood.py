"""The structure of a subject's likelihood: a product over tasks, or a mixture of components."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.dataset import Data
from ..kernel.batch_evaluator import BatchEvaluator
from ..kernel.evaluator import PointwiseResult
from ..kernel.trial_matrix import TrialMatrix
from ..models.parameter_set import compute_column_slices, to_constrained
from ..tasks.base import CHOICE_LOG_LIKELIHOOD, Task
from ..utils.types import FloatArray, IndexArray
from .binding import BoundModel
from .subject_parameters import SubjectParameters

# This replaces a non-finite log-likelihood, so that importance weights remain defined.
MIN_LOG_LIKELIHOOD = -1e300


@dataclass(frozen=True)
class ChoiceOnlyScoring:
    """The likelihood of a timed task's choices. A model without RTs guesses at the rate `lapse`."""

    lapse: float = 0.0

    def compute_choice_log_likelihood(self, trials: PointwiseResult, task: Task) -> FloatArray:
        """Return the log-likelihood of the choice on each of `trials`, or NaN if it has none."""
        if CHOICE_LOG_LIKELIHOOD in trials.latents:
            return trials.latents[CHOICE_LOG_LIKELIHOOD]
        if not (self.lapse and task.timings):
            return trials.masked_log_likelihood
        return np.log((1 - self.lapse) * np.exp(trials.masked_log_likelihood) + self.lapse / 2)


@dataclass(frozen=True, eq=False)
class TaskBlock:
    """One task's model and data, with their indices among a fit's subjects and parameters."""

    label: str
    bound_model: BoundModel
    data: Data
    subject_indices: IndexArray
    columns: slice

    def to_constrained(self, parameters: SubjectParameters) -> SubjectParameters:
        """Return this task's columns of a fit's unconstrained `parameters`, constrained."""
        values = to_constrained(self.bound_model.free, parameters.values[..., self.columns])
        return SubjectParameters(values, parameters.component)

    @cached_property
    def terms(self) -> list[LikelihoodTerm]:
        """A term for each component, with this task's own subject and column indices."""
        components = self.bound_model.components
        rows = self.data.rows
        return [
            LikelihoodTerm(component, rows, columns, np.arange(rows.subject_count))
            for component, columns in zip(
                components, compute_column_slices(components), strict=True
            )
        ]

    def evaluate_trials(self, draws: SubjectParameters, row_index: int) -> FloatArray:
        """Return the log-likelihoods of subject `row_index` of `data`, of shape (trial, draw).

        `draws` is unconstrained, and has the columns of all tasks.
        """
        values = draws.values[:, self.columns].T
        if len(self.terms) == 1:
            return self.terms[0].batch_evaluator.evaluate_trials(values, row_index)
        merged = np.empty((np.diff(self.data.rows.starts)[row_index], len(draws)))
        for index, term in enumerate(self.terms):
            is_selected = draws.component == index
            particles = values[term.columns, is_selected]
            merged[:, is_selected] = term.batch_evaluator.evaluate_trials(particles, row_index)
        return merged

    def evaluate_pointwise(
        self, parameters: SubjectParameters, row_indices: IndexArray, record_latents: bool = True
    ) -> PointwiseResult:
        """Evaluate the trials of subject `row_indices[i]` of `data` at `parameters[i]`.

        `parameters` is unconstrained, and has the columns of all tasks. A latent value that a
        subject's component does not record is NaN.
        """
        constrained = self.to_constrained(parameters)
        rows = self.data.rows
        if not self.bound_model.members:
            evaluator = self.bound_model.evaluator
            return evaluator.evaluate_pointwise(
                constrained.values, rows, row_indices, record_latents
            )
        trial_counts = np.diff(rows.starts)[row_indices]
        total_count = trial_counts.sum()
        merged = PointwiseResult(np.zeros(total_count), np.zeros(total_count), {})
        for evaluator, is_selected, values in self.bound_model.split_by_component(constrained):
            result = evaluator.evaluate_pointwise(
                values, rows, row_indices[is_selected], record_latents
            )
            trial_mask = is_selected.repeat(trial_counts)
            merged.log_likelihood[trial_mask] = result.log_likelihood
            merged.outcome_counts[trial_mask] = result.outcome_counts
            for name, latent in result.latents.items():
                # A component without parameters only borrows the function that records them.
                if not values.size and name != CHOICE_LOG_LIKELIHOOD:
                    continue
                merged.latents.setdefault(name, np.full(total_count, np.nan))[trial_mask] = latent
        return merged


@dataclass(frozen=True, eq=False)
class LikelihoodTerm:
    """The likelihood of one task's trials under one model that is not a mixture."""

    bound_model: BoundModel
    rows: TrialMatrix
    columns: slice  # among the parameters of its component
    row_indices: IndexArray  # each subject's index in `rows`, or -1 if absent or ignored

    @property
    def subject_indices(self) -> IndexArray:
        return np.flatnonzero(self.row_indices >= 0)

    @property
    def is_constant(self) -> bool:
        """Whether the model has no free parameter, as `Guessing` has none."""
        return not self.bound_model.free

    @cached_property
    def _constant_values(self) -> FloatArray:
        """The log-likelihood of each subject of `rows`, if `is_constant`."""
        no_parameters = np.empty((self.rows.subject_count, 0))
        return self.bound_model.evaluator.compute_log_likelihood(no_parameters, self.rows)

    @cached_property
    def batch_evaluator(self) -> BatchEvaluator:
        priors = [parameter.prior for parameter in self.bound_model.free]
        means = np.reshape([prior.mean for prior in priors], (-1, 1))
        sds = np.reshape([np.hypot(prior.sd, prior.spread) for prior in priors], (-1, 1))
        return BatchEvaluator(self.bound_model.evaluator, self.rows, means, sds)

    @property
    def is_batched(self) -> bool:
        """Whether `compute_batches` uses SIMD lanes. A user's model is compiled to find out."""
        return self.is_constant or self.batch_evaluator.is_batched

    def compute_batches(
        self, unconstrained: FloatArray, subject_indices: IndexArray, single_precision: bool = False
    ) -> FloatArray:
        """Return the log-likelihoods, of shape (row, particle), for the rows' `subject_indices`.

        `unconstrained` has shape (row, parameter, particle). `single_precision` permits an error of
        about 1e-4. A result that is not finite becomes MIN_LOG_LIKELIHOOD.
        """
        if self.is_constant:
            values = self.compute_log_likelihood(unconstrained[..., 0], subject_indices)
            return values[:, None].repeat(unconstrained.shape[2], axis=1)
        values = self.batch_evaluator.compute_log_likelihood(
            unconstrained, self.row_indices[subject_indices], single_precision
        )
        values[~np.isfinite(values)] = MIN_LOG_LIKELIHOOD
        return values

    def compute_log_likelihood(
        self,
        unconstrained: FloatArray,
        subject_indices: IndexArray,
        choices: ChoiceOnlyScoring | None = None,
    ) -> FloatArray:
        """Return the log-likelihood of each row of `unconstrained`, for its `subject_indices`."""
        constrained = to_constrained(self.bound_model.free, unconstrained)
        evaluator = self.bound_model.evaluator
        row_indices = self.row_indices[subject_indices]
        if choices and self.bound_model.task.timings:
            trials = evaluator.evaluate_pointwise(constrained, self.rows, row_indices)
            trial_counts = np.diff(self.rows.starts)[row_indices]
            pointwise = np.nan_to_num(
                choices.compute_choice_log_likelihood(trials, self.bound_model.task)
            )
            values = np.add.reduceat(pointwise, trial_counts.cumsum() - trial_counts)
        elif self.is_constant:
            values = self._constant_values[row_indices]
        else:
            values = evaluator.compute_log_likelihood(constrained, self.rows, row_indices)
        return np.where(np.isfinite(values), values, MIN_LOG_LIKELIHOOD)

    def compute_gradient(
        self, unconstrained: FloatArray, subject_indices: IndexArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log-likelihood of each row of `unconstrained`, and its gradient."""
        if self.is_constant:
            return self.compute_log_likelihood(unconstrained, subject_indices), unconstrained.copy()
        row_indices = self.row_indices[subject_indices]
        return self.bound_model.evaluator.compute_gradient(unconstrained, self.rows, row_indices)


@dataclass(frozen=True, eq=False)
class MixtureComponent:
    """One model of all of a subject's data. Only a mixture has more than one component."""

    columns: slice  # among all parameters
    terms: tuple[LikelihoodTerm, ...]

    def compute_log_likelihood(
        self,
        unconstrained: FloatArray,
        subject_indices: IndexArray,
        choices: ChoiceOnlyScoring | None = None,
    ) -> FloatArray:
        """Return the sum of the terms for each row of `unconstrained` and `subject_indices`."""
        total = np.zeros(len(subject_indices))
        for term in self.terms:
            if (has_task := term.row_indices[subject_indices] >= 0).any():
                total[has_task] += term.compute_log_likelihood(
                    unconstrained[has_task, term.columns], subject_indices[has_task], choices
                )
        return total

    def compute_batches(self, unconstrained: FloatArray, subject_indices: IndexArray) -> FloatArray:
        """Return the sum of the terms, with the shapes of `LikelihoodTerm.compute_batches`."""
        total = np.zeros((len(subject_indices), unconstrained.shape[2]))
        for term in self.terms:
            if (has_task := term.row_indices[subject_indices] >= 0).any():
                total[has_task] += term.compute_batches(
                    unconstrained[has_task, term.columns], subject_indices[has_task]
                )
        return total
