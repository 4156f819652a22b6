"""A normal copula with piecewise linear margins, as a proposal for a skewed posterior."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import ndtr

from ..utils.types import FloatArray

KNOTS = np.arange(-2.0, 3.0)  # standard normal scores, one unit apart


@dataclass(frozen=True, eq=False)
class Margins:
    """An increasing map of each coordinate from normal scores, linear between `KNOTS`."""

    quantiles: FloatArray  # (knot, coordinate)

    @classmethod
    def from_draws(cls, draws: FloatArray) -> Margins:
        # The ramp separates quantiles that are tied because a chain did not move.
        ramp = KNOTS[:, None] * (1e-3 * draws.std(axis=0) + 1e-12)
        return cls(np.quantile(draws, ndtr(KNOTS), axis=0) + ramp)

    def _get_segments(self, indices: np.ndarray) -> tuple[FloatArray, FloatArray]:
        starts = np.take_along_axis(self.quantiles, indices, axis=0)
        return starts, np.take_along_axis(self.quantiles, indices + 1, axis=0) - starts

    def to_points(self, scores: FloatArray) -> FloatArray:
        indices = np.digitize(scores, KNOTS[1:-1])
        starts, slopes = self._get_segments(indices)
        return starts + slopes * (scores - KNOTS[indices])

    def to_scores(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the scores of `points`, and the log Jacobian of each row."""
        indices = np.sum(points[:, None] >= self.quantiles[1:-1], axis=1)
        starts, slopes = self._get_segments(indices)
        return KNOTS[indices] + (points - starts) / slopes, -np.log(slopes).sum(axis=1)


@dataclass(frozen=True, eq=False)
class NormalCopula:
    """A distribution whose scores under `margins` are normal with mean 0."""

    margins: Margins
    cholesky: FloatArray

    @classmethod
    def from_draws(cls, draws: FloatArray) -> NormalCopula:
        """Fit `draws`, of shape (draw, coordinate), with noisy correlations shrunk toward 0."""
        margins = Margins.from_draws(draws)
        scores, _ = margins.to_scores(draws)
        covariance = scores.T @ scores / len(draws)
        variances = np.diag(np.diag(covariance) + 1e-6)
        dimension = len(covariance)
        noise = dimension * (dimension - 1) / len(draws)
        shrinkage = np.clip(noise / np.sum((covariance - variances) ** 2), 1e-3, 1)
        return cls(margins, np.linalg.cholesky(covariance + shrinkage * (variances - covariance)))

    def sample_points(self, count: int, generator: np.random.Generator) -> FloatArray:
        noise = generator.standard_normal((count, len(self.cholesky)))
        return self.margins.to_points(noise @ self.cholesky.T)

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        scores, log_jacobian = self.margins.to_scores(points)
        covariance = stats.Covariance.from_cholesky(self.cholesky)
        return stats.multivariate_normal.logpdf(scores, None, covariance) + log_jacobian
