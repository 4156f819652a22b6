"""Sample two_step_hybrid.stan on subjects of the Nussenbaum data, read from the published file."""

import logging
import re
import resource
import shutil
from pathlib import Path

import cmdstanpy
import numpy as np
import pandas as pd

SOURCE_HEADERS = {
    "choice1": "choice_1",
    "choice2": "choice_2",
    "state": "state",
    "reward": "reward",
}
cmdstanpy.utils.get_logger().setLevel(logging.ERROR)


def compile_model(build_directory):
    """Compile the Stan model in `build_directory`, or reuse the executable that is there."""
    # `copy2` preserves the modification time, by which CmdStan detects an up-to-date executable.
    source_path = shutil.copy2(Path(__file__).with_name("two_step_hybrid.stan"), build_directory)
    return cmdstanpy.CmdStanModel(
        stan_file=source_path,
        stanc_options={"O1": True},
        cpp_options={"STAN_NO_RANGE_CHECKS": True},
    )


def select_first_subjects(data, group_size):
    """Return `data` with only the first `group_size` subjects of each age group."""
    return data.without(data.subjects[data.subjects.groupby("age_group").cumcount() >= group_size])


def read_stan_data(data_directory, data):
    """Return Stan's data block for the subjects of `data`."""
    trials = pd.read_csv(data_directory / "online_data_for_matlab.txt")
    groups = data.subjects["age_group"]
    wide_table = trials.pivot(index="subject_id", columns="trial").loc[groups.index]
    arrays = {name: wide_table[header].to_numpy() for name, header in SOURCE_HEADERS.items()}
    return arrays | {"N": len(groups), "T": 200, "G": 3, "group": 1 + groups.cat.codes.to_numpy()}


def run_sampler(model, data_directory, data, **options):
    """Return the Stan fit, and each chain's number of gradient evaluations including warm-up."""
    stan_data = read_stan_data(data_directory, data)
    fit = model.sample(stan_data, save_warmup=True, show_progress=False, **options)
    leapfrog_counts = fit.draws(inc_warmup=True)[..., fit.column_names.index("n_leapfrog__")]
    return fit, leapfrog_counts.sum(axis=0)


def read_sampling_seconds(fit):
    """Return the sampling time that CmdStan reports for the first chain of `fit`."""
    output = Path(fit.csv_files[0]).read_text()
    return float(re.search(r"(\S+) seconds \(Sampling\)", output)[1])


def measure_gradient_milliseconds(model, data_directory, data):
    """Return the time per gradient evaluation in a short run of the sampler."""
    fit, gradient_counts = run_sampler(
        model,
        data_directory,
        data,
        chains=1,
        iter_warmup=0,
        iter_sampling=2,
        adapt_engaged=False,
        seed=0,
        step_size=1e-4,
        max_treedepth=6,
        inits=0.5,
    )
    return 1000 * read_sampling_seconds(fit) / gradient_counts[0]


def sample_chains(model, data_directory, data, chain_count, seed, warmup_count, draw_count):
    """Return the group-level draws, and each chain's CPU seconds."""
    start_time = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    fit, gradient_counts = run_sampler(
        model,
        data_directory,
        data,
        chains=chain_count,
        parallel_chains=chain_count,
        iter_warmup=warmup_count,
        iter_sampling=draw_count,
        seed=seed,
    )
    cpu_seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - start_time
    print(f"Stan had {np.sum(fit.divergences)} divergences.")
    chain_seconds = cpu_seconds * gradient_counts / gradient_counts.sum()
    return fit.draws_xr(["group_mean", "group_spread"]), chain_seconds
