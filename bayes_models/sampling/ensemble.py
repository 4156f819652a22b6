"""Ensembles of particles for each subject, and the population's density given them.

Given the population, subjects are independent. Each keeps their current parameters as particle 0,
and draws the others from a fixed proposal. The population is then updated with the choice of
particle summed out, and each subject chooses a particle in proportion to its weight. This is Gibbs
sampling on an extended space, so it is exact for any proposal and any number of particles. A choice
of particle can cross between a subject's modes, and between the components of a mixture.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..kernel.numba_types.math import compute_exp_nonpositive
from ..utils.types import BoolArray, FloatArray, IndexArray
from .compilation import make_routine
from .nuts import Evaluation
from .proposal import Proposal
from .target import Population, State, Target

LOCAL_PARTICLE_COUNT = 16
# The scale of a local move is log-uniform between these multiples of the proposal's.
LOCAL_SCALE_RANGE = (0.05, 1.0)
SPIKE_SCALE_RANGE = (1e-4, 3.0)


@make_routine
def weigh_particles(
    points: FloatArray,
    log_ratios: FloatArray,
    component_bounds: IndexArray,
    mean_indices: IndexArray,
    group_indices: IndexArray,
    means: FloatArray,
    cholesky: FloatArray,
    log_frequency: FloatArray,
) -> tuple[float, FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return the sum over subjects of the log of their total weight, and the log weights.

    The other results are the gradients of that sum with respect to the last three arguments.
    Component c has the parameters from `component_bounds[c]` up to `component_bounds[c + 1]`.
    """
    subject_count, size, particle_count = points.shape
    component_count = log_ratios.shape[1]
    log_density = 0.0
    log_weights = np.empty(log_ratios.shape)
    means_bar = np.zeros(means.shape)
    cholesky_bar = np.zeros(cholesky.shape)
    log_frequency_bar = np.zeros(log_frequency.shape)
    log_constants = np.empty(log_frequency.shape)
    for group in range(len(cholesky)):
        for c in range(component_count):
            log_constants[group, c] = log_frequency[group, c]
            for i in range(component_bounds[c], component_bounds[c + 1]):
                log_constants[group, c] -= np.log(np.sqrt(2 * np.pi) * cholesky[group, i, i])
    whitened = np.empty((size, particle_count))
    scores = np.empty((size, particle_count))
    weights = np.empty((component_count, particle_count))
    for n in range(subject_count):
        group = group_indices[n]
        max_log_weight = -np.inf
        for c in range(component_count):
            log_constant = log_constants[group, c]
            for k in range(particle_count):
                weights[c, k] = log_ratios[n, c, k] + log_constant
            for i in range(component_bounds[c], component_bounds[c + 1]):
                mean = means[mean_indices[n], i]
                inverse = 1 / cholesky[group, i, i]
                for k in range(particle_count):
                    whitened[i, k] = (points[n, i, k] - mean) * inverse
                for j in range(component_bounds[c], i):
                    entry = cholesky[group, i, j] * inverse
                    if entry != 0:
                        for k in range(particle_count):
                            whitened[i, k] -= entry * whitened[j, k]
                for k in range(particle_count):
                    weights[c, k] -= 0.5 * whitened[i, k] * whitened[i, k]
            for k in range(particle_count):
                log_weights[n, c, k] = weights[c, k]
                max_log_weight = max(max_log_weight, weights[c, k])
        total = 0.0
        for c in range(component_count):
            for k in range(particle_count):
                weights[c, k] = compute_exp_nonpositive(log_weights[n, c, k] - max_log_weight)
                total += weights[c, k]
        log_density += max_log_weight + np.log(total)
        for c in range(component_count):
            probability = 0.0
            for k in range(particle_count):
                probability += weights[c, k]
            log_frequency_bar[group, c] += probability / total
            for i in range(component_bounds[c + 1] - 1, component_bounds[c] - 1, -1):
                inverse = 1 / cholesky[group, i, i]
                for k in range(particle_count):
                    scores[i, k] = weights[c, k] * whitened[i, k] * inverse
                for j in range(i + 1, component_bounds[c + 1]):
                    entry = cholesky[group, j, i] * inverse
                    if entry != 0:
                        product = 0.0
                        for k in range(particle_count):
                            scores[i, k] -= entry * scores[j, k]
                            product += scores[j, k] * whitened[i, k]
                        cholesky_bar[group, j, i] += product / total
                score = 0.0
                product = 0.0
                for k in range(particle_count):
                    score += scores[i, k]
                    product += scores[i, k] * whitened[i, k]
                means_bar[mean_indices[n], i] += score / total
                cholesky_bar[group, i, i] += (product - probability * inverse) / total
    return log_density, log_weights, means_bar, cholesky_bar, log_frequency_bar


