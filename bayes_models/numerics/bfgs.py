"""Batched BFGS maximisation of many low-dimensional functions.

SciPy's optimisers solve one problem at a time, so Python overhead would exceed the cost of a
subject's likelihood. Here one call of the objective evaluates every active problem.
"""

from collections.abc import Callable

import numpy as np

from ..utils.types import FloatArray, IndexArray

# An objective maps points and their problem indices to values and gradients.
type Objective = Callable[[FloatArray, IndexArray], tuple[FloatArray, FloatArray]]

MAX_STEP_NORM = 2.0
ARMIJO_CONSTANT = 1e-4


def maximize_bfgs(
    objective: Objective, starts: FloatArray, tolerance: float, iterations: int
) -> tuple[FloatArray, FloatArray]:
    """Return a local maximiser and its value for each row of `starts` (problem, dimension).

    Coordinates should have a scale near 1. A problem stops when the predicted increase of its next
    step is at most `tolerance`.
    """
    problem_count, dimension = starts.shape
    points = starts.copy()
    values, gradients = objective(points, np.arange(problem_count))
    is_finite = np.isfinite(values) & np.isfinite(gradients).all(axis=1)
    values[~is_finite] = -np.inf
    inverse_hessian = np.tile(np.eye(dimension), (problem_count, 1, 1))
    step_size = np.ones(problem_count)
    active_indices = np.flatnonzero(is_finite)
    for _ in range(iterations):
        direction = np.einsum(
            "nij,nj->ni", inverse_hessian[active_indices], gradients[active_indices]
        )
        norm_ratio = np.maximum(np.linalg.norm(direction, axis=1) / MAX_STEP_NORM, 1)
        step = direction * (step_size[active_indices] / norm_ratio)[:, None]
        predicted_increase = np.einsum("ni,ni->n", step, gradients[active_indices])
        is_active = predicted_increase > tolerance
        active_indices = active_indices[is_active]
        step = step[is_active]
        predicted_increase = predicted_increase[is_active]
        if not len(active_indices):
            break
        new_values, new_gradients = objective(points[active_indices] + step, active_indices)
        is_accepted = new_values >= values[active_indices] + ARMIJO_CONSTANT * predicted_increase
        is_accepted &= np.isfinite(new_values) & np.isfinite(new_gradients).all(axis=1)
        step_size[active_indices] = np.where(is_accepted, 1.0, 0.3 * step_size[active_indices])
        accepted_indices = active_indices[is_accepted]
        gradient_change = gradients[accepted_indices] - new_gradients[is_accepted]
        inverse_hessian[accepted_indices] = update_inverse_hessian(
            inverse_hessian[accepted_indices], step[is_accepted], gradient_change
        )
        points[accepted_indices] += step[is_accepted]
        values[accepted_indices] = new_values[is_accepted]
        gradients[accepted_indices] = new_gradients[is_accepted]
    return points, values


def update_inverse_hessian(
    inverse_hessian: FloatArray, step: FloatArray, gradient_change: FloatArray
) -> FloatArray:
    """Return the BFGS update of `inverse_hessian`, of shape (problem, dimension, dimension).

    Where the curvature condition fails, the matrix is doubled to lengthen the next step.
    """
    curvature = np.einsum("ni,ni->n", step, gradient_change)
    has_curvature = curvature > 1e-12
    weight = np.divide(1, curvature, out=np.zeros(len(step)), where=has_curvature)[:, None, None]
    projection = np.eye(step.shape[1]) - weight * step[:, :, None] * gradient_change[:, None, :]
    result = (
        projection @ inverse_hessian @ projection.mT + weight * step[:, :, None] * step[:, None, :]
    )
    return np.where(has_curvature[:, None, None], result, 2 * inverse_hessian)
