"""Sequential Monte Carlo for one subject, whose prior is a mixture over the population's draws.

A particle is a parameter vector with the index of a population draw. The likelihood is raised to
a power that grows from 0 to 1, so that particles reach every mode that the prior covers.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ...hierarchy.likelihood import MixtureComponent
from ...hierarchy.population import PopulationDraws
from ...kernel.normal_weights import sum_normal_weights
from ...numerics.moment_matching import compute_log_mean_exp
from ...numerics.student_t import compute_t_log_density, sample_t
from ...utils.types import BoolArray, FloatArray, IndexArray

PARTICLE_COUNT = 512
MIN_RELATIVE_ESS = 0.4
# The candidates for an increase of the power, as proportions of what remains.
STEP_PROPORTIONS = 2.0 ** -np.arange(0, 20, 0.5)
MAX_STAGES = 100
# Moves continue until a particle has made this many on average, before and at the full power.
STAGE_MOVE_COUNT = 0.7
FINAL_MOVE_COUNT = 2.0
MAX_SWEEPS = 30
# A Student t has a larger variance than its scale matrix.
PROPOSAL_VARIANCE_RATIO = 0.8
EVIDENCE_SAMPLE_COUNT = 2048


class Particles(NamedTuple):
    """Unconstrained parameters of one component, each with its population draw."""

    points: FloatArray  # (particle, parameter)
    draw_indices: IndexArray
    log_likelihood: FloatArray

    def select_rows(self, is_selected: BoolArray, other: Particles) -> Particles:
        """Return these particles where `is_selected`, and `other` elsewhere."""
        pairs = zip(self, other, strict=True)
        return Particles(*(np.where(is_selected, x.T, y.T).T for x, y in pairs))


def fit_proposal(points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the location and the Cholesky factor of a Student-t proposal for `points`."""
    scale = PROPOSAL_VARIANCE_RATIO * np.atleast_2d(np.cov(points.T))
    return points.mean(axis=0), np.linalg.cholesky(scale + np.diag(1e-6 * np.diag(scale) + 1e-20))


def choose_power_step(log_likelihood: FloatArray, remaining: float) -> float:
    """Return the largest candidate for the increase of the power that keeps `MIN_RELATIVE_ESS`."""
    for step in remaining * STEP_PROPORTIONS:
        weights = np.exp(step * (log_likelihood - log_likelihood.max()))
        if weights.sum() ** 2 >= MIN_RELATIVE_ESS * len(weights) * (weights @ weights):
            break
    return float(step)


