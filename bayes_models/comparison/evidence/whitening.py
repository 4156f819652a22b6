"""The joint posterior density, with each subject's parameters whitened given the population.

A normal approximation of the subject's likelihood, times the population's density, gives a mean
and a covariance. At fixed whitened offsets the subject then follows a change of the population as
far as their data allow. The change of variables is exact for any approximation.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...hierarchy.population import PopulationDraws
from ...hierarchy.spec import Hierarchy
from ...posterior.posterior import Posterior
from ...utils.parallel import map_numeric_in_threads
from ...utils.types import FloatArray, IndexArray

REGRESSION_DRAW_COUNT = 256
# In units of the subject's posterior precision, a likelihood's precision is at most 1 plus noise.
MAX_RELATIVE_PRECISION = 2.0
CHUNK_ELEMENTS = 2**19


def factorize_in_place(matrices: FloatArray) -> FloatArray:
    """Overwrite the lower triangles of `matrices`, (row, column, ...), with Cholesky factors.

    With the batch on the trailing axes, this is several times faster than LAPACK on small matrices.
    """
    for column in range(len(matrices)):
        matrices[column:, column] -= np.einsum(
            "ik...,k...->i...", matrices[column:, :column], matrices[column, :column]
        )
        matrices[column:, column] /= np.sqrt(matrices[column, column])
    return matrices


def solve_lower(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """Solve the lower-triangular systems `matrices`, (row, column, ...), for `vectors`."""
    solution = np.empty(vectors.shape)
    for row in range(len(matrices)):
        known_part = np.einsum("k...,k...->...", matrices[row, :row], solution[:row])
        solution[row] = (vectors[row] - known_part) / matrices[row, row]
    return solution


def solve_transposed(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """Solve the systems that `solve_lower` would, with each of `matrices` transposed."""
    return solve_lower(matrices.swapaxes(0, 1)[::-1, ::-1], vectors[::-1])[::-1]


def complete_subject_draws(
    posterior: Posterior, draw_indices: IndexArray, generator: np.random.Generator
) -> FloatArray:
    """Return draws as (draw, subject, parameter), with unused components from the population."""
    draws = posterior.subject_parameters[draw_indices]
    if not posterior.hierarchy.is_mixture:
        return draws.values
    values = posterior.population[draw_indices].sample_subjects(generator).values
    for index, component in enumerate(posterior.hierarchy.components):
        is_used = draws.component == index
        values[is_used, component.columns] = draws.values[is_used, component.columns]
    return values


def compute_subject_gradients(
    hierarchy: Hierarchy, subject_index: int, points: FloatArray, components: IndexArray
) -> FloatArray:
    """Return the gradient of one subject's log-likelihood at `points`, in their `components`."""
    gradients = np.zeros_like(points)
    for index, component in enumerate(hierarchy.components):
        rows = np.flatnonzero(components == index)
        for term in component.terms:
            columns = np.arange(points.shape[1])[component.columns][term.columns]
            if len(rows) and len(columns) and term.row_indices[subject_index] >= 0:
                block = np.ix_(rows, columns)
                subject_indices = np.full(len(rows), subject_index)
                gradients[block] = term.compute_gradient(points[block], subject_indices)[1]
    return np.nan_to_num(gradients, posinf=0, neginf=0)


