"""The map from standardised offsets to subjects' parameters, and its reverse-mode derivative.

`joint.py` explains the change of variables. It needs one Cholesky factorisation per subject at
every gradient evaluation. The subject is the last axis of every matrix, so that the innermost loops
vectorise; batched LAPACK calls would cost more than the likelihood. A name that ends in `_bar` is
the cotangent of the variable without that suffix.
"""

import numpy as np

from ..utils.types import FloatArray, IndexArray
from .compilation import compile_helper, make_routine

# Numba would compile a separate specialisation of a helper for each literal Boolean.
YES = np.True_
NO = np.False_


@compile_helper
def multiply_batched(
    left: FloatArray, right: FloatArray, transposed: bool, lower: bool
) -> FloatArray:
    """Return left @ right, or left.T @ right if `transposed`. `lower` marks a triangular `left`."""
    size, column_count, batch_size = right.shape
    result = np.zeros((size, column_count, batch_size))
    for i in range(size):
        for k in range(size):
            row, column = (k, i) if transposed else (i, k)
            if column <= row or not lower:
                for j in range(column_count):
                    for n in range(batch_size):
                        result[i, j, n] += left[row, column, n] * right[k, j, n]
    return result


@compile_helper
def transpose_batched(matrix: FloatArray) -> FloatArray:
    result = np.empty(matrix.shape)
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            for n in range(matrix.shape[2]):
                result[i, j, n] = matrix[j, i, n]
    return result


@compile_helper
def factor_cholesky_in_place(matrix: FloatArray) -> None:
    """Overwrite `matrix` with the upper triangular U of U U' = I + matrix, diagonal inverted.

    With an upper factor the map from the offsets is lower triangular, so that a parameter with
    spikes depends on its offset alone, regardless of its correlations.
    """
    size, _, batch_size = matrix.shape
    for j in range(size - 1, -1, -1):
        for i in range(j + 1):
            for k in range(j + 1, size):
                for n in range(batch_size):
                    matrix[i, j, n] -= matrix[i, k, n] * matrix[j, k, n]
        for n in range(batch_size):
            matrix[j, j, n] = 1 / np.sqrt(1 + matrix[j, j, n])
        for i in range(j):
            for n in range(batch_size):
                matrix[i, j, n] *= matrix[j, j, n]


@compile_helper
def solve_triangular_batched(factor: FloatArray, right: FloatArray, transposed: bool) -> FloatArray:
    size, column_count, batch_size = right.shape
    result = np.empty(right.shape)
    for step in range(size):
        i = step if transposed else size - 1 - step
        for j in range(column_count):
            for n in range(batch_size):
                result[i, j, n] = right[i, j, n]
            for previous_step in range(step):
                k = previous_step if transposed else size - 1 - previous_step
                row, column = (k, i) if transposed else (i, k)
                for n in range(batch_size):
                    result[i, j, n] -= factor[row, column, n] * result[k, j, n]
            for n in range(batch_size):
                result[i, j, n] *= factor[i, i, n]
    return result


