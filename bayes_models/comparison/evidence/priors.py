"""The prior of a tested value on its link scale, which is symmetric about the null value 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import betaln, polygamma

from ...numerics.log_means import LogEstimate
from ...utils.types import FloatArray

# In robust SDs. For a normal density, this smoothing biases the estimate by 0.5%.
KERNEL_BANDWIDTH = 0.1


class ValuePrior(NamedTuple):
    """The log density at 0, the SD, and the log density up to a constant."""

    log_null_density: LogEstimate
    sd: float
    compute_log_density: Callable[[FloatArray], FloatArray]

    def compute_log_ratios(self, values: FloatArray, width: float) -> FloatArray:
        """Return the log ratio at `values` of a prior `width` times as wide to this prior."""
        rescaled = self.compute_log_density(values / width) - np.log(width)
        return rescaled - self.compute_log_density(values)


def make_normal_prior(sd: float) -> ValuePrior:
    """Return the prior of a linear function of group means or regression coefficients."""
    distribution = stats.norm(0, sd)
    return ValuePrior(LogEstimate(float(distribution.logpdf(0)), 0.0), sd, distribution.logpdf)


def make_correlation_prior(dimension: int) -> ValuePrior:
    """Return the prior of Fisher's z of one correlation among `dimension` under LKJ(1)."""
    shape = dimension / 2
    return ValuePrior(
        LogEstimate(-float(betaln(shape, 0.5)), 0.0),
        float(np.sqrt(polygamma(1, shape) / 2)),
        lambda z: -2 * shape * np.logaddexp(z, -z),
    )


def estimate_prior(draws: FloatArray) -> ValuePrior:
    """Estimate the prior from its `draws`: by a kernel at 0, and elsewhere as a Student t."""
    scale = float(stats.iqr(draws, scale="normal"))
    kernel_values = stats.norm.pdf(draws, scale=KERNEL_BANDWIDTH * scale)
    density = kernel_values.mean()
    degrees_of_freedom, _, t_scale = stats.t.fit(draws, 5, floc=0, scale=scale)
    return ValuePrior(
        LogEstimate(float(np.log(density)), float(stats.sem(kernel_values) / density)),
        float(draws.std()),
        stats.t(degrees_of_freedom, 0, t_scale).logpdf,
    )
