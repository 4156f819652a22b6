"""A model's marginal likelihood, by bridge sampling over the hyperparameters alone."""

import numpy as np

from ...hierarchy.hyperparameters import HyperparameterModel
from ...numerics.log_means import BLOCK_COUNT, LogEstimate, estimate_bridge
from ...numerics.normal_copula import NormalCopula
from ...posterior.posterior import Posterior
from ...utils.parallel import map_numeric_in_threads
from ...utils.progress import Progress
from ...utils.types import FloatArray, IndexArray
from .pools import MIN_REFINED_DRAWS, SubjectPool, count_trials, select_draws

MAX_DRAWS = 2048
TARGET_MCSE = 0.15
# The variance of the estimate is proportional to the number of subjects over that of the samples.
SAMPLES_PER_SUBJECT = 3
MIN_SAMPLE_COUNT = 256
MAX_SAMPLE_COUNT = 4096
# More samples are taken while the trials times the samples of all blocks stay below this.
MAX_TRIAL_EVALUATIONS = 1e9


def draw_proposals(
    positions: FloatArray, draw_indices: IndexArray, generator: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return the draws `draw_indices` and as many proposals, and the proposal's log density.

    The results have shape (2, draw, ...). Each block's proposal is fitted to the other blocks,
    because a proposal that is fitted to the same draws biases the estimate.
    """
    points = []
    log_densities = []
    for indices in np.split(draw_indices, BLOCK_COUNT):
        others = np.delete(positions, slice(indices[0], indices[-1] + 1), axis=0)
        proposal = NormalCopula.from_draws(others)
        points.append([positions[indices], proposal.sample_points(len(indices), generator)])
        log_densities.append([np.atleast_1d(proposal.compute_log_density(x)) for x in points[-1]])
    return np.concatenate(points, axis=1), np.concatenate(log_densities, axis=1)


def estimate_log_evidence(posterior: Posterior, seed: int | None = None) -> LogEstimate:
    """Return the log probability of the data under the model and priors of `posterior`."""
    posterior.validate_unextended()
    model = HyperparameterModel(posterior.hierarchy)
    generator = posterior.make_generator(seed)
    draw_indices = select_draws(posterior, MAX_DRAWS, generator)
    positions = posterior.internals["position"].to_numpy()
    points, log_proposal = draw_proposals(positions, draw_indices, generator)
    log_prior_ratios = np.array([model.compute_log_priors(x)[1] for x in points]) - log_proposal
    targets, proposals = map(model.compute_population, points)
    subject_count = len(posterior.data.subjects)

    def run_bridge(sample_count: int) -> LogEstimate:
        generators = generator.spawn(subject_count)

        def integrate_subject(index: int) -> list[FloatArray]:
            pool = SubjectPool.from_posterior(
                posterior, index, draw_indices, sample_count, generators[index]
            )
            return [
                pool.compute_log_likelihood(targets, include_own=True),
                pool.compute_log_likelihood(proposals, include_own=False),
            ]

        log_likelihoods = map_numeric_in_threads(integrate_subject, range(subject_count))
        log_ratios = log_prior_ratios + np.sum(log_likelihoods, axis=0)
        return estimate_bridge(*np.nan_to_num(log_ratios, nan=-np.inf))

    affordable_count = MAX_TRIAL_EVALUATIONS / (count_trials(posterior) * BLOCK_COUNT)
    max_count = int(np.clip(affordable_count, 4 * MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT))
    sample_count = max(MIN_SAMPLE_COUNT, SAMPLES_PER_SUBJECT * subject_count)
    with Progress("Evidence", posterior.sampling.requested_options["progress"]) as progress:
        while True:
            sample_count = min(sample_count, max_count)
            progress.show_stage(f"{BLOCK_COUNT * sample_count:,} samples a person")
            estimate = run_bridge(sample_count)
            is_final = 2 * sample_count > max_count or len(positions) < MIN_REFINED_DRAWS
            if estimate.mcse <= TARGET_MCSE or is_final:
                return estimate
            sample_count *= 4
