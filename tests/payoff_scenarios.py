"""Bandit experiments with known payoffs, simulated with a delta-rule learner."""

import numpy as np
import pandas as pd


def simulate_bandit(means, rng, noise_sd=None, beta=5.0):
    """Simulate trials from `means` (subject, trial, option); Bernoulli without `noise_sd`."""
    subject_count, trial_count, option_count = means.shape
    subjects = np.arange(subject_count)
    values = np.full((subject_count, option_count), 0.5)
    frames = []
    for trial in range(trial_count):
        choice = (beta * values + rng.gumbel(size=values.shape)).argmax(axis=1)
        mean = means[subjects, trial, choice]
        reward = rng.normal(mean, noise_sd) if noise_sd else 1.0 * (rng.random(len(mean)) < mean)
        values[subjects, choice] += 0.4 * (reward - values[subjects, choice])
        frames.append(np.column_stack([subjects, 0 * subjects + trial + 1, choice + 1, reward]))
    trials = pd.DataFrame(np.concatenate(frames), columns=["subject", "trial", "choice", "reward"])
    trials = trials.astype({"subject": int, "trial": int, "choice": int})
    return trials.sort_values(["subject", "trial"], ignore_index=True)


def make_reversal_means(best_option, option_count=2):
    return np.where(best_option[..., None] == np.arange(option_count), 0.85, 0.15)


def make_walks(rng, walk_count, trial_count, option_count):
    steps = rng.normal(0, 0.04, (walk_count, trial_count, option_count))
    walks = steps.cumsum(axis=1) + rng.uniform(0, 2, (walk_count, 1, option_count))
    return np.abs(walks % 2 - 1)


def make_means(scenario, rng, subject_count=12, trial_count=120):
    """Return the expected reward of each (subject, trial, option)."""
    subject, trial = np.indices((subject_count, trial_count))
    match scenario:
        case "stationary":
            return np.broadcast_to([0.3, 0.7], (subject_count, trial_count, 2))
        case "rare option":
            return np.broadcast_to([0.05, 0.9, 0.8], (subject_count, trial_count, 3))
        case "shared reversals":
            return make_reversal_means(trial // 30 % 2)
        case "counterbalanced":
            return make_reversal_means(subject % 2)
        case "counterbalanced reversals":
            return make_reversal_means((subject + trial // 20) % 3, 3)
        case "individual reversals":
            periods = rng.integers(18, 40, (subject_count, 1))
            return make_reversal_means((subject + trial // periods) % 2)
        case "shared drift":
            return make_walks(rng, 1, trial_count, 3)[0 * subject[:, 0]]
        case "three drifts":
            return make_walks(rng, 3, trial_count, 3)[subject[:, 0] % 3]
        case "individual drift":
            return make_walks(rng, subject_count, trial_count, 3)
