"""Laplace approximations at each subject's main posterior modes, given the group's mean and SD."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..hierarchy.likelihood import LikelihoodTerm
from ..numerics.bfgs import Objective, maximize_bfgs
from ..utils.types import BoolArray, FloatArray, IndexArray

MODE_COUNT = 3
# The unit is the posterior SD. One component of a proposal covers closer modes.
MIN_MODE_SEPARATION = 2.5
MIN_MODE_LOG_ODDS = -10.0
# The unit is the group SD. The step spans the kinks that `max` causes in a likelihood.
HESSIAN_STEP = 0.02
MIN_HESSIAN_EIGENVALUE = 0.5


class Modes(NamedTuple):
    """Normal approximations of standard scores. Wider copies of the first replace missing modes."""

    probabilities: FloatArray  # (subject, mode)
    means: FloatArray  # (subject, mode, parameter)
    covariances: FloatArray  # (subject, mode, parameter, parameter)


def make_objective(
    term: LikelihoodTerm, prior_mean: FloatArray, prior_sd: FloatArray, problem_rows: IndexArray
) -> Objective:
    """Return the log posterior of offsets. Problem i is the subject in row `problem_rows[i]`."""
    subject_indices = term.subject_indices

    def evaluate_objective(
        offsets: FloatArray, problem_indices: IndexArray
    ) -> tuple[FloatArray, FloatArray]:
        rows = problem_rows[problem_indices]
        unconstrained = prior_mean[rows] + prior_sd[rows] * offsets
        values, gradients = term.compute_gradient(unconstrained, subject_indices[rows])
        return values - 0.5 * (offsets**2).sum(axis=1), gradients * prior_sd[rows] - offsets

    return evaluate_objective


def estimate_covariance(
    objective: Objective, offsets: FloatArray, covariance_mask: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the Laplace covariance at each row of `offsets`, and half its log determinant."""
    rows = np.arange(len(offsets))
    differences = [
        objective(offsets - step, rows)[1] - objective(offsets + step, rows)[1]
        for step in HESSIAN_STEP * np.eye(offsets.shape[1])
    ]
    hessian = covariance_mask * np.nan_to_num(np.stack(differences, axis=1), posinf=0, neginf=0)
    eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.mT) / (4 * HESSIAN_STEP))
    eigenvalues = np.clip(eigenvalues, MIN_HESSIAN_EIGENVALUE, 1e8)
    covariance = eigenvectors / eigenvalues[:, None] @ eigenvectors.mT
    return covariance, -0.5 * np.log(eigenvalues).sum(axis=1)


def find_modes(
    term: LikelihoodTerm,
    prior_mean: FloatArray,
    prior_sd: FloatArray,
    initial_offsets: FloatArray,
    group_sizes: IndexArray,
) -> Modes:
    """Find the modes of `term` from the standard scores `initial_offsets`.

    That has shape (subject, start, parameter), `prior_mean` and `prior_sd` have shape
    (subject, parameter), and `group_sizes` has shape (subject,).
    """
    subject_count, start_count, parameter_count = initial_offsets.shape
    all_rows = np.arange(subject_count)
    # A gradient across a spike does not reflect the posterior's shape, so it is decoupled.
    is_smooth = ~term.bound_model.is_metropolis_parameter
    covariance_mask = np.outer(is_smooth, is_smooth) | np.eye(parameter_count, dtype=bool)
    optima, log_densities = maximize_bfgs(
        make_objective(term, prior_mean, prior_sd, all_rows.repeat(start_count)),
        initial_offsets.reshape(-1, parameter_count),
        1e-2,
        iterations=100,
    )
    optima = optima.reshape(initial_offsets.shape)
    log_densities = np.nan_to_num(log_densities.reshape(subject_count, -1), neginf=-1e300)

    # A group's SD is uncertain, and increases if a subject is in a distant mode. The later modes
    # are therefore ranked under a Student t prior instead of the normal one.
    degrees_of_freedom = np.maximum(group_sizes / 3, 2)[:, None, None]
    t_penalty = (degrees_of_freedom + 1) * np.log1p(optima**2 / degrees_of_freedom)
    tail_correction = np.sum(optima**2 - t_penalty, axis=-1) / 2
    objective = make_objective(term, prior_mean, prior_sd, all_rows)
    means = np.empty((subject_count, MODE_COUNT, parameter_count))
    covariances = np.empty((*means.shape, parameter_count))
    log_evidence = np.empty((subject_count, MODE_COUNT))
    for rank in range(MODE_COUNT):
        ranking = log_densities + tail_correction if rank else log_densities
        best = (all_rows, np.argmax(ranking, axis=1))
        covariance, log_determinant = estimate_covariance(objective, optima[best], covariance_mask)
        means[:, rank] = optima[best]
        covariances[:, rank] = covariance
        log_evidence[:, rank] = log_densities[best] + log_determinant + tail_correction[best]
        if rank:
            is_missing = ~(log_evidence[:, rank] - log_evidence[:, 0] > MIN_MODE_LOG_ODDS)
            # The copies lie on either side of the mode, from where EM can follow a curved ridge.
            eigenvalues, eigenvectors = np.linalg.eigh(covariances[is_missing, 0])
            axis = eigenvectors[..., -1] * np.sqrt(eigenvalues[:, -1:])
            means[is_missing, rank] = means[is_missing, 0] + (-1) ** rank * axis
            covariances[is_missing, rank] = 1.5 * covariances[is_missing, 0]
            log_evidence[is_missing, rank] = log_evidence[is_missing, 0] - 0.5
        deviations = optima - optima[best][:, None]
        squared_distances = np.sum(deviations @ np.linalg.inv(covariance) * deviations, axis=-1)
        log_densities = np.where(squared_distances > MIN_MODE_SEPARATION**2, log_densities, -np.inf)
    return Modes(softmax(log_evidence, axis=1), means, covariances)
