"""Log-likelihoods of many parameter vectors of each subject."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import ModelError
from ..utils.types import BoolArray, FloatArray, IndexArray
from .evaluator import NO_OUTPUT, LikelihoodEvaluator, map_row_chunks
from .modes.batched import BatchedMode
from .numba_types.batch import BATCH_WIDTH
from .trial_matrix import TrialMatrix
from .validation import TOLERANCE, order_subjects

DOUBLE_MODE = BatchedMode(64)
SINGLE_MODE = BatchedMode(32)
# A trial of one particle takes about this fraction of the time of a trial's gradient.
RELATIVE_COST = 1 / 6
PROBE_ROW_COUNT = 32
# A model is evaluated with scalars if more than this fraction of its batches diverge.
MAX_DIVERGENT_FRACTION = 0.5
# Single precision applies within a radius of each prior mean, in prior SDs. The radii shrink until
# it agrees with double precision on probes that extend SINGLE_PROBE_MARGIN times as far.
MAX_SINGLE_RADIUS = 6.0
MIN_SINGLE_RADIUS = 1.5
RADIUS_FACTOR = 0.65
SINGLE_PROBE_MARGIN = 1.25
SINGLE_PROBE_PARTICLE_COUNT = 128

_uncompilable_keys: set[str] = set()


@dataclass(frozen=True, eq=False)
class BatchEvaluator:
    """An evaluator and its trials, for unconstrained parameters of shape (row, free, particle).

    Double precision evaluates every particle that single precision leaves undecided, and the scalar
    mode every particle that is still NaN. The scalar mode thus raises each error, with its line.
    """

    evaluator: LikelihoodEvaluator
    trial_matrix: TrialMatrix
    # These describe one subject's unconstrained parameters a priori, and have shape (free, 1).
    prior_means: FloatArray
    prior_sds: FloatArray

    @cached_property
    def is_batched(self) -> bool:
        """Whether the model runs in SIMD lanes. A user's must agree with the scalar mode."""
        source = self.evaluator.source
        if self.evaluator.interpreted_mode or source.key in _uncompilable_keys:
            return False
        if not source.user_functions:
            return True
        probe = self.prior_means + self.prior_sds * self._draw_probe_offsets(BATCH_WIDTH)
        indices = self._probe_subject_indices
        expected = np.full((len(indices), BATCH_WIDTH), np.nan)
        try:
            self._fill_from_scalars(expected, probe, indices)
        except ModelError:
            return False  # The scalar mode raises it again if a caller reaches such values.
        try:
            actual = self.run_driver(DOUBLE_MODE, probe, indices)
        except Exception:  # Numba reports unsupported code with many types of exception.
            _uncompilable_keys.add(source.key)
            return False
        is_undecided = np.isnan(actual)
        is_consistent = np.isclose(actual, expected, TOLERANCE, TOLERANCE) | is_undecided
        divergent_fraction = np.mean(is_undecided & ~np.isnan(expected))
        return bool(is_consistent.all() and divergent_fraction <= MAX_DIVERGENT_FRACTION)

    @cached_property
    def single_limits(self) -> FloatArray | None:
        """The distances from `prior_means` within which single precision is accurate, or None.

        Users' code has none, because a rounding error could change a branch on a parameter.
        """
        if self.evaluator.source.user_functions or not self.is_batched:
            return None
        indices = self._probe_subject_indices
        offsets = self._draw_probe_offsets(SINGLE_PROBE_PARTICLE_COUNT)
        radii = np.full_like(self.prior_sds, MAX_SINGLE_RADIUS)
        while radii.min() >= MIN_SINGLE_RADIUS:
            probe = self.prior_means + SINGLE_PROBE_MARGIN * radii * self.prior_sds * offsets
            actual = self.run_driver(SINGLE_MODE, probe, indices)
            expected = self.run_driver(DOUBLE_MODE, probe, indices)
            is_finite = np.isfinite(actual)
            if is_finite.mean() < 0.9:
                break  # Most batches would be evaluated twice.
            with np.errstate(invalid="ignore"):
                is_accurate = np.abs(actual - expected) <= compute_single_tolerance(expected)
            failed_offsets = offsets.mT[is_finite & ~is_accurate]
            if not len(failed_offsets):
                return radii * self.prior_sds
            # The parameter that is most extreme in the failed probes is the likeliest cause.
            extremity = np.abs(failed_offsets).mean(axis=0) * np.sqrt(radii[:, 0])
            radii[extremity.argmax()] *= RADIUS_FACTOR
        return None

    def compute_log_likelihood(
        self, unconstrained: FloatArray, subject_indices: IndexArray, single_precision: bool = False
    ) -> FloatArray:
        """Return the log-likelihoods, of shape (row, particle), on the rows' `subject_indices`."""
        indices = self._resolve_subjects(unconstrained, subject_indices)
        if single_precision and self.single_limits is not None:
            totals = self.run_driver(SINGLE_MODE, unconstrained, indices)
            is_far = np.abs(unconstrained - self.prior_means) > self.single_limits
            is_undecided = is_far.any(axis=1) | ~np.isfinite(totals)
            if not is_undecided.any():
                return totals
            self._fill_from_doubles(totals, is_undecided, unconstrained, indices)
        elif self.is_batched:
            totals = self.run_driver(DOUBLE_MODE, unconstrained, indices)
        else:
            totals = np.full((len(indices), unconstrained.shape[2]), np.nan)
        self._fill_from_scalars(totals, unconstrained, indices)
        return totals

    def evaluate_trials(self, unconstrained: FloatArray, subject_index: int) -> FloatArray:
        """Return one subject's log-likelihoods, of shape (trial, particle), 0 where unscored.

        `unconstrained` has shape (free, particle).
        """
        (index,) = indices = self._resolve_subjects(unconstrained[None], np.array([subject_index]))
        trial_count = self.trial_matrix.starts[index + 1] - self.trial_matrix.starts[index]
        particle_count = unconstrained.shape[1]
        output = np.zeros((trial_count, round_up_to_batches(particle_count)))
        undecided = np.arange(particle_count)
        if self.is_batched:
            (totals,) = self.run_driver(DOUBLE_MODE, unconstrained[None], indices, output)
            undecided = np.flatnonzero(np.isnan(totals))
        for particles in np.array_split(undecided, 1 + len(undecided) * trial_count // 2**17):
            if len(particles):
                constrained = self.evaluator.to_constrained(unconstrained[:, particles].T)
                result = self.evaluator.evaluate_pointwise(
                    constrained, self.trial_matrix, indices.repeat(len(particles)), recorded=False
                )
                output[:, particles] = result.log_likelihood.reshape(-1, trial_count).T
        return output[:, :particle_count]

    def run_driver(
        self,
        mode: BatchedMode,
        unconstrained: FloatArray,
        indices: IndexArray,
        pointwise: FloatArray = NO_OUTPUT,
    ) -> FloatArray:
        """Return the totals of `mode` alone, with NaN for each batch that raised an error.

        `indices` must be in range. If `pointwise` is given, there must be one row.
        """
        particle_count = unconstrained.shape[2]
        padded_count = round_up_to_batches(particle_count)
        if padded_count > particle_count:
            unconstrained = unconstrained.take(np.arange(padded_count), axis=2, mode="clip")
        unconstrained = np.ascontiguousarray(unconstrained, dtype=float)
        totals = np.zeros((len(indices), padded_count))
        driver = mode.get_driver(self.evaluator.source)
        model_arrays = self.evaluator.model_arrays
        data_arrays = (self.trial_matrix.values, self.trial_matrix.starts)

        def evaluate_chunk(rows: slice) -> None:
            particles = unconstrained[rows].reshape(-1, padded_count)
            driver(particles, *model_arrays, indices[rows], *data_arrays, totals[rows], pointwise)

        if totals.size:
            row_cost = RELATIVE_COST * padded_count
            map_row_chunks(evaluate_chunk, len(indices), self.trial_matrix, row_cost)
        return np.ascontiguousarray(totals[:, :particle_count])

    @cached_property
    def _probe_subject_indices(self) -> IndexArray:
        return np.resize(order_subjects(self.trial_matrix), PROBE_ROW_COUNT)

    def _draw_probe_offsets(self, particle_count: int) -> FloatArray:
        """Draw offsets in (-1, 1), most of them small, so that extremes occur beside those."""
        shape = (PROBE_ROW_COUNT, len(self.prior_means), particle_count)
        uniform = np.random.default_rng(0).uniform(-1, 1, shape)
        return uniform * np.abs(uniform)

    def _resolve_subjects(self, particles: FloatArray, subject_indices: IndexArray) -> IndexArray:
        if particles.ndim != 3:
            raise ValueError(f"unconstrained has shape {particles.shape}; expected 3 dimensions.")
        shape = particles.shape[:2]
        return self.evaluator.resolve_subjects(shape, self.trial_matrix, subject_indices)

    def _fill_from_doubles(
        self, totals: FloatArray, mask: BoolArray, unconstrained: FloatArray, indices: IndexArray
    ) -> None:
        """Replace the `totals` in `mask`, which are packed into as few batches as possible."""
        rows, particles = np.nonzero(mask)
        positions = np.arange(len(rows))
        lanes = (positions - np.searchsorted(rows, rows)) % BATCH_WIDTH
        is_first = lanes == 0
        batches = is_first.cumsum() - 1
        # The spare lanes repeat the first one.
        packed = unconstrained[rows[is_first], :, particles[is_first], None].repeat(BATCH_WIDTH, 2)
        packed[batches, :, lanes] = unconstrained[rows, :, particles]
        results = self.run_driver(DOUBLE_MODE, packed, indices[rows[is_first]])
        totals[rows, particles] = results[batches, lanes]

    def _fill_from_scalars(
        self, totals: FloatArray, unconstrained: FloatArray, indices: IndexArray
    ) -> None:
        """Replace each NaN in `totals` by the result of the scalar mode."""
        if (is_undecided := np.isnan(totals)).any():
            rows, particles = np.nonzero(is_undecided)
            constrained = self.evaluator.to_constrained(unconstrained[rows, :, particles])
            totals[rows, particles] = self.evaluator.compute_log_likelihood(
                constrained, self.trial_matrix, indices[rows]
            )


def compute_single_tolerance(log_likelihoods: FloatArray) -> FloatArray:
    """Return the error allowed in single precision, for `log_likelihoods` of shape (row, particle).

    It grows with the distance below the row's maximum, where a particle's weight is negligible.
    """
    maximum = np.fmax.reduce(log_likelihoods, axis=1, keepdims=True)
    return 1e-4 + 5e-7 * np.abs(maximum) + 2e-5 * (maximum - log_likelihoods)


def round_up_to_batches(particle_count: int) -> int:
    return particle_count + -particle_count % BATCH_WIDTH
