"""Payoffs that depend only on the option and on a known context, such as the correct option."""

from dataclasses import dataclass

import numpy as np

from ...utils.types import FloatArray, IndexArray
from .observations import (
    PRIOR_COUNT,
    DonorPools,
    Observations,
    count_free_probabilities,
    normalize_counts,
)


@dataclass(frozen=True, eq=False)
class PooledPayoffs:
    """Payoffs that are pooled within each value of `context`, of shape (subject, time)."""

    score: float
    probabilities: FloatArray
    description: str
    pools: DonorPools
    context: IndexArray

    def draw_payoffs(self, generator: np.random.Generator) -> FloatArray:
        return self.pools.draw_from_classes(self.context[None], generator)


def fit_pooled_payoffs(
    observations: Observations, context: IndexArray, description: str
) -> PooledPayoffs:
    """Pool each option's rewards within each value of `context`, of shape (subject, time)."""
    observed_context = context[observations.subject, observations.time]
    context_count = int(context.max()) + 1
    pool = observed_context * observations.option_count + observations.option
    counts = observations.count_bins(pool, context_count * observations.option_count)
    probabilities = normalize_counts(counts)[pool, observations.bin]
    log_likelihood = np.log(probabilities).sum()
    score = log_likelihood - observations.compute_penalty(count_free_probabilities(counts))
    pools = DonorPools.from_weights(observations, np.eye(context_count)[observed_context])
    return PooledPayoffs(score, probabilities, description, pools, context)


def score_decks(observations: Observations) -> float:
    """Score the model in which a reward depends on how often the subject has chosen that option.

    Each reward is predicted from the other subjects' rewards at the same draw of the option.
    """
    draw_index = observations.times_by_option.cumcount().to_numpy()
    pool = draw_index * observations.option_count + observations.option
    counts = observations.count_bins(pool, pool.max() + 1)
    matches = counts[pool, observations.bin] - 1 + observations.prior_counts
    log_likelihood = np.log(matches / (counts.sum(axis=1)[pool] - 1 + PRIOR_COUNT)).sum()
    return log_likelihood - observations.compute_penalty(observations.prior_parameter_count + 1)
