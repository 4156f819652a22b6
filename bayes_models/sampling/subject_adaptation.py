"""The fitting of subjects' proposals and of the joint move's transform, at states of the chains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..utils.types import BoolArray, FloatArray
from .ensemble import Proposals, draw_ensemble
from .joint import Transform
from .target import Block, State, Target

# Subjects' posteriors are sampled anew at this many states, with this many particles at each.
STATE_COUNT = 32
PARTICLE_COUNT = 16
GRADIENTS_PER_STATE = 2
# A parameter is non-centred if that brings its proposals closer by this many nats per subject, and
# if subjects' posteriors keep this share of the population's variance.
MIN_NONCENTRED_GAIN = 0.25
MIN_NONCENTRED_SHARE = 0.5
# A centred proposal is widened by this multiple of the variance of the log spread. Otherwise a
# chain would stall where the spread is large, because no particle would reach its subjects.
INFLATION = 10.0
MAX_INFLATION = 1.5


class BlockSample(NamedTuple):
    """Weighted particles of one block, and the populations under which they were drawn."""

    points: FloatArray  # (subject, parameter, state, particle)
    log_weights: FloatArray  # (subject, state, particle)
    means: FloatArray  # (subject, parameter, state, 1)
    sds: FloatArray  # (subject, parameter, state, 1)

    @property
    def weights(self) -> FloatArray:
        """The weights, of shape (subject, draw). Each state has the same total."""
        subject_count, state_count, _ = self.log_weights.shape
        return softmax(self.log_weights, axis=-1).reshape(subject_count, -1) / state_count

    def standardize_points(self, means: FloatArray, sds: FloatArray) -> FloatArray:
        """Return the standard scores of the points, with shape (subject, parameter, draw)."""
        return ((self.points - means) / sds).reshape(*self.points.shape[:2], -1)

    def resample_points(self, generator: np.random.Generator) -> FloatArray:
        """Draw without replacement, which gives distinct points even if one has all the weight."""
        ranks = np.argsort(self.log_weights + generator.gumbel(size=self.log_weights.shape))
        selected = np.take_along_axis(self.points, ranks[:, None, :, -GRADIENTS_PER_STATE:], -1)
        return selected.reshape(*self.points.shape[:2], -1)


def sample_block(
    target: Target,
    block: Block,
    proposals: Proposals,
    states: Sequence[State],
    generator: np.random.Generator,
) -> BlockSample:
    """Draw an ensemble for `block` around each of `states`."""
    points = []
    log_weights = []
    moments = []
    for state in states:
        population = target.compute_population(state.position)
        ensemble = draw_ensemble(
            target,
            proposals,
            state,
            population,
            subject_indices=target.subject_indices,
            block_indices=[target.blocks.index(block)],
            particle_count=PARTICLE_COUNT,
            generator=generator,
        )
        points.append(ensemble.points[:, block.columns])
        log_weights.append(ensemble.weigh_points(population)[1][:, block.component_index])
        moments.append(target.get_moments(population))
    means, sds = np.stack(moments, axis=-1)[:, :, block.columns, :, None]
    return BlockSample(np.stack(points, axis=2), np.stack(log_weights, axis=1), means, sds)


def compute_prior_shares(sample: BlockSample, precision: FloatArray) -> FloatArray:
    """Return the share of a small population variance that each subject's posterior keeps.

    `precision` is the likelihood's, of shape (subject, parameter, parameter).
    """
    sds = np.quantile(sample.sds[..., 0], 0.25, axis=-1)
    scaled = sds[..., None] * precision * sds[:, None]
    return np.linalg.inv(np.eye(sds.shape[1]) + scaled).diagonal(0, 1, 2)


def choose_noncentred(sample: BlockSample, prior_shares: FloatArray) -> BoolArray:
    """Return for which parameters a proposal that follows the population would fit better."""
    weights = sample.weights
    centred = sample.standardize_points(sample.means.mean(axis=2, keepdims=True), np.ones(1))
    noncentred = sample.standardize_points(sample.means, sample.sds)
    log_sds = [
        np.log(np.matvec((x - np.matvec(x, weights)[..., None]) ** 2, weights) + 1e-300) / 2
        for x in (centred, noncentred)
    ]
    gain = log_sds[0] - log_sds[1] - np.log(sample.sds).mean(axis=(2, 3))
    # Variances overstate the gain where modes are narrow and far apart, unlike the curvature.
    is_weak = prior_shares.mean(axis=0) > MIN_NONCENTRED_SHARE
    return is_weak & (gain.mean(axis=0) > MIN_NONCENTRED_GAIN)


def adapt_subjects(
    target: Target, proposals: Proposals, states: Sequence[State], generator: np.random.Generator
) -> tuple[Proposals, Transform]:
    """Refit `proposals`, and fit a transform, to an ensemble around each of `states`."""
    is_noncentred = np.zeros_like(proposals.is_noncentred)
    transform = Transform.create_empty(target)
    refitted = []
    for block, proposal in zip(target.blocks, proposals.blocks, strict=True):
        columns = block.columns
        sample = sample_block(target, block, proposals, states, generator)
        transform.fit_block(target, block, sample.resample_points(generator))
        prior_shares = compute_prior_shares(sample, transform.precision[columns, columns].T)
        is_noncentred[columns] = mask = choose_noncentred(sample, prior_shares)
        means, sds = (
            np.where(mask[:, None, None], current, fixed[:, columns, None, None])
            for current, fixed in [(sample.means, proposals.means), (sample.sds, proposals.sds)]
        )
        inflation = INFLATION * prior_shares**2 * np.log(sample.sds).var(axis=(2, 3)) * ~mask
        points = sample.standardize_points(means, sds)
        refitted.append(
            proposal.refit_components(points, sample.weights, inflation.clip(0, MAX_INFLATION))
        )
    return proposals._replace(blocks=tuple(refitted), is_noncentred=is_noncentred), transform
