"""The logistic regression of increasing choices on the block of trials."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from ...kernel.trial_matrix import TrialMatrix
from ...tasks.built_in_contexts import DynamicContext
from ...tasks.context import ParameterValues
from ...tasks.dynamic.task import Dynamic
from ...utils.types import FloatArray, Scalar
from ..base import Model
from ..parameters import Derived, Parameter, Prior
from .hybrid import Hybrid

BLOCK_COUNT = 5
# These are the orthogonal polynomial contrasts of five blocks, each scaled to a range of 1.
LINEAR = (-0.5, -0.25, 0.0, 0.25, 0.5)
QUADRATIC = (0.5, -0.25, -0.5, -0.25, 0.5)
CUBIC = (-0.25, 0.5, 0.0, -0.5, 0.25)
QUARTIC = (0.1, -0.4, 0.6, -0.4, 0.1)
TREND_PRIOR = Prior(0, 1.5, 1.5)


def compute_block_logit(p: ParameterValues, block: int) -> Scalar:
    """Return the logit of an increasing choice in the zero-based `block`."""
    return (
        p.level
        + p.linear * LINEAR[block]
        + p.quadratic * QUADRATIC[block]
        + p.cubic * CUBIC[block]
        + p.quartic * QUARTIC[block]
    )


def compute_mean_probability(p: ParameterValues) -> FloatArray:
    """Return the probability of an increasing choice, averaged over the blocks."""
    return np.mean([expit(compute_block_logit(p, block)) for block in range(BLOCK_COUNT)], axis=0)


def compute_probability_change(p: ParameterValues) -> FloatArray:
    """Return the probability of an increasing choice in the last block minus that in the first."""
    return expit(compute_block_logit(p, BLOCK_COUNT - 1)) - expit(compute_block_logit(p, 0))


class IncreasingRegression(Model):
    """The model-agnostic analysis of the dynamic task: a logistic regression of increasing choices.

    ::

        logit P(increasing) = level + linear L + quadratic Q + cubic C + quartic F

    L, Q, C and F are the orthogonal polynomial contrasts of five blocks, so each subject has a free
    probability in each block. A block is a fifth of the median number of trials, rounded up, and
    the last block takes any later trials. Options of one type are equally likely. With
    ``group=["age_group", "schedule", "options"]``, `Fit.contrast` gives the main effects and
    interactions of Worthy et al.'s repeated-measures ANOVA.

    Parameters
    ----------
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Examples
    --------
    >>> model = bm.models.IncreasingRegression()
    """

    tasks = (Dynamic,)
    citation = Hybrid.citation
    parameters = (
        Parameter("level", "identity", "mean over the blocks", Prior(0, 1.5, 1.5), unit="logits"),
        Parameter(
            "linear", "identity", "linear trend, first to last block", TREND_PRIOR, unit="logits"
        ),
        Parameter("quadratic", "identity", "quadratic trend", TREND_PRIOR, unit="logits"),
        Parameter("cubic", "identity", "cubic trend", TREND_PRIOR, unit="logits"),
        Parameter("quartic", "identity", "quartic trend", TREND_PRIOR, unit="logits"),
    )
    derived = (
        Derived(
            "p_increasing", compute_mean_probability, "share of increasing choices", headline=True
        ),
        Derived("p_change", compute_probability_change, "that share, last block minus first"),
    )

    def constants(self, rows: TrialMatrix) -> Mapping[str, float]:
        trial_counts = np.diff(np.flatnonzero(rows.is_first_trial), append=len(rows))
        return {"block_length": math.ceil(np.median(trial_counts) / BLOCK_COUNT)}

    @staticmethod
    def run(p: ParameterValues, task: DynamicContext) -> None:
        option_count = task.n_options()
        logits = task.table(option_count, 0.0)
        for trial_index in task:
            block = trial_index // int(p.block_length)
            if trial_index % int(p.block_length) == 0 and block < BLOCK_COUNT:
                increasing_count = 0
                for option in range(option_count):
                    increasing_count += task.is_increasing(option)
                # The offset makes the logit that of the type, whatever the number of its options.
                count_ratio = max(option_count - increasing_count, 1) / max(increasing_count, 1)
                logit = compute_block_logit(p, block) + math.log(count_ratio)
                for option in range(option_count):
                    logits[option] = logit * task.is_increasing(option)
            task.choice(logits)