@dataclass(frozen=True, eq=False)
class TemperedSampler:
    """Samples the parameters of the subject `subject_index` in one mixture component."""

    population: PopulationDraws
    subject_index: int
    component_index: int
    component: MixtureComponent
    generator: np.random.Generator

    @cached_property
    def columns(self) -> IndexArray:
        return np.arange(self.component.columns.start, self.component.columns.stop)

    @cached_property
    def group_index(self) -> int:
        return self.population.groups.group_indices[self.subject_index]

    @cached_property
    def means(self) -> FloatArray:
        return self.population.compute_subject_means([self.subject_index])[:, 0, self.columns]

    @cached_property
    def log_frequency(self) -> FloatArray:
        return self.population.log_frequency[:, self.group_index, self.component_index]

    def compute_log_prior(self, points: FloatArray, draw_indices: IndexArray) -> FloatArray:
        precision, log_normalizer = self.population.compute_precision(
            self.group_index, self.columns
        )
        deviations = points - self.means[draw_indices]
        squared_distance = np.vecdot(deviations, np.matvec(precision[draw_indices], deviations))
        return (log_normalizer + self.log_frequency)[draw_indices] - squared_distance / 2

    def compute_log_likelihood(self, points: FloatArray) -> FloatArray:
        return self.component.compute_batches(points.T[None], np.array([self.subject_index]))[0]

    def evaluate_points(self, points: FloatArray, draw_indices: IndexArray) -> Particles:
        return Particles(points, draw_indices, self.compute_log_likelihood(points))

    def propose_points(
        self, points: FloatArray, is_independent: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Return Student-t or differential-evolution proposals, and their log Hastings ratios."""
        count, dimension = points.shape
        if not is_independent:
            first, second = self.generator.integers(count, size=(2, count))
            scales = self.generator.uniform(0.1, 2, (count, 1)) / np.sqrt(dimension)
            return points + scales * (points[first] - points[second]), np.zeros(count)
        mean, cholesky = fit_proposal(points)
        proposals = sample_t(count, mean, cholesky, self.generator)
        current, proposed = compute_t_log_density(np.array([points, proposals]), mean, cholesky)
        return proposals, current - proposed

    def move_particles(self, particles: Particles, power: float, move_count: float) -> Particles:
        """Alternate Metropolis moves of the population draws and of the points."""
        for sweep in range(MAX_SWEEPS):
            points, draw_indices, _ = particles
            thresholds = -self.generator.standard_exponential((2, len(points)))
            new_indices = self.generator.integers(len(self.population), size=len(points))
            log_priors = [self.compute_log_prior(points, x) for x in (new_indices, draw_indices)]
            is_swapped = log_priors[0] - log_priors[1] > thresholds[0]
            draw_indices = np.where(is_swapped, new_indices, draw_indices)
            proposals, log_ratio = self.propose_points(points, is_independent=sweep % 3 != 2)
            proposed = self.evaluate_points(proposals, draw_indices)
            log_ratio += self.compute_log_prior(proposals, draw_indices)
            log_ratio -= np.where(is_swapped, *log_priors)
            log_ratio += power * (proposed.log_likelihood - particles.log_likelihood)
            is_accepted = log_ratio > thresholds[1]
            particles = proposed.select_rows(
                is_accepted, particles._replace(draw_indices=draw_indices)
            )
            if (move_count := move_count - is_accepted.mean()) <= 0:
                break
        return particles

    def sample_particles(self) -> Particles:
        """Return particles from the posterior, given that the subject uses this component."""
        draw_indices = self.generator.choice(
            len(self.population), PARTICLE_COUNT, p=softmax(self.log_frequency)
        )
        cholesky = self.population.cholesky[draw_indices, self.group_index]
        noise = self.generator.standard_normal(cholesky.shape[:2])
        points = self.means[draw_indices] + np.matvec(cholesky, noise)[:, self.columns]
        particles = self.evaluate_points(points, draw_indices)
        if not len(self.columns):
            return particles
        remaining = 1.0
        for stage in range(1, MAX_STAGES + 1):
            step = remaining
            if stage < MAX_STAGES:
                step = choose_power_step(particles.log_likelihood, remaining)
            remaining -= step
            log_weights = step * particles.log_likelihood
            quantiles = (np.arange(PARTICLE_COUNT) + self.generator.random()) / PARTICLE_COUNT
            rows = np.searchsorted(softmax(log_weights).cumsum()[:-1], quantiles)
            particles = self.move_particles(
                Particles._make(values[rows] for values in particles),
                1 - remaining,
                STAGE_MOVE_COUNT if remaining else FINAL_MOVE_COUNT,
            )
            if not remaining:
                break
        return particles

    def estimate_log_evidence(self, particles: Particles) -> float:
        """Return the log probability of this component and the data, by importance sampling.

        The product of the mean weights of the stages would be several times noisier.
        """
        if not len(self.columns):
            return float(compute_log_mean_exp(self.log_frequency) + particles.log_likelihood[0])
        mean, cholesky = fit_proposal(particles.points)
        points = sample_t(EVIDENCE_SAMPLE_COUNT, mean, cholesky, self.generator)
        log_ratios = self.compute_log_likelihood(points) - compute_t_log_density(
            points, mean, cholesky
        )
        precision, log_normalizer = self.population.compute_precision(
            self.group_index, self.columns
        )
        log_sums, _ = sum_normal_weights(points, log_ratios, self.means, precision)
        log_terms = log_sums + log_normalizer + self.log_frequency
        return float(compute_log_mean_exp(log_terms) - np.log(EVIDENCE_SAMPLE_COUNT))
