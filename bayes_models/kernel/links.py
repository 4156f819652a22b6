"""Link codes, and the inverse links from unconstrained to constrained parameter values."""

import math

import numpy as np
from numba.extending import register_jitable
from scipy.special import expit

from ..utils.types import FloatArray, IndexArray
from .numba_types.math import JIT_OPTIONS, compute_logistic_and_derivative

IDENTITY, LOG, LOGIT = range(3)


@register_jitable(**JIT_OPTIONS)
def apply_inverse_link(link: int, unconstrained: float) -> tuple[float, float]:
    """Return the constrained value for the link code `link`, and its derivative."""
    if link == LOGIT:
        return compute_logistic_and_derivative(unconstrained)
    if link == LOG:
        constrained = math.exp(unconstrained)
        return constrained, constrained
    return unconstrained, 1.0


def apply_inverse_links(links: IndexArray, unconstrained: FloatArray) -> FloatArray:
    """Return the constrained values of `unconstrained`, whose last axis has the codes `links`."""
    constrained = np.array(unconstrained, dtype=float)
    with np.errstate(over="ignore"):
        constrained[..., links == LOG] = np.exp(constrained[..., links == LOG])
    constrained[..., links == LOGIT] = expit(constrained[..., links == LOGIT])
    return constrained