class Proposals(NamedTuple):
    """The proposal of each block, for parameters that are standardised by `means` and `sds`.

    A non-centred parameter is standardised by the current population instead, so that its
    particles follow a spread that nears 0. The ensemble move then holds its population constant.
    """

    blocks: tuple[Proposal, ...]
    means: FloatArray  # (subject, parameter)
    sds: FloatArray  # (subject, parameter)
    is_noncentred: BoolArray  # (parameter,)

    def get_standardization(self, target: Target, population: Population) -> list[FloatArray]:
        """Return the location and scale of each subject's parameters under `population`."""
        pairs = zip(target.get_moments(population), (self.means, self.sds), strict=True)
        return [np.where(self.is_noncentred, current, fixed) for current, fixed in pairs]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The particles of the subjects `subject_indices`."""

    target: Target
    subject_indices: IndexArray
    points: FloatArray  # (subject, parameter, particle)
    log_ratios: FloatArray  # (subject, component, particle), of the likelihood to the proposal

    def weigh_points(self, population: Population) -> tuple[float, FloatArray, Population]:
        """Return the log density of `population`, the log weights, and that density's gradient."""
        target = self.target
        log_density, log_weights, *gradient = weigh_particles(
            self.points,
            self.log_ratios,
            target.component_bounds,
            target.mean_indices[self.subject_indices],
            target.group_indices[self.subject_indices],
            *population,
        )
        return log_density, log_weights, Population(*gradient)

    def evaluate_position(self, position: FloatArray) -> Evaluation[tuple]:
        """Return the log posterior of `position`, with it, its population and the log weights."""
        population = self.target.compute_population(position)
        log_density, log_weights, gradient = self.weigh_points(population)
        return Evaluation(
            *self.target.add_log_prior(position, log_density, gradient),
            (position, population, log_weights),
        )

    def select_particles(
        self, state: State, log_weights: FloatArray, generator: np.random.Generator
    ) -> BoolArray:
        """Write a particle for each subject to `state`, and return whether it is a new one."""
        rows = np.arange(len(log_weights))
        flat = log_weights.reshape(len(rows), -1)
        cumulative = np.exp(flat - flat.max(axis=1, keepdims=True)).cumsum(axis=1)
        thresholds = generator.random((len(rows), 1)) * cumulative[:, -1:]
        components, particles = np.divmod(
            np.argmax(cumulative > thresholds, axis=1), self.points.shape[-1]
        )
        is_new = (particles > 0) | (components != state.components[self.subject_indices])
        state.subjects[self.subject_indices] = self.points[rows, :, particles]
        state.components[self.subject_indices] = components
        return is_new


def draw_ensemble(
    target: Target,
    proposals: Proposals,
    state: State,
    population: Population,
    *,
    subject_indices: IndexArray,
    block_indices: Sequence[int],
    particle_count: int,
    generator: np.random.Generator,
) -> Ensemble:
    """Draw particles that differ from `state` in the blocks `block_indices`."""
    current = state.subjects[subject_indices]
    points = current[..., None].repeat(particle_count, axis=-1)
    log_ratios = target.constant_terms[subject_indices, :, None].repeat(particle_count, axis=-1)
    locations, scales = proposals.get_standardization(target, population)
    for index in block_indices:
        block = target.blocks[index]
        proposal = proposals.blocks[index].select_subjects(subject_indices)
        location = locations[subject_indices, block.columns, None]
        scale = scales[subject_indices, block.columns, None]
        standardized = proposal.draw_points(particle_count, generator)
        is_current = state.components[subject_indices] == block.component_index
        kept = (current[:, block.columns, None] - location) / scale
        np.copyto(standardized[..., :1], kept, where=is_current[:, None, None])
        log_proposal = proposal.compute_log_density(standardized) - np.log(scale).sum(axis=1)
        points[:, block.columns] = values = location + scale * standardized
        log_likelihood = block.compute_batches(values, subject_indices)
        log_ratios[:, block.component_index] += log_likelihood - log_proposal
    return Ensemble(target, subject_indices, points, log_ratios)


def draw_local_ensemble(
    target: Target,
    proposals: Proposals,
    state: State,
    population: Population,
    generator: np.random.Generator,
    subject_indices: IndexArray,
    *,
    is_across_spikes: bool,
) -> Ensemble:
    """Draw particles around a random neighbour of `state`, which makes them exchangeable with it.

    This reaches what a proposal covers poorly (Tjelmeland, 2004). If `is_across_spikes`, the
    particles differ along one parameter with spikes, at a scale down to that of a narrow spike.
    """
    particle_count = LOCAL_PARTICLE_COUNT
    count = len(subject_indices)
    points = state.subjects[subject_indices, :, None].repeat(particle_count, axis=-1)
    is_current = state.components[subject_indices, None] == range(len(target.hierarchy.components))
    log_ratios = np.where(is_current, 0.0, -np.inf)[..., None].repeat(particle_count, axis=-1)
    scales = proposals.get_standardization(target, population)[1][subject_indices]
    for block, proposal in zip(target.blocks, proposals.blocks, strict=True):
        has_spikes = target.has_spikes[block.columns]
        if is_across_spikes and not has_spikes.any():
            continue
        shapes = generator.integers(proposal.weights.shape[1] - 1, size=count)
        cholesky = scales[:, block.columns, None] * proposal.cholesky[subject_indices, shapes]
        low, high = SPIKE_SCALE_RANGE if is_across_spikes else LOCAL_SCALE_RANGE
        if is_across_spikes:
            cholesky[
                :, np.arange(len(has_spikes)) != generator.choice(np.flatnonzero(has_spikes))
            ] = 0
        cholesky *= low * (high / low) ** generator.random((count, 1, 1))
        steps = cholesky @ generator.standard_normal((*cholesky.shape[:2], particle_count))
        points[:, block.columns] = values = points[:, block.columns] + (steps - steps[..., :1])
        log_ratios[:, block.component_index] += block.compute_batches(values, subject_indices)
    return Ensemble(target, subject_indices, points, log_ratios)
