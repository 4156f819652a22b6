"""Comparison of a user's model in gradient mode with scalar mode and with finite differences."""

from collections.abc import Sequence

import numpy as np

from ..utils.types import FloatArray, IndexArray
from .error_translation import find_lines, list_first_lines, make_located_error
from .evaluator import LikelihoodEvaluator
from .trial_matrix import TrialMatrix
from .validation import TOLERANCE, order_subjects

POINT_COUNT = 16
STEP_SIZES = (1e-4, 1e-6)
GRADIENT_TOLERANCE = 1e-3
ROUNDING_ERROR = 1e-13  # This is the relative error of one subject's log-likelihood.
# A step can cross a non-differentiable point by chance, but not at this many points.
MIN_FAILED_POINTS = 3


def validate_gradient(
    evaluator: LikelihoodEvaluator,
    unconstrained: FloatArray,
    trial_matrix: TrialMatrix,
    parameter_names: Sequence[str],
) -> None:
    """Validate the gradient near `unconstrained`, which has shape (subject, parameter)."""
    source = evaluator.source
    expected = evaluator.compute_log_likelihood(
        evaluator.to_constrained(unconstrained), trial_matrix
    )
    actual, gradients = evaluator.compute_gradient(unconstrained, trial_matrix)
    is_finite = np.isfinite(expected)
    differs = is_finite & ~np.isclose(actual, expected, TOLERANCE, TOLERANCE)
    if np.isnan(actual[differs]).any() or differs.sum() >= MIN_FAILED_POINTS:
        subject_index = differs.argmax()
        raise make_located_error(
            find_lines(source, "max", "min") or list_first_lines(source),
            f"The log-likelihood of subject number {subject_index + 1} is "
            f"{expected[subject_index]:.6g}, but {actual[subject_index]:.6g} when its gradient is "
            "computed. Test for a missing value with math.isnan before it reaches min or max, and "
            "do not compare values that differ only by rounding.",
        )
    if not is_finite.any():
        return
    is_undefined = ~np.isfinite(gradients[is_finite]).any(axis=0)
    subject_indices = np.resize(
        [index for index in order_subjects(trial_matrix) if is_finite[index]], POINT_COUNT
    )
    points = unconstrained[subject_indices] + np.random.default_rng(0).normal(
        0, 0.01, (POINT_COUNT, len(parameter_names))
    )
    is_inaccurate = (
        count_failed_points(evaluator, points, trial_matrix, subject_indices) >= MIN_FAILED_POINTS
    )
    if (failed := is_undefined | is_inaccurate).any():
        name = parameter_names[int(failed.argmax())]
        description = (
            "is NaN or infinite" if is_undefined.any() else "differs from finite differences"
        )
        raise make_located_error(
            find_lines(source, name) or list_first_lines(source),
            f"The gradient of the log-likelihood with respect to {name} {description}. Check the "
            f"expressions in p.{name} for an infinite intermediate value, such as log(0) or 1 / 0, "
            "and for a value that has lost its derivative.",
        )


def count_failed_points(
    evaluator: LikelihoodEvaluator,
    unconstrained: FloatArray,
    trial_matrix: TrialMatrix,
    subject_indices: IndexArray,
) -> IndexArray:
    """Count, for each parameter, the points whose gradient is inaccurate at every step size."""
    log_likelihoods, gradients = evaluator.compute_gradient(
        unconstrained, trial_matrix, subject_indices
    )
    failed = np.isfinite(gradients)
    for step_size in STEP_SIZES:
        for column in np.flatnonzero(failed.any(axis=0)):
            step = step_size * np.eye(unconstrained.shape[1])[column]
            forward_values = evaluator.compute_log_likelihood(
                evaluator.to_constrained(unconstrained + step), trial_matrix, subject_indices
            )
            backward_values = evaluator.compute_log_likelihood(
                evaluator.to_constrained(unconstrained - step), trial_matrix, subject_indices
            )
            with np.errstate(invalid="ignore"):
                finite_differences = (forward_values - backward_values) / (2 * step_size)
                tolerance = GRADIENT_TOLERANCE * (1 + np.abs(finite_differences))
                tolerance += ROUNDING_ERROR * np.abs(log_likelihoods) / step_size
                failed[:, column] &= np.abs(gradients[:, column] - finite_differences) > tolerance
    return failed.sum(axis=0)
