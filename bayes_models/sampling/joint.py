"""The posterior in coordinates in which subjects follow the population as their data allow.

Neither the centred nor the non-centred form suits these models: a subject's data identify some
combinations of parameters precisely and others weakly. We therefore approximate the subject's
likelihood by exp(shift.x - x.precision.x / 2). The conditional posterior given the population is
then normal, and its standardised offsets are the subject's coordinates. With precision 0 this is
the non-centred form, which it also approaches as a spread tends to 0, so there is no funnel. It is
an exact change of variables: a poor approximation reduces only the sampling efficiency.

The pooled spreads are on their linear scale here, where they have no long tail towards 0. They may
pass through 0 within a trajectory, since the density is extended symmetrically.
"""

from typing import NamedTuple

import numpy as np

from ..utils.types import FloatArray
from .nuts import Evaluation
from .proposal import compute_moments
from .target import Block, Population, State, Target
from .transform_routines import transform_backward, transform_forward

# At this precision, a parameter depends on its offset alone.
SPIKE_PRECISION = 1e12


class Transform(NamedTuple):
    """The approximate likelihood of every subject, in all mixture components."""

    precision: FloatArray  # (parameter, parameter, subject)
    shift: FloatArray  # (parameter, subject)

    @classmethod
    def create_empty(cls, target: Target) -> Transform:
        shape = (len(target.hierarchy.parameters), len(target.subject_indices))
        return cls(np.zeros((shape[0], *shape)), np.zeros(shape))

    def fit_block(self, target: Target, block: Block, points: FloatArray) -> None:
        """Fit the part of `block` to its gradient at `points` of shape (subject, parameter, draw).

        The precision P solves P cov(points) P = cov(gradients) (Seyboldt et al.'s mass matrix).
        That is exact for a normal likelihood, however the points are distributed.
        """
        subject_indices = block.term.subject_indices
        points = points[subject_indices]
        _, size, draw_count = points.shape
        _, gradients = block.term.compute_gradient(
            points.mT.reshape(-1, size), subject_indices.repeat(draw_count)
        )
        gradients = np.nan_to_num(gradients, posinf=0, neginf=0).clip(-1e30, 1e30)
        has_spikes = target.has_spikes[block.columns]
        gradients = (gradients * ~has_spikes).reshape(-1, draw_count, size).mT
        weights = np.full((len(points), draw_count), 1 / draw_count)
        mean, covariance = compute_moments(points, weights)
        mean_gradient, information = compute_moments(gradients, weights)
        cholesky = np.linalg.cholesky(covariance + np.eye(size) * (1e-6 * covariance + 1e-30))
        eigenvalues, eigenvectors = np.linalg.eigh(cholesky.mT @ information @ cholesky)
        factor = np.linalg.solve(cholesky.mT, eigenvectors)
        factor *= eigenvalues.clip(0, 1e4)[:, None] ** 0.25
        precision = factor @ factor.mT + SPIKE_PRECISION * np.diag(has_spikes)
        shift = mean_gradient + np.matvec(precision, mean)
        self.precision[block.columns, block.columns, subject_indices] = precision.T
        self.shift[block.columns, subject_indices] = shift.T


class JointDensity:
    """The posterior of the hyperparameters and the offsets, given the components of `state`."""

    def __init__(self, target: Target, transform: Transform, state: State) -> None:
        self.target = target
        self.components = state.components
        self.transform = transform
        if target.hierarchy.is_mixture:
            is_used = target.column_components[:, None] == state.components
            self.transform = Transform(transform.precision * is_used, transform.shift * is_used)
        self.block_subjects = [
            np.flatnonzero((x.term.row_indices >= 0) & (state.components == x.component_index))
            for x in target.blocks
        ]
        members = target.hierarchy.groups.members.T
        self.counts = members @ np.eye(len(target.hierarchy.components))[state.components]
        self.offsets = np.empty_like(state.subjects)
        self.linear = state.position.copy()
        self.linear[target.spreads] = np.exp(state.position[target.spreads])
        self.start = self.evaluate_position(self.linear, self.offsets, state.subjects)

    def evaluate_position(
        self, linear: FloatArray, offsets: FloatArray, subjects: FloatArray | None = None
    ) -> Evaluation[tuple[State, FloatArray]]:
        """Return the log posterior, with the state and the gradient with respect to `offsets`.

        `linear` is a position with linear spreads. If `subjects` is given, it determines `offsets`.
        """
        target = self.target
        spreads = linear[target.spreads]
        position = linear.copy()
        position[target.spreads] = np.log(np.abs(spreads))
        population = target.compute_population(position)
        # With the sign of its spread, an uncorrelated parameter passes smoothly through 0.
        signs = np.where(target.is_uncorrelated, np.sign(spreads), 1)[:, None]
        prior = (population.means, signs * population.cholesky)
        indices = (target.mean_indices, target.group_indices)
        is_inverse = subjects is not None
        subjects = np.empty_like(offsets) if subjects is None else subjects
        log_density, intermediates = transform_forward(
            offsets, subjects, is_inverse, *prior, *indices, *self.transform
        )
        log_density += np.vdot(self.counts, population.log_frequency)
        subjects_bar = np.zeros(subjects.shape)
        for block, rows in zip(target.blocks, self.block_subjects, strict=True):
            if len(rows):
                values, gradients = block.term.compute_gradient(subjects[rows, block.columns], rows)
                subjects_bar[rows, block.columns] = gradients
                log_density += values.sum()
        offsets_bar, means_bar, cholesky_bar = transform_backward(
            subjects_bar, *prior, *indices, intermediates
        )
        log_density, gradient = target.add_log_prior(
            position,
            log_density - position[target.spreads].sum(),
            Population(means_bar, signs * cholesky_bar, self.counts),
        )
        gradient[target.spreads] = (gradient[target.spreads] - 1) / spreads
        state = State(position, subjects, self.components)
        return Evaluation(log_density, gradient, (state, offsets_bar))
