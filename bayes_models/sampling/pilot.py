"""A fast approximation to the posterior, which gives the first proposals and the initial states.

It alternates a search for each subject's modes, importance sampling around them, and EM steps for
the groups. No result depends on its accuracy, but particles rarely reach a mode that it misses.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ..kernel.cache import disable_gc
from ..utils.types import FloatArray
from .ensemble import Proposals
from .laplace import MODE_COUNT, Modes, find_modes
from .proposal import Proposal
from .target import Block, State, Target

RANDOM_START_COUNTS = (4, 2, 6)  # per subject, in each round of the mode search
# The last round also starts at the group's mean, and this many SDs from it along each axis. An
# outlier in one parameter often has a second explanation in another.
AXIS_START_DISTANCE = 4.0
IMPORTANCE_DRAW_COUNT = 192
EM_STEP_COUNT = 8


class ImportanceSample(NamedTuple):
    """Points for one block, with the log ratio of their likelihood to their proposal density."""

    points: FloatArray  # (subject, parameter, draw)
    log_ratios: FloatArray  # (subject, draw)


class Pilot:
    """A point estimate of the hyperparameters, and proposals around each subject's modes."""

    proposals: Proposals

    def __init__(self, target: Target, generator: np.random.Generator) -> None:
        self.target = target
        self.generator = generator
        self.hierarchy = hierarchy = target.hierarchy
        group_count = len(hierarchy.groups.labels)
        component_count = len(hierarchy.components)
        sds = np.hypot(hierarchy.get_prior_values("sd"), hierarchy.get_prior_values("spread"))
        self.coefficients = hierarchy.regression.prior_mean
        self.sds = np.tile(sds, (group_count, 1))
        self.frequency = np.full((group_count, component_count), 1 / component_count)
        self.responsibilities = self.frequency[target.group_indices]
        self.modes = self.compute_prior()[0][:, None]  # (subject, mode, parameter)

    def compute_prior(self) -> tuple[FloatArray, FloatArray]:
        """Return the estimated means and SDs, each of shape (subject, parameter)."""
        means = self.hierarchy.regression.compute_means(self.coefficients)
        return means, self.sds[self.target.group_indices]

    def search_block(self, block: Block, round_index: int) -> Proposal:
        """Optimise from the previous modes, and from the new starts of round `round_index`."""
        subject_indices = block.term.subject_indices
        mean, sd = (x[subject_indices, block.columns] for x in self.compute_prior())
        size = mean.shape[1]
        scales = np.resize([1.5, 3.0], RANDOM_START_COUNTS[round_index])[:, None]
        offsets = self.generator.normal(0, scales, (len(mean), len(scales), size))
        if round_index == len(RANDOM_START_COUNTS) - 1:
            axes = AXIS_START_DISTANCE * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
            offsets = np.hstack([offsets, np.tile(axes, (len(mean), 1, 1))])
        previous = (self.modes[subject_indices, :, block.columns] - mean[:, None]) / sd[:, None]
        group_sizes = self.hierarchy.groups.sizes[self.target.group_indices[subject_indices]]
        found = find_modes(block.term, mean, sd, np.hstack([previous, offsets]), group_sizes)
        # A subject who lacks the task has the population's distribution.
        shape = (len(self.modes), MODE_COUNT)
        identity = np.tile(np.eye(size), (*shape, 1, 1))
        modes = Modes(np.full(shape, 1 / MODE_COUNT), np.zeros((*shape, size)), identity)
        for array, values in zip(modes, found, strict=True):
            array[subject_indices] = values
        return Proposal.from_moments(*modes)

    def search_modes(self, round_index: int) -> list[ImportanceSample]:
        """Update the modes and the proposals, and return a sample from each block's proposal."""
        target = self.target
        means, sds = self.compute_prior()
        proposals = tuple(self.search_block(block, round_index) for block in target.blocks)
        self.proposals = Proposals(proposals, means, sds, np.zeros(means.shape[1], dtype=bool))
        offsets = np.concatenate([proposal.means[:, :-1] for proposal in proposals], axis=-1)
        self.modes = means[:, None] + sds[:, None] * offsets
        samples = []
        for block, proposal in zip(target.blocks, proposals, strict=True):
            scale = sds[:, block.columns, None]
            standardized = proposal.draw_points(IMPORTANCE_DRAW_COUNT, self.generator)
            points = means[:, block.columns, None] + scale * standardized
            log_proposal = proposal.compute_log_density(standardized) - np.log(scale).sum(axis=1)
            log_likelihood = block.compute_batches(points, target.subject_indices)
            samples.append(ImportanceSample(points, log_likelihood - log_proposal))
        return samples

    def run_em_step(self, samples: list[ImportanceSample]) -> None:
        """Update the estimate from `samples`. A pseudo-count of 1 per group keeps SDs positive."""
        hierarchy = self.hierarchy
        membership = hierarchy.groups.members.T
        prior_means, prior_sds = self.compute_prior()
        means, variances, counts = np.zeros((3, *prior_means.shape))
        log_joint = np.log(self.frequency)[self.target.group_indices] + self.target.constant_terms
        for block, (points, log_ratios) in zip(self.target.blocks, samples, strict=True):
            sd = prior_sds[:, block.columns]
            deviations = points - prior_means[:, block.columns, None]
            squares = deviations**2
            log_weights = log_ratios - 0.5 * np.vecmat(sd**-2, squares)
            weights = softmax(log_weights, axis=1)
            shift = np.matvec(deviations, weights)
            means[:, block.columns] = prior_means[:, block.columns] + shift
            variances[:, block.columns] = np.matvec(squares, weights) - shift**2
            counts[block.term.subject_indices, block.columns] = 1
            log_normalizer = np.log(np.sqrt(2 * np.pi) * sd).sum(axis=1) + np.log(points.shape[-1])
            log_joint[:, block.component_index] += logsumexp(log_weights, axis=1) - log_normalizer
        self.responsibilities = softmax(log_joint, axis=1)
        counts *= self.responsibilities[:, self.target.column_components]
        self.frequency = softmax(np.log(1 + membership @ self.responsibilities), axis=1)
        self.coefficients = hierarchy.regression.estimate_coefficients(means, counts / prior_sds**2)
        squares = variances + (means - hierarchy.regression.compute_means(self.coefficients)) ** 2
        pseudo_variance = (hierarchy.get_prior_values("spread") / 2) ** 2
        sum_of_squares = membership @ (counts * squares) + pseudo_variance
        self.sds = np.sqrt(sum_of_squares / (membership @ counts + 1))

    def draw_state(self, chain_index: int) -> State:
        """Draw an overdispersed state. Chains start in different modes, which R-hat can reveal."""
        generator = self.generator
        groups = self.hierarchy.groups
        regression = self.hierarchy.regression
        pooled_sds = np.exp(np.log(self.sds).mean(axis=0))
        assignment = regression.assignment
        coefficients_per_group = assignment @ assignment.sum(axis=0) / len(self.sds)
        scales = 0.5 * (assignment @ pooled_sds) / np.sqrt(np.maximum(coefficients_per_group, 1))
        coefficients = generator.normal(self.coefficients, scales)
        log_frequency = np.log(self.frequency)
        frequency_logits = log_frequency - log_frequency.mean(axis=1, keepdims=True)
        values = {
            "regression": coefficients,
            "group_mean": (groups.members / groups.sizes).T
            @ regression.compute_means(coefficients),
            "pooled_spread": generator.normal(np.log(pooled_sds), 0.3),
            "spread_offset": generator.normal(size=self.sds.shape),
            "frequency": generator.normal(frequency_logits, 0.3)[:, :-1],
        }
        if variable := self.target.layout.get("partial_correlation"):
            values[variable.name] = generator.normal(0, 0.5, variable.shape)
        position = np.concatenate([values[name] for name in self.target.layout], axis=None)
        subjects = self.modes[:, chain_index % MODE_COUNT].copy()
        return State(position, subjects, self.responsibilities.argmax(axis=1))


@disable_gc()
@np.errstate(all="ignore")  # The search visits points where a model overflows, and drops them.
def run_pilot(target: Target, generator: np.random.Generator) -> Pilot:
    """Approximate the posterior of `target` by Monte Carlo EM."""
    pilot = Pilot(target, generator)
    for round_index in range(len(RANDOM_START_COUNTS)):
        samples = pilot.search_modes(round_index)
        for _ in range(EM_STEP_COUNT):
            pilot.run_em_step(samples)
    return pilot
