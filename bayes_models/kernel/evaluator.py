"""Likelihoods, gradients, simulations and latent values of one model on one task."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from ..errors import ModelError
from ..utils.parallel import get_thread_count, map_in_threads
from ..utils.types import FloatArray, IndexArray
from .checked_compiler import CheckFailure
from .context import (
    LIKELIHOOD_ROW_COUNT,
    LOG_LIKELIHOOD_ROW,
    OUTCOME_COUNT_ROW,
    RANDOM_IN_LIKELIHOOD,
)
from .error_translation import (
    list_first_lines,
    make_located_error,
    translate_check_failure,
    translate_numba_error,
    translate_python_error,
)
from .frozen_source import FrozenSource
from .links import apply_inverse_links
from .modes.gradient import GradientMode
from .modes.interpreted import InterpretedMode
from .modes.scalar import ScalarMode
from .trial_matrix import SubjectSelection, TrialMatrix
from .validation import Validator

NO_OUTPUT = np.empty((0, 0))
NO_SEED = -1  # A negative seed disables simulation.
MIN_TRIALS_PER_THREAD = 50_000
COMPILED_ERRORS = (NumbaError, UnsupportedBytecodeError, CheckFailure)


class LibraryRandomError(Exception):
    """A simulation has called `numpy.random` or `random`, and needs `with_library_random`."""


@dataclass(frozen=True)
class PointwiseResult:
    """Arrays with one element per trial, concatenated over the evaluations."""

    log_likelihood: FloatArray
    outcome_counts: FloatArray  # This is the number of outcomes in each trial's likelihood.
    latents: dict[str, FloatArray]

    @property
    def masked_log_likelihood(self) -> FloatArray:
        """The log-likelihood, with NaN where `outcome_counts` is 0."""
        return np.where(self.outcome_counts > 0, self.log_likelihood, np.nan)


@dataclass(frozen=True, eq=False)
class LikelihoodEvaluator:
    """A frozen model function with the values of its fixed parameters and constants.

    The methods take free parameters of shape (evaluation, parameter). Row `i` is evaluated on the
    trials of subject `subject_indices[i]`. By default there is one row for each subject, in order.
    """

    source: FrozenSource
    free: IndexArray  # These are the free parameters' indices in `source.parameters`.
    links: IndexArray  # These are the free parameters' link codes.
    fixed: FloatArray  # This has an element for every parameter; the free ones are overwritten.
    constants: FloatArray
    validator: Validator | None = None  # This is set if the model has user-defined code.
    interpreted_mode: InterpretedMode | None = None  # If set, this replaces `ScalarMode`.

    @property
    def model_arrays(self) -> tuple[np.ndarray, ...]:
        """The arguments with which a driver builds `p` from unconstrained parameters."""
        return self.free, self.links, self.fixed, self.constants

    @cached_property
    def gradient_mode(self) -> GradientMode:
        return GradientMode.from_parameter_count(len(self.free))

    def to_interpreted(self) -> LikelihoodEvaluator:
        return replace(self, validator=None, interpreted_mode=InterpretedMode())

    def to_constrained(self, unconstrained: FloatArray) -> FloatArray:
        return apply_inverse_links(self.links, unconstrained)

    def compute_log_likelihood(
        self,
        constrained: FloatArray,
        trial_matrix: TrialMatrix,
        subject_indices: SubjectSelection = None,
    ) -> FloatArray:
        """Return the log-likelihood of each row of `constrained`."""
        indices = self.resolve_subjects(constrained.shape, trial_matrix, subject_indices)
        if self.validator:
            self.validator.validate_likelihood(self, constrained, trial_matrix, indices)

        def evaluate_chunk(rows: slice) -> FloatArray:
            return self._run_scalar_loop(
                constrained[rows], trial_matrix, indices[rows], trial_matrix.values
            )

        return np.concatenate(map_row_chunks(evaluate_chunk, len(indices), trial_matrix))

    def evaluate_pointwise(
        self,
        constrained: FloatArray,
        trial_matrix: TrialMatrix,
        subject_indices: SubjectSelection = None,
        recorded: bool = True,
    ) -> PointwiseResult:
        """Return each trial's results. `recorded=False` omits the latent values, and is faster."""
        indices = self.resolve_subjects(constrained.shape, trial_matrix, subject_indices)
        if self.validator:
            self.validator.validate_likelihood(self, constrained, trial_matrix, indices)
        trial_count = np.diff(trial_matrix.starts)[indices].sum()
        latent_names = self.source.recordable if recorded else ()
        output = np.full((LIKELIHOOD_ROW_COUNT + len(latent_names), trial_count), np.nan)
        output[:LIKELIHOOD_ROW_COUNT] = 0.0
        self._run_scalar_loop(constrained, trial_matrix, indices, trial_matrix.values, output)
        latents = {
            name: values
            for name, values in zip(latent_names, output[LIKELIHOOD_ROW_COUNT:], strict=True)
            if not np.isnan(values).all()
        }
        return PointwiseResult(output[LOG_LIKELIHOOD_ROW], output[OUTCOME_COUNT_ROW], latents)

    def simulate_outcomes(
        self,
        constrained: FloatArray,
        trial_matrix: TrialMatrix,
        outcomes: Collection[str],
        seed: int,
        subject_indices: SubjectSelection = None,
    ) -> tuple[TrialMatrix, FloatArray]:
        """Return a copy of `trial_matrix` with simulated `outcomes`, and their log-likelihoods.

        Outcomes that are missing in `trial_matrix` remain missing.
        """
        indices = self.resolve_subjects(constrained.shape, trial_matrix, subject_indices)
        if self.validator:
            self.validator.validate_simulation(self, constrained, trial_matrix, indices, outcomes)
        try:
            return self._run_simulation(constrained, trial_matrix, outcomes, seed, indices)
        except LibraryRandomError:
            evaluator = replace(self, source=self.source.with_library_random)
            return evaluator._run_simulation(constrained, trial_matrix, outcomes, seed, indices)

    def calls_library_random(
        self,
        constrained: FloatArray,
        trial_matrix: TrialMatrix,
        outcomes: Collection[str],
        subject_indices: IndexArray,
    ) -> bool:
        """Return whether a simulation calls a function of `numpy.random` or `random`."""
        try:
            self._run_simulation(constrained, trial_matrix, outcomes, 0, subject_indices)
        except LibraryRandomError:
            return True
        return False

    def compute_gradient(
        self,
        unconstrained: FloatArray,
        trial_matrix: TrialMatrix,
        subject_indices: SubjectSelection = None,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log-likelihood of each row of `unconstrained`, and its gradient."""
        unconstrained = np.ascontiguousarray(unconstrained, dtype=float)
        indices = self.resolve_subjects(unconstrained.shape, trial_matrix, subject_indices)
        driver = self.gradient_mode.get_driver(self.source)
        data_arrays = (trial_matrix.values, trial_matrix.starts)

        def evaluate_chunk(rows: slice) -> tuple[FloatArray, FloatArray]:
            return driver(unconstrained[rows], *self.model_arrays, indices[rows], *data_arrays)

        try:
            chunks = map_row_chunks(evaluate_chunk, len(indices), trial_matrix)
        except COMPILED_ERRORS as error:
            raise self._translate_compiled_error(error, is_simulation=False) from None
        except ModelError:
            raise
        except IndexError, ValueError:
            # The scalar mode raises the same error with its source line.
            self.compute_log_likelihood(self.to_constrained(unconstrained), trial_matrix, indices)
            raise
        if len(chunks) == 1:
            return chunks[0]
        log_likelihoods, gradients = map(np.concatenate, zip(*chunks, strict=True))
        return log_likelihoods, gradients

    def resolve_subjects(
        self, shape: tuple[int, ...], trial_matrix: TrialMatrix, subject_indices: SubjectSelection
    ) -> IndexArray:
        """Validate the parameters' `shape` and the columns, and return `subject_indices`."""
        indices = trial_matrix.resolve_subject_indices(subject_indices)
        expected_shape = (len(indices), len(self.free))
        if shape != expected_shape:
            raise ValueError(f"parameters has shape {shape}; expected {expected_shape}.")
        if trial_matrix.names != self.source.columns:
            raise ValueError(
                f"trial_matrix has columns {trial_matrix.names}; expected {self.source.columns}."
            )
        return indices

    def _run_simulation(
        self,
        constrained: FloatArray,
        trial_matrix: TrialMatrix,
        outcomes: Collection[str],
        seed: int,
        subject_indices: IndexArray,
    ) -> tuple[TrialMatrix, FloatArray]:
        simulated = trial_matrix.with_columns(dict.fromkeys(outcomes, np.nan))
        log_likelihoods = self._run_scalar_loop(
            constrained, trial_matrix, subject_indices, simulated.values, seed=seed
        )
        return simulated, log_likelihoods

    def _run_scalar_loop(
        self,
        constrained: FloatArray,
        trial_matrix: TrialMatrix,
        subject_indices: IndexArray,
        values: FloatArray,
        output: FloatArray = NO_OUTPUT,
        seed: int = NO_SEED,
    ) -> FloatArray:
        parameters = np.tile(self.fixed, (len(subject_indices), 1))
        parameters[:, self.free] = constrained
        data_arrays = (values, trial_matrix.values, trial_matrix.starts)
        arguments = (parameters, self.constants, subject_indices, *data_arrays, output, seed)
        if self.interpreted_mode:
            return self._run_interpreter(self.interpreted_mode, arguments)
        try:
            return ScalarMode().get_driver(self.source)(*arguments)
        except COMPILED_ERRORS as error:
            raise self._translate_compiled_error(error, is_simulation=seed != NO_SEED) from None
        except ModelError:
            raise
        except (IndexError, ValueError) as error:
            # The interpreter raises the same error with its source line.
            self._run_interpreter(InterpretedMode(), arguments)
            locations = list_first_lines(self.source)
            raise make_located_error(locations, f"{type(error).__name__}: {error}") from None

    def _run_interpreter(self, mode: InterpretedMode, arguments: tuple) -> FloatArray:
        try:
            with np.errstate(all="ignore"):
                return mode.get_driver(self.source)(*arguments)
        except Exception as error:
            raise translate_python_error(self.source, error) from None

    def _translate_compiled_error(self, error: Exception, is_simulation: bool) -> Exception:
        """Convert one of COMPILED_ERRORS to a `ModelError` or a `LibraryRandomError`."""
        if not isinstance(error, CheckFailure):
            return translate_numba_error(self.source, error)
        if error.args[0] == RANDOM_IN_LIKELIHOOD and is_simulation:
            return LibraryRandomError()
        return translate_check_failure(self.source, error)


def map_row_chunks[Result](
    evaluate_chunk: Callable[[slice], Result],
    row_count: int,
    trial_matrix: TrialMatrix,
    row_cost: float = 1.0,
) -> list[Result]:
    """Apply `evaluate_chunk` to consecutive slices of `row_count` rows, in threads if they pay.

    A row costs `row_cost` passes over a subject's trials. Each thread receives about
    MIN_TRIALS_PER_THREAD trials or more.
    """
    trial_count = row_count * row_cost * len(trial_matrix) / trial_matrix.subject_count
    chunk_count = min(get_thread_count(), row_count, int(trial_count / MIN_TRIALS_PER_THREAD))
    if chunk_count < 2:
        return [evaluate_chunk(slice(None))]
    bounds = [row_count * index // chunk_count for index in range(chunk_count + 1)]
    return map_in_threads(evaluate_chunk, [slice(*pair) for pair in pairwise(bounds)])
