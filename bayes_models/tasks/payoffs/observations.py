"""The input of the payoff models, with their shared penalty and weighted resampling."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd

from ...utils.types import FloatArray, IndexArray

MAX_BIN_COUNT = 12
MIN_DONOR_WEIGHT = 1e-6
PRIOR_COUNT = 2.0  # This weights an option's overall distribution in a held-out prediction.


class PayoffModel(Protocol):
    """A fitted model of every option's payoff on every trial."""

    @property
    def score(self) -> float:
        """The log-likelihood of the observed rewards, less the penalty for its parameters."""

    @property
    def probabilities(self) -> FloatArray:
        """The predicted probability of each observation's bin."""

    @property
    def description(self) -> str:
        """How rewards are pooled, as the end of a sentence."""

    def draw_payoffs(self, generator: np.random.Generator) -> FloatArray:
        """Return payoffs of shape (option_count, subject_count, time_count)."""


@dataclass(frozen=True, eq=False)
class Observations:
    """The rewarded trials of subjects who had the same number of options, sorted by time index."""

    subject: IndexArray
    time: IndexArray
    option: IndexArray
    reward: FloatArray
    subject_count: int
    option_count: int
    session_of_time: IndexArray  # This is non-decreasing, of shape (time_count,).

    @property
    def time_count(self) -> int:
        return len(self.session_of_time)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.option_count, self.subject_count, self.time_count

    @cached_property
    def bin(self) -> IndexArray:
        """The quantile bin of each reward. Ranks make the fit independent of unit and origin."""
        values, codes, counts = np.unique(self.reward, return_inverse=True, return_counts=True)
        bin_count = min(MAX_BIN_COUNT, 2 + int(len(self.reward) ** 0.25))
        if len(values) <= bin_count:
            return codes
        midranks = (counts.cumsum() - counts / 2) / counts.sum()
        return np.unique((bin_count * midranks).astype(int), return_inverse=True)[1][codes]

    @cached_property
    def bin_count(self) -> int:
        return int(self.bin.max()) + 1

    @cached_property
    def option_counts(self) -> IndexArray:
        """Counts of shape (option_count, bin_count)."""
        return self.count_bins(self.option, self.option_count)

    @cached_property
    def prior_counts(self) -> FloatArray:
        """The pseudo-count of each observation's bin, for held-out predictions."""
        return PRIOR_COUNT * normalize_counts(self.option_counts)[self.option, self.bin]

    @cached_property
    def prior_parameter_count(self) -> int:
        return count_free_probabilities(self.option_counts)

    @cached_property
    def times_by_option(self) -> pd.api.typing.SeriesGroupBy:
        """The time indices at which each subject chose each option."""
        return pd.Series(self.time).groupby([self.subject, self.option])

    def count_bins(self, pool: IndexArray, pool_count: int) -> IndexArray:
        """Return counts of shape (pool_count, bin_count), given each observation's pool index."""
        flat_indices = pool * self.bin_count + self.bin
        return np.bincount(flat_indices, minlength=pool_count * self.bin_count).reshape(
            pool_count, -1
        )

    def compute_penalty(self, parameter_count: float) -> float:
        """Return the penalty of the Bayesian information criterion, in log-likelihood units."""
        return parameter_count * np.log(len(self.reward)) / 2


def count_free_probabilities(counts: FloatArray | IndexArray) -> int:
    """Count the parameters of categorical distributions (last axis), ignoring empty categories."""
    return int(np.maximum((counts > 0.5).sum(axis=-1) - 1, 0).sum())


def normalize_counts(counts: FloatArray | IndexArray) -> FloatArray:
    """Return strictly positive probabilities along the last axis."""
    smoothed = counts + 1e-3
    return smoothed / smoothed.sum(axis=-1, keepdims=True)


def draw_categories(weights: FloatArray, generator: np.random.Generator) -> IndexArray:
    """Draw one index along the last axis, with probability proportional to `weights`."""
    cumulative = weights.cumsum(axis=-1)
    thresholds = generator.random(weights.shape[:-1]) * cumulative[..., -1]
    return (cumulative[..., :-1] <= thresholds[..., None]).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class DonorPools:
    """Observed rewards, weighted once per latent class, for resampling by inverse CDF.

    A payoff is always a reward that the same option was observed to pay.

    Attributes
    ----------
    rewards : ndarray of shape (observation,)
        The rewards, sorted by option and then by time index.
    cumulative_weights : ndarray of shape (class * observation + 1,)
        The cumulative sum of the flattened weights, with a leading 0.
    offsets : ndarray of shape (class, option, time_count + 1)
        The cumulative weight before each time index.
    """

    rewards: FloatArray
    cumulative_weights: FloatArray
    offsets: FloatArray

    @classmethod
    def from_weights(cls, observations: Observations, weights: FloatArray) -> DonorPools:
        """Build the pools from `weights` of shape (observation, class)."""
        order = np.argsort(observations.option, kind="stable")
        cumulative = np.append(0, (weights[order].T + MIN_DONOR_WEIGHT).cumsum())
        stride = observations.time_count + 1
        keys = (observations.option * stride + observations.time)[order]
        indices = np.searchsorted(keys, np.arange(observations.option_count * stride))
        class_starts = len(order) * np.arange(weights.shape[1])
        offsets = cumulative[class_starts[:, None, None] + indices.reshape(-1, stride)]
        return cls(observations.reward[order], cumulative, offsets)

    def draw_rewards(
        self, lower: FloatArray, upper: FloatArray, generator: np.random.Generator
    ) -> FloatArray:
        """Draw one reward between each pair of cumulative weights `lower` and `upper`."""
        points = np.minimum(generator.uniform(lower, upper), np.nextafter(upper, 0))
        indices = np.searchsorted(self.cumulative_weights, points, side="right") - 1
        return self.rewards[indices % len(self.rewards)]

    def draw_from_classes(self, classes: IndexArray, generator: np.random.Generator) -> FloatArray:
        """Draw from all trials, given `classes` of shape (option_count or 1, subject, time)."""
        options = np.arange(self.offsets.shape[1])[:, None, None]
        lower = self.offsets[classes, options, 0]
        return self.draw_rewards(lower, self.offsets[classes, options, -1], generator)
