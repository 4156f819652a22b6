"""Timing, memory measurement and command dispatch, shared by the benchmarks."""

import resource
import subprocess
import sys
import time
import timeit
from functools import partial
from os import environ
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import bayes_models as bm


class Measurement(NamedTuple):
    result: object
    seconds: float
    peak_gigabytes: float


def dispatch_command(commands):
    """Call the entry of `commands` that the first argument names, with the other arguments."""
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(f"The first argument must be one of {list(commands)}; got {sys.argv[1:2]}.")
    commands[sys.argv[1]](*sys.argv[2:])


def run_python(*arguments, **environment):
    """Run this interpreter with `arguments` and extra `environment`, and return its output."""
    command = [sys.executable, *map(str, arguments)]
    options = {"env": environ | environment, "stdout": subprocess.PIPE, "text": True}
    return subprocess.run(command, check=True, **options).stdout


def print_diagnostics(fit):
    """Print the model, the sampling time and the diagnostics of `fit`."""
    heading = f"{fit.posterior.model.constructor_repr}, {fit.posterior.sampling.seconds:.0f} s."
    print(heading, *fit.diagnostics.notes, flush=True)


def fit_model(model, data, group=None, **options):
    """Fit `model` with a fixed seed, print its diagnostics, and return the fit."""
    fit = bm.fit(model, data, group, seed=1, **options)
    print_diagnostics(fit)
    return fit


def measure_seconds(function):
    """Return the wall-clock time of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_milliseconds(function):
    """Return the time per call of `function`, as the minimum of 15 rounds of about 20 ms."""
    function()
    call_count = 1 + int(0.02 / measure_seconds(function))
    return 1000 * min(timeit.repeat(function, number=call_count, repeat=15)) / call_count


def make_timer(function, *arguments):
    """Return a callable that measures the milliseconds of `function(*arguments)`."""
    return partial(measure_milliseconds, partial(function, *arguments))


def run_interleaved(timers, round_count=7):
    """Return one column per timer. Interleaving exposes all `timers` to the same machine load."""
    return pd.DataFrame(
        {name: timer() for name, timer in timers.items()} for _ in range(round_count)
    )


def get_peak_gigabytes():
    """Return the peak resident set size of this process."""
    max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return max_rss / (1e9 if sys.platform == "darwin" else 1e6)


def parse_peak_gigabytes(process_status):
    """Return the peak resident set size in `process_status`, the text of /proc/PID/status."""
    return 1024 * int(process_status.rpartition("VmHWM:")[2].split()[0]) / 1e9


def measure_call(function):
    """Call `function`, and return its result, its time and the peak memory during the call."""
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak resident set size.
    start_time = time.perf_counter()
    result = function()
    seconds = time.perf_counter() - start_time
    return Measurement(result, seconds, parse_peak_gigabytes(Path("/proc/self/status").read_text()))
