"""Compare `bm.read` with `pandas.read_csv` on simulated files. Run it on an idle machine."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import dispatch_command, get_peak_gigabytes, measure_seconds, run_python

import bayes_models as bm

TRIALS_PER_SUBJECT = 200
FILE_SIZES = [("two_step", 750_000), ("two_step", 3_000_000), ("choice_rt", 3_000_000)]


def write_trials(task, row_count, path):
    """Write `row_count` random trials of `task` to the CSV file `path`."""
    row_count = int(row_count)
    rng = np.random.default_rng(0)
    first_choice, second_choice, reward = rng.integers(2, size=(3, row_count))
    rt = rng.lognormal(0, 0.4, row_count).round(4)
    subject_ids = [f"s{index}" for index in range(row_count // TRIALS_PER_SUBJECT)]
    columns = {
        "subject": np.repeat(subject_ids, TRIALS_PER_SUBJECT),
        "trial": np.arange(row_count) % TRIALS_PER_SUBJECT + 1,
    }
    if task == "two_step":
        state = first_choice ^ (rng.random(row_count) < 0.3)
        columns |= {
            "choice1": first_choice + 1,
            "state": state + 1,
            "choice2": second_choice + 1,
            "reward": reward,
            "rt1": rt,
        }
    else:
        columns |= {"response": first_choice, "rt": rt}
    pd.DataFrame(columns).to_csv(path, index=False)


def measure_reading(task, path):
    """Print the time and the additional peak memory of reading `path`."""
    # Resolving `bm.read` imports its modules, whose memory belongs to the baseline.
    read_file = partial(bm.read, path, task)
    baseline_gigabytes = get_peak_gigabytes()
    read_seconds = min(measure_seconds(read_file) for _ in range(5))
    added_gigabytes = get_peak_gigabytes() - baseline_gigabytes
    pandas_seconds = min(measure_seconds(partial(pd.read_csv, path)) for _ in range(5))
    ratio = read_seconds / pandas_seconds
    print(f"{read_seconds:.2f} s, {ratio:.2f}x read_csv, {added_gigabytes:.2f} GB")


def run_benchmark():
    """Write and read each file in separate processes, so that peak memory is the reader's."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "trials.csv"
        for task, row_count in FILE_SIZES:
            run_python(__file__, "write", task, row_count, path)
            output = run_python(__file__, "measure", task, path)
            print(f"{task}, {row_count:,} rows: {output.strip()}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        dispatch_command({"write": write_trials, "measure": measure_reading})
    else:
        run_benchmark()
