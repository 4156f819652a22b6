"""The widely applicable information criterion of each unit."""

import numpy as np

from ..utils.types import FloatArray
from .moment_matching import compute_log_mean_exp


def compute_waic(log_likelihood: FloatArray, log_predictive: FloatArray) -> dict[str, FloatArray]:
    """Return the elpd and the penalty p of each unit, from arrays of shape (unit, draw).

    If only some of a unit's outcomes are predicted, the penalty is a covariance, which is LOO's
    first-order term.
    """
    deviations = log_likelihood - log_likelihood.mean(axis=-1, keepdims=True)
    penalty = np.vecdot(deviations, log_predictive) / (deviations.shape[-1] - 1)
    return {"elpd": compute_log_mean_exp(log_predictive) - penalty, "p": penalty}
