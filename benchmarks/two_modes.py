"""Validate the mode weights of subjects with a bimodal posterior. It takes about 4 minutes.

For each such subject, a million draws from a wide normal proposal are weighted by the likelihood
and by each of many posterior draws of the group. This estimate uses no mode search and no MCMC.

    python benchmarks/two_modes.py DIRECTORY    # DIRECTORY contains the Nussenbaum files
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax

import bayes_models as bm
from bayes_models.hierarchy.builder import build_hierarchy
from bayes_models.sampling.pilot import run_pilot
from bayes_models.sampling.target import Target

PROPOSAL_DRAW_COUNT = 1_000_000
MAX_RETAINED_DRAWS = 50_000
LOGIT_ALPHA_THRESHOLD = -2
MAX_PROBABILITY_ERROR = 0.05


def find_multimodal_subjects(data):
    """Return the IDs of the subjects of `data` whose modes lie on both sides of the threshold."""
    target = Target(build_hierarchy(bm.models.TwoStepHybrid(), data, "age_group"))
    logit_alpha = run_pilot(target, np.random.default_rng(0)).modes[..., 0]
    has_low_mode = logit_alpha.min(axis=1) < LOGIT_ALPHA_THRESHOLD - 0.5
    return data.subjects.index[
        has_low_mode & (logit_alpha.max(axis=1) > LOGIT_ALPHA_THRESHOLD + 0.5)
    ]


def estimate_mode_probability(posterior, subject_index, rng):
    """Estimate P(logit alpha < `LOGIT_ALPHA_THRESHOLD`) for one subject by importance sampling."""
    group_index = posterior.groups.group_indices[subject_index]
    group_means = posterior.get_stacked_draws("group_mean")[::10, group_index]
    group_sds = posterior.get_stacked_draws("group_spread")[::10, group_index]
    proposal = stats.norm(group_means.mean(axis=0), 1.3 * group_sds.mean(axis=0))
    points = proposal.rvs((PROPOSAL_DRAW_COUNT, group_means.shape[1]), rng)
    subject_indices = np.full(PROPOSAL_DRAW_COUNT, subject_index)
    component = posterior.hierarchy.components[0]
    log_likelihood = component.compute_log_likelihood(points, subject_indices)
    # The points are thinned in proportion to their likelihood, which the weights correct for.
    retention_probability = np.minimum(1, MAX_RETAINED_DRAWS * softmax(log_likelihood))
    is_retained = rng.random(PROPOSAL_DRAW_COUNT) < retention_probability
    points = points[is_retained]
    log_ratio = log_likelihood[is_retained] - np.log(retention_probability[is_retained])
    log_ratio -= proposal.logpdf(points).sum(axis=1)
    is_low_alpha = points[:, 0] < LOGIT_ALPHA_THRESHOLD
    probabilities = [
        softmax(log_ratio - 0.5 * np.sum(((points - mean) / sd) ** 2, axis=1)) @ is_low_alpha
        for mean, sd in zip(group_means, group_sds, strict=True)
    ]
    return np.mean(probabilities)


def validate_mode_weights(data_directory):
    """Print both estimates, and return whether they agree within `MAX_PROBABILITY_ERROR`."""
    data = bm.datasets.nussenbaum2020(data_directory)
    posterior = bm.fit(bm.models.TwoStepHybrid(), data, "age_group", seed=1).posterior
    rows = {}
    for subject_id in find_multimodal_subjects(data):
        subject_index = data.subjects.index.get_loc(subject_id)
        logit_alpha = posterior.get_stacked_draws("person")[:, subject_index, 0]
        rng = np.random.default_rng(subject_index)
        rows[subject_id] = {
            "sampler": np.mean(logit_alpha < LOGIT_ALPHA_THRESHOLD),
            "importance sampling": estimate_mode_probability(posterior, subject_index, rng),
        }
    table = pd.DataFrame(rows).T
    max_error = (table["sampler"] - table["importance sampling"]).abs().max()
    print(f"P(logit alpha < {LOGIT_ALPHA_THRESHOLD})\n{table.round(3)}")
    print(f"Maximum difference: {max_error:.3f}")
    return max_error <= MAX_PROBABILITY_ERROR


if __name__ == "__main__":
    sys.exit(0 if validate_mode_weights(sys.argv[1]) else 1)
