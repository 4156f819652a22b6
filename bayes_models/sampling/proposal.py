"""Each subject's proposal for particles: a mixture of Student-t distributions.

Points have the shape (subject, parameter, particle), so that the innermost loops vectorise.
"""

import math
from typing import NamedTuple

import numpy as np

from ..utils.types import FloatArray, IndexArray
from .compilation import make_routine

MIN_DEGREES_OF_FREEDOM = 6
# The last component is the standard t distribution, which stands for the population.
POPULATION_WEIGHT = 0.05
MIN_COMPONENT_WEIGHT = 0.04
# A component's previous moments have the weight of this many draws per parameter.
PRIOR_DRAWS = 1.5
EM_STEP_COUNT = 3
SCALE = 0.9


def get_degrees_of_freedom(dimension: int) -> int:
    """Return degrees of freedom that give the density an integer exponent, which is faster."""
    return MIN_DEGREES_OF_FREEDOM + dimension % 2


@make_routine
def scale_noise(
    noise: FloatArray,
    multipliers: FloatArray,
    uniforms: FloatArray,
    weights: FloatArray,
    means: FloatArray,
    cholesky: FloatArray,
) -> None:
    """Overwrite the normal `noise` with draws from the components that `uniforms` select."""
    subject_count, size, particle_count = noise.shape
    for n in range(subject_count):
        for k in range(particle_count):
            component = 0
            cumulative = 0.0
            for c in range(weights.shape[1] - 1):
                cumulative += weights[n, c]
                component += uniforms[n, k] > cumulative
            for step in range(size):
                i = size - 1 - step
                total = 0.0
                for j in range(i + 1):
                    total += cholesky[n, component, i, j] * noise[n, j, k]
                noise[n, i, k] = means[n, component, i] + multipliers[n, k] * total


@make_routine
def compute_weighted_densities(
    points: FloatArray, weights: FloatArray, means: FloatArray, cholesky: FloatArray, degrees: int
) -> FloatArray:
    """Return each component's weight times its density, up to a factor that all share."""
    subject_count, size, particle_count = points.shape
    densities = np.empty((subject_count, weights.shape[1], particle_count))
    whitened = np.empty((size, particle_count))
    base = np.empty(particle_count)
    for n in range(subject_count):
        for c in range(weights.shape[1]):
            factor = weights[n, c]
            for k in range(particle_count):
                base[k] = degrees
            for i in range(size):
                mean = means[n, c, i]
                for k in range(particle_count):
                    whitened[i, k] = points[n, i, k] - mean
                for j in range(i):
                    entry = cholesky[n, c, i, j]
                    for k in range(particle_count):
                        whitened[i, k] -= entry * whitened[j, k]
                inverse = 1 / cholesky[n, c, i, i]
                factor *= inverse
                for k in range(particle_count):
                    whitened[i, k] *= inverse
                    base[k] += whitened[i, k] * whitened[i, k]
            for k in range(particle_count):
                base[k] = degrees / base[k]
                densities[n, c, k] = factor
            for _ in range((degrees + size) // 2):
                for k in range(particle_count):
                    densities[n, c, k] *= base[k]
    return densities


def compute_moments(points: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and covariance of each subject's `points`, whose `weights` sum to 1."""
    mean = np.matvec(points, weights)
    deviations = points - mean[..., None]
    return mean, deviations * weights[:, None] @ deviations.mT


class Proposal(NamedTuple):
    """The mixtures of several subjects."""

    weights: FloatArray  # (subject, component)
    means: FloatArray  # (subject, component, parameter)
    cholesky: FloatArray  # (subject, component, parameter, parameter), of the scale matrices

    @classmethod
    def from_moments(
        cls, probabilities: FloatArray, means: FloatArray, covariances: FloatArray
    ) -> Proposal:
        """Add the population's component, and keep a minimum weight on each of the others."""
        subject_count, component_count, size = means.shape
        free_weight = 1 - POPULATION_WEIGHT - component_count * MIN_COMPONENT_WEIGHT
        # Chains enter and leave a rare mode at a rate that grows with its weight.
        tempered = np.sqrt(probabilities)
        weights = MIN_COMPONENT_WEIGHT + free_weight * tempered / tempered.sum(
            axis=1, keepdims=True
        )
        identity = np.broadcast_to(np.eye(size), (subject_count, 1, size, size))
        jitter = 1e-12 * np.eye(size) * covariances
        return cls(
            np.hstack([weights, np.full((subject_count, 1), POPULATION_WEIGHT)]),
            np.hstack([means, np.zeros((subject_count, 1, size))]),
            np.hstack([np.linalg.cholesky(SCALE * covariances + jitter), identity]),
        )

    @property
    def degrees_of_freedom(self) -> int:
        return get_degrees_of_freedom(self.means.shape[-1])

    def select_subjects(self, subject_indices: IndexArray) -> Proposal:
        """Return the mixtures of the distinct, sorted `subject_indices`."""
        if len(subject_indices) == len(self.weights):
            return self
        return Proposal(*(array[subject_indices] for array in self))

    def draw_points(self, particle_count: int, generator: np.random.Generator) -> FloatArray:
        """Draw `particle_count` independent points for each subject."""
        subject_count, _, size = self.means.shape
        shape = (subject_count, particle_count)
        points = generator.standard_normal((subject_count, size, particle_count))
        half_degrees = self.degrees_of_freedom / 2
        multipliers = np.sqrt(half_degrees / generator.standard_gamma(half_degrees, shape))
        scale_noise(points, multipliers, generator.random(shape), *self)
        return points

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Return the log density at `points`, with shape (subject, particle)."""
        degrees = self.degrees_of_freedom
        size = points.shape[1]
        log_normalizer = math.lgamma((degrees + size) / 2) - math.lgamma(degrees / 2)
        log_normalizer -= size / 2 * math.log(degrees * math.pi)
        densities = compute_weighted_densities(points, *self, degrees)
        return np.log(densities.sum(axis=1)) + log_normalizer

    def refit_components(
        self, points: FloatArray, weights: FloatArray, inflation: FloatArray
    ) -> Proposal:
        """Take EM steps on `points`, whose `weights` sum to 1 for each subject.

        `inflation`, of shape (subject, parameter), is the relative variance to add along each
        parameter's regression line. A component with few draws keeps its moments, so that a rare
        mode is not forgotten.
        """
        proposal = self
        size = self.means.shape[-1]
        sample_sizes = 1 / np.vecdot(weights, weights)
        previous = self.cholesky @ self.cholesky.mT / SCALE
        for step in range(EM_STEP_COUNT):
            densities = compute_weighted_densities(points, *proposal, self.degrees_of_freedom)
            shares = densities[:, :-1] + 1e-300
            shares *= (weights / shares.sum(axis=1))[:, None]
            probabilities = shares.sum(axis=-1) + 1e-300
            counts = sample_sizes[:, None] * probabilities
            gains = counts / (counts + PRIOR_DRAWS * size)
            means = self.means[:, :-1].copy()
            covariances = previous[:, :-1].copy()
            for c, gain in enumerate(gains.T[..., None]):
                mean, covariance = compute_moments(points, shares[:, c] / probabilities[:, c, None])
                if step == EM_STEP_COUNT - 1:
                    factors = inflation / (covariance.diagonal(0, 1, 2) + 1e-300)
                    covariance += covariance * factors[:, None] @ covariance
                means[:, c] += gain * (mean - means[:, c])
                covariances[:, c] += gain[..., None] * (covariance - covariances[:, c])
            proposal = Proposal.from_moments(probabilities, means, covariances)
        return proposal
