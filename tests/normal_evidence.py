"""Marginal likelihoods of `helpers.Level`: means in closed form, and spreads by quadrature."""

from functools import cache
from itertools import product

import numpy as np
from scipy import stats
from scipy.special import betaln, logsumexp

MEAN_SD = 2.0  # the prior SD of a group mean
SPREAD_VARIATION = 0.4


def summarize_trials(data):
    """Return the subjects' means, their variance, and the log density of the trials given them."""
    outcomes = data.rows["y"].reshape(len(data.subjects), -1)
    means = outcomes.mean(axis=1)
    variance = 1 / outcomes.shape[1]
    log_density = stats.norm.logpdf(outcomes, means[:, None]).sum()
    return means, variance, log_density + 0.5 * len(means) * np.log(2 * np.pi * variance)


def make_spread_grid(count):
    """Return nodes and log weights for a HalfNormal(1) spread, dense near 0."""
    roots = (np.arange(count) + 0.5) * 3 / count
    return roots**2, stats.halfnorm.logpdf(roots**2) + np.log(2 * roots * 3 / count)


def compute_log_evidence(data, design, group_indices=None):
    """Return the log evidence if the means are `design` times standard normal coefficients.

    `group_indices` divides the subjects into two groups with different spreads.
    """
    means, variance, log_density = summarize_trials(data)
    spreads, log_weights = make_spread_grid(150)
    sds = spreads[:, None] * np.ones(len(means))
    if group_indices is not None:
        scores = np.linspace(-7, 7, 71)
        log_ratios = SPREAD_VARIATION / np.sqrt(2) * np.outer(scores, 2 * group_indices - 1)
        sds = (sds[:, None] * np.exp(log_ratios)).reshape(-1, len(means))
        log_weights = np.add.outer(log_weights, stats.norm.logpdf(scores) + np.log(0.2)).ravel()
    precisions = 1 / (sds**2 + variance)
    information = np.eye(design.shape[1]) + (design.T * precisions[:, None]) @ design
    projection = (precisions * means) @ design
    explained = np.vecdot(projection, np.matvec(np.linalg.inv(information), projection))
    log_determinant = np.linalg.slogdet(information)[1] - np.log(precisions / 2 / np.pi).sum(axis=1)
    log_likelihood = -0.5 * (precisions @ means**2 - explained + log_determinant)
    return log_density + logsumexp(log_likelihood + log_weights)


def compute_group_evidence(data, width=1.0):
    """Return the log evidence of two groups whose difference has a prior `width` times the default.

    With a `width` of 0, it is the null hypothesis.
    """
    group_indices = (data.subjects["group"] == "b").to_numpy(int)
    design = np.column_stack([np.ones(len(group_indices)), width * (2 * group_indices - 1)])
    return compute_log_evidence(data, MEAN_SD / np.sqrt(2) * design, group_indices)


def compute_slope_evidence(data, width=1.0):
    """Return the log evidence of a regression on age, as `compute_group_evidence` does."""
    scores = stats.zscore(data.subjects["age"].to_numpy(float))
    design = np.column_stack([np.ones(len(scores)), width * scores / np.sqrt(2)])
    return compute_log_evidence(data, MEAN_SD * design)


def compute_correlation_log_bf(first, second):
    """Return the log Bayes factor of a uniform correlation between the levels in two data sets."""
    first_means, variance, _ = summarize_trials(first)
    means = np.column_stack([first_means, summarize_trials(second)[0]])
    count = len(means)
    center = means.mean(axis=0)
    scatter = (means - center).T @ (means - center)
    spreads, log_weights = make_spread_grid(90)

    def integrate_spreads(correlation):
        sds = np.stack(np.meshgrid(spreads, spreads, indexing="ij"), axis=-1)
        matrix = np.array([[1, correlation], [correlation, 1]])
        covariance = sds[..., None] * matrix * sds[..., None, :] + variance * np.eye(2)
        center_covariance = covariance / count + MEAN_SD**2 * np.eye(2)
        deviance = (count - 1) * np.linalg.slogdet(covariance)[1]
        deviance += np.sum(np.linalg.inv(covariance) * scatter, axis=(-1, -2))
        deviance += np.linalg.slogdet(center_covariance)[1]
        deviance += np.linalg.inv(center_covariance) @ center @ center
        return logsumexp(np.add.outer(log_weights, log_weights) - deviance / 2)

    correlations = np.linspace(-1, 1, 161)[1::2]
    log_terms = list(map(integrate_spreads, correlations))
    return logsumexp(log_terms) - np.log(len(correlations)) - integrate_spreads(0)


def compute_mixture_evidence(data):
    """Return the log evidence of a mixture of two `Level` models, by summing over assignments."""
    ids = data.subjects.index
    log_terms = []

    @cache
    def compute_subset_evidence(mask):
        if not any(mask):
            return 0.0
        subset = data.select_subjects(ids[list(mask)])
        return compute_log_evidence(subset, np.full((sum(mask), 1), MEAN_SD))

    for mask in product([False, True], repeat=len(ids)):
        complement = tuple(not flag for flag in mask)
        log_probability = betaln(1 + sum(mask), 1 + sum(complement))
        log_terms.append(log_probability + sum(map(compute_subset_evidence, [mask, complement])))
    return logsumexp(log_terms)