@make_routine
def transform_forward(
    offsets: FloatArray,
    subjects: FloatArray,
    is_inverse: bool,
    means: FloatArray,
    choleskys: FloatArray,
    mean_indices: IndexArray,
    group_indices: IndexArray,
    precision: FloatArray,
    shift: FloatArray,
) -> tuple[float, tuple[FloatArray, ...]]:
    """Write `subjects` from `offsets`, or if `is_inverse`, `offsets` from `subjects`.

    Both have shape (subject, parameter). Return the log of the subjects' prior density times the
    Jacobian, and the intermediates of `transform_backward`.
    """
    size, _, batch_size = precision.shape
    mean = np.empty((size, 1, batch_size))
    cholesky = np.zeros(precision.shape)
    for i in range(size):
        for n in range(batch_size):
            mean[i, 0, n] = means[mean_indices[n], i]
            for j in range(i + 1):
                cholesky[i, j, n] = choleskys[group_indices[n], i, j]
    residual = multiply_batched(precision, mean, NO, NO)
    for i in range(size):
        for n in range(batch_size):
            residual[i, 0, n] = shift[i, n] - residual[i, 0, n]
    precision_cholesky = transpose_batched(multiply_batched(cholesky, precision, YES, YES))
    factor = multiply_batched(cholesky, precision_cholesky, YES, YES)
    factor_cholesky_in_place(factor)
    centre = solve_triangular_batched(factor, multiply_batched(cholesky, residual, YES, YES), NO)
    shifted = np.empty(mean.shape)
    for n in range(batch_size):
        for i in range(size if is_inverse else 0):
            # `shifted` temporarily holds the whitened deviations.
            remainder = subjects[n, i] - mean[i, 0, n]
            offset = -centre[i, 0, n]
            for j in range(i):
                remainder -= cholesky[i, j, n] * shifted[j, 0, n]
                offset += factor[j, i, n] * shifted[j, 0, n]
            shifted[i, 0, n] = remainder / cholesky[i, i, n]
            offsets[n, i] = offset + shifted[i, 0, n] / factor[i, i, n]
        for i in range(size):
            shifted[i, 0, n] = centre[i, 0, n] + offsets[n, i]
    whitened = solve_triangular_batched(factor, shifted, YES)
    deviation = multiply_batched(cholesky, whitened, NO, YES)
    log_density = 0.0
    for n in range(batch_size):
        jacobian = 1.0
        for i in range(size):
            if not is_inverse:
                subjects[n, i] = mean[i, 0, n] + deviation[i, 0, n]
            log_density -= 0.5 * whitened[i, 0, n] * whitened[i, 0, n]
            jacobian *= factor[i, i, n]
        log_density += np.log(jacobian)
    return log_density, (cholesky, precision_cholesky, factor, residual, centre, shifted, whitened)


@make_routine
def transform_backward(
    subjects_bar: FloatArray,
    means: FloatArray,
    choleskys: FloatArray,
    mean_indices: IndexArray,
    group_indices: IndexArray,
    intermediates: tuple[FloatArray, ...],
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the gradients with respect to the `offsets`, `means` and `choleskys` of the transform.

    They are those of its log density plus a function of `subjects` with gradient `subjects_bar`.
    """
    cholesky, precision_cholesky, factor, residual, centre, shifted, whitened = intermediates
    batch_size, size = subjects_bar.shape
    deviation_bar = np.empty(centre.shape)
    for i in range(size):
        for n in range(batch_size):
            deviation_bar[i, 0, n] = subjects_bar[n, i]
    whitened_bar = multiply_batched(cholesky, deviation_bar, YES, YES)
    for i in range(size):
        for n in range(batch_size):
            whitened_bar[i, 0, n] -= whitened[i, 0, n]
    shifted_bar = solve_triangular_batched(factor, whitened_bar, NO)
    rhs_bar = solve_triangular_batched(factor, shifted_bar, YES)
    inner = np.empty(cholesky.shape)
    for i in range(size):
        for j in range(i, size):
            diagonal = 1.0 * (i == j)
            for n in range(batch_size):
                value = (
                    shifted[i, 0, n] * shifted_bar[j, 0, n] + shifted_bar[i, 0, n] * centre[j, 0, n]
                )
                inner[i, j, n] = inner[j, i, n] = -value - diagonal
    matrix_bar = solve_triangular_batched(
        factor, transpose_batched(solve_triangular_batched(factor, inner, YES)), YES
    )
    cholesky_bar = multiply_batched(precision_cholesky, matrix_bar, NO, NO)
    mean_correction = multiply_batched(precision_cholesky, rhs_bar, NO, NO)
    offsets_bar = np.empty(subjects_bar.shape)
    means_bar = np.zeros(means.shape)
    choleskys_bar = np.zeros(choleskys.shape)
    for n in range(batch_size):
        for i in range(size):
            offsets_bar[n, i] = shifted_bar[i, 0, n]
            means_bar[mean_indices[n], i] += deviation_bar[i, 0, n] - mean_correction[i, 0, n]
            for j in range(i + 1):
                direct = deviation_bar[i, 0, n] * whitened[j, 0, n]
                direct += residual[i, 0, n] * rhs_bar[j, 0, n]
                choleskys_bar[group_indices[n], i, j] += cholesky_bar[i, j, n] + direct
    return offsets_bar, means_bar, choleskys_bar