def fit_normal_likelihood(
    points: FloatArray, gradients: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the precision and the intercept in `gradients = intercept - points @ precision`."""
    center = points.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T, ddof=0)))
    scales = np.sqrt(np.maximum(variances, 1e-12 * variances.max() + 1e-24))
    slopes = ((points - center) @ axes / scales).T @ (gradients @ axes * scales) / len(points)
    eigenvalues, eigenvectors = np.linalg.eigh(-(slopes + slopes.T) / 2)
    factor = (axes / scales) @ eigenvectors
    precision = (factor * np.clip(eigenvalues, 0, MAX_RELATIVE_PRECISION)) @ factor.T
    return precision, gradients.mean(axis=0) + precision @ center


@dataclass(frozen=True, eq=False)
class WhitenedSubjects:
    """The subjects' terms of the log posterior. Offsets have shape (parameter, subject, draw)."""

    hierarchy: Hierarchy
    precisions: FloatArray  # of the approximate likelihoods, (parameter, parameter, subject)
    intercepts: FloatArray  # their gradients at 0, (parameter, subject)

    @classmethod
    def from_posterior(
        cls, posterior: Posterior, generator: np.random.Generator
    ) -> WhitenedSubjects:
        """Approximate each subject's likelihood over their draws in `posterior`."""
        hierarchy = posterior.hierarchy
        draw_indices = posterior.select_thinned_indices(REGRESSION_DRAW_COUNT)
        points = complete_subject_draws(posterior, draw_indices, generator)
        components = posterior.subject_parameters.component[draw_indices].astype(np.intp)

        def fit_subject(index: int) -> tuple[FloatArray, FloatArray]:
            gradients = compute_subject_gradients(
                hierarchy, index, points[:, index], components[:, index]
            )
            return fit_normal_likelihood(points[:, index], gradients)

        results = map_numeric_in_threads(fit_subject, range(points.shape[1]))
        precisions, intercepts = zip(*results, strict=True)
        return cls(hierarchy, np.stack(precisions, axis=-1), np.stack(intercepts, axis=-1))

    @cached_property
    def group_members(self) -> list[IndexArray]:
        return list(map(np.flatnonzero, self.hierarchy.groups.members.T))

    def _iter_conditionals(
        self, population: PopulationDraws
    ) -> Iterator[tuple[IndexArray, FloatArray, FloatArray, FloatArray, FloatArray]]:
        """Yield the terms of the change of variables for chunks of subjects of one group.

        They are the subjects' indices, their prior means, the inverse Cholesky factor of their
        prior covariance, the Cholesky factors of their conditional precisions, and the whitened
        differences of their conditional means from their prior means.
        """
        chunk_size = max(1, CHUNK_ELEMENTS // (len(population) * len(self.precisions) ** 2))
        for group_index, members in enumerate(self.group_members):
            inverse = np.linalg.inv(population.cholesky[:, group_index])
            prior_precision = np.ascontiguousarray((inverse.mT @ inverse).T)[:, :, None]
            for start in range(0, len(members), chunk_size):
                subjects = members[start : start + chunk_size]
                means = np.ascontiguousarray(population.compute_subject_means(subjects).T)
                precisions = self.precisions[..., subjects]
                factors = factorize_in_place(precisions[..., None] + prior_precision)
                gradients = self.intercepts[:, subjects, None] - np.einsum(
                    "ijs,jsd->isd", precisions, means
                )
                prior_factor = np.ascontiguousarray(inverse.transpose(1, 2, 0))
                yield subjects, means, prior_factor, factors, solve_lower(factors, gradients)

    def compute_offsets(self, population: PopulationDraws, values: FloatArray) -> FloatArray:
        """Return the offsets that give `values`, of shape (draw, subject, parameter)."""
        offsets = np.empty(values.shape[::-1])
        is_lower = np.tri(len(offsets))
        for subjects, means, _, factors, shifts in self._iter_conditionals(population):
            deviations = values[:, subjects].T - means
            whitened = np.einsum("ji,jisd,jsd->isd", is_lower, factors, deviations)
            offsets[:, subjects] = whitened - shifts
        return offsets

    def compute_log_terms(self, population: PopulationDraws, offsets: FloatArray) -> FloatArray:
        """Return the log density of each subject's `offsets` and data, as (subject, draw)."""
        log_terms = np.empty(offsets.shape[1:])
        points = np.empty(offsets.swapaxes(0, 1).shape)
        for subjects, means, prior_factor, factors, shifts in self._iter_conditionals(population):
            deviations = solve_transposed(factors, shifts + offsets[:, subjects])
            points[subjects] = (means + deviations).swapaxes(0, 1)
            scores = np.einsum("ijd,jsd->isd", prior_factor, deviations)
            scale_ratios = np.einsum("iid->id", prior_factor)[:, None] / np.einsum(
                "iisd->isd", factors
            )
            log_terms[subjects] = np.log(scale_ratios.prod(axis=0)) - 0.5 * np.sum(scores**2, 0)
        log_frequency = population.log_frequency[:, self.hierarchy.groups.group_indices].T
        log_likelihoods = [
            component.compute_batches(points[:, component.columns], np.arange(len(points)))
            for component in self.hierarchy.components
        ]
        return log_terms + np.logaddexp.reduce(log_likelihoods + log_frequency)
