"""Compare the group-level posterior with that of an independent Stan implementation.

It needs CmdStan (from conda-forge; set CMDSTAN) and `pip install cmdstanpy`, and takes about 15
minutes. Subjects with a bimodal posterior are excluded, because Stan's NUTS stays in its initial
mode. two_modes.py validates those subjects.

    python benchmarks/stan_agreement.py DIRECTORY    # DIRECTORY contains the Nussenbaum files
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import stan_peer
from arviz_stats.base import array_stats
from measuring import fit_model
from two_modes import find_multimodal_subjects

import bayes_models as bm

GROUP_SIZE = 10
MAX_Z_SCORE = 4


def compare_means(draws, stan_draws):
    """Return both posterior means of each (group, parameter), and their difference's z-score."""
    index = pd.MultiIndex.from_product([draws["group"].values, draws["parameter"].values])
    samples = [draws.to_numpy(), stan_draws.to_numpy()]
    mean, stan_mean = (sample.mean(axis=(0, 1)).ravel() for sample in samples)
    combined_mcse = np.hypot(*(array_stats.mcse(sample, 0, 1).ravel() for sample in samples))
    columns = {
        "bayes-models": mean,
        "stan": stan_mean,
        "z": (mean - stan_mean) / combined_mcse,
        "stan r_hat": array_stats.rhat(samples[1], 0, 1).ravel(),
    }
    return pd.DataFrame(columns, index)


def validate_agreement(data_directory):
    """Print the comparison, and return whether every z-score is within `MAX_Z_SCORE`."""
    full_data = bm.datasets.nussenbaum2020(data_directory)
    unimodal_data = full_data.without(find_multimodal_subjects(full_data))
    data = stan_peer.select_first_subjects(unimodal_data, GROUP_SIZE)
    posterior = fit_model(bm.models.TwoStepHybrid(), data, "age_group").idata["posterior"]
    with tempfile.TemporaryDirectory() as build_directory:
        model = stan_peer.compile_model(build_directory)
        stan_posterior, _ = stan_peer.sample_chains(
            model, data_directory, data, chain_count=4, seed=1, warmup_count=400, draw_count=1000
        )
    table = pd.concat(
        {name: compare_means(posterior[name], draws) for name, draws in stan_posterior.items()}
    )
    max_z_score = table["z"].abs().max()
    print(table.round(3).to_string())
    print(f"Maximum difference: {max_z_score:.2f} combined MCSEs (limit {MAX_Z_SCORE}).")
    return max_z_score <= MAX_Z_SCORE


if __name__ == "__main__":
    sys.exit(0 if validate_agreement(Path(sys.argv[1])) else 1)
