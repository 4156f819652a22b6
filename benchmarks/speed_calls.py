"""Time and peak memory of every model, and of every public call on the two-step model."""

import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import make_timer, measure_call, parse_peak_gigabytes, run_interleaved, run_python
from study_validation import MODEL_SETUPS, TWO_STEP_POPULATION

import bayes_models as bm
from bayes_models.hierarchy.builder import build_hierarchy
from bayes_models.sampling.joint import JointDensity
from bayes_models.sampling.pilot import run_pilot
from bayes_models.sampling.subject_adaptation import adapt_subjects
from bayes_models.sampling.target import Target

SUBJECT_COUNTS = (20, 150, 1500)
# Fixed sampler options give the fits of 150 and 1,500 subjects the same number of draws.
SHORT_SAMPLING = {"chains": 2, "draws": 200, "tune": 60, "target_accept": 0.8}
CLI_WRAPPER = """
import atexit, runpy
atexit.register(lambda: print(open("/proc/self/status").read()))
runpy.run_module("bayes_models", run_name="__main__")
"""
warnings.simplefilter("ignore", bm.ConvergenceWarning)


def print_table(table):
    print(table.to_string(float_format="{:.3g}".format, na_rep=""), flush=True)


def simulate_data(model_name, subject_count, seed):
    """Simulate `subject_count` subjects in two equal age groups."""
    setup = MODEL_SETUPS[model_name]
    group_sizes = dict.fromkeys(["younger", "older"], subject_count // 2)
    design = bm.Design(setup.task, group_sizes, trials=setup.trial_count)
    return bm.simulate(getattr(bm.models, model_name)(), design, setup.population, seed=seed)


def make_gradient_timer(hierarchy):
    """Return a timer of one gradient of the sampler's joint move, at a typical state."""
    target = Target(hierarchy)
    generator = np.random.default_rng(0)
    pilot = run_pilot(target, generator)
    states = [pilot.draw_state(0) for _ in range(8)]
    _, transform = adapt_subjects(target, pilot.proposals, states, generator)
    density = JointDensity(target, transform, states[0])
    assert np.isfinite(density.start.log_density)
    return make_timer(density.evaluate_position, density.linear, density.offsets)


def benchmark_models(arguments):
    rows = {}
    for name in MODEL_SETUPS:
        model = getattr(bm.models, name)()
        datasets = {count: simulate_data(name, count, arguments.seed) for count in SUBJECT_COUNTS}
        timers = {
            f"ms, {count}": make_gradient_timer(build_hierarchy(model, data, "age_group"))
            for count, data in datasets.items()
        }
        row = run_interleaved(timers, round_count=3).median().to_dict()
        row["ratio"] = row["ms, 1500"] / row["ms, 150"]
        row["ns per trial"] = 1e6 * row["ms, 1500"] / len(datasets[1500].rows)
        rows[name] = row
    print_table(pd.DataFrame.from_dict(rows, orient="index"))


def measure_public_calls(read_data, output_directory, seed, **sampler_options):
    """Return the seconds and peak gigabytes of each call. No call reuses another's results."""
    model = bm.models.TwoStepHybrid()
    measurements = {}

    def record_call(name, function):
        measurement = measure_call(function)
        measurements[name] = {"s": measurement.seconds, "GB": measurement.peak_gigabytes}
        return measurement.result

    data = record_call("read", read_data)
    record_call("build", partial(bm.build, model, data, "age_group"))
    record_call("simulate", partial(bm.simulate, model, data, TWO_STEP_POPULATION, seed=seed))
    record_call("fit_each", partial(bm.fit_each, model, data))
    fit = record_call(
        "fit", partial(bm.fit, model, data, "age_group", seed=seed, **sampler_options)
    )
    print(repr(fit).splitlines()[-1], f"{fit.idata['posterior'].sizes['draw']} draws", flush=True)
    record_call("save", partial(fit.save, output_directory / "fit.nc"))
    record_call("load", partial(bm.load, output_directory / "fit.nc"))
    methods = {
        "summary": bm.Fit.summary,
        "check": bm.Fit.check,
        "latents": bm.Fit.latents,
        "loo": bm.Fit.loo,
        "loo by trial": partial(bm.Fit.loo, unit="trial"),
        "waic": bm.Fit.waic,
        "report": partial(bm.Fit.report, path=output_directory / "report.html"),
    }
    for name, method in methods.items():
        record_call(name, partial(method, bm.Fit(fit.posterior)))
    return pd.DataFrame.from_dict(measurements, orient="index")


def write_two_step_file(subject_count, output_directory, seed):
    """Write simulated two-step trials of `subject_count` subjects, and return the file's path."""
    path = output_directory / f"{subject_count}.csv"
    simulate_data("TwoStepHybrid", subject_count, seed).write(path)
    return path


def benchmark_real_data(arguments):
    read_data = partial(bm.datasets.nussenbaum2020, arguments.data / "nussenbaum2020")
    with tempfile.TemporaryDirectory() as directory:
        table = measure_public_calls(read_data, Path(directory), arguments.seed)
    table["relative to fit"] = table["s"] / table.loc["fit", "s"]
    print_table(table)


def measure_cli_command(*arguments):
    """Run the command line with `arguments` in a new process, and format its time and memory."""
    start_time = time.perf_counter()
    output = run_python("-c", CLI_WRAPPER, *arguments)
    return f"{time.perf_counter() - start_time:.1f} s, {parse_peak_gigabytes(output):.2f} GB"


def benchmark_cli(paths, output_directory, seed):
    """Measure `inspect` and `fit` on the files in `paths`, which is keyed by subject count."""
    for subject_count, path in paths.items():
        usage = measure_cli_command("inspect", path)
        print(f"bayes-models inspect, {subject_count} subjects: {usage}", flush=True)
    flags = ["--task", "two_step", "--model", "TwoStepHybrid", "--seed", seed]
    for subject_count in SUBJECT_COUNTS[:2]:
        fit_directory = output_directory / "out" / str(subject_count)
        usage = measure_cli_command("fit", paths[subject_count], *flags, "--out", fit_directory)
        seconds = bm.load(fit_directory / "TwoStepHybrid.nc").posterior.sampling.seconds
        heading = f"bayes-models fit, {subject_count} subjects"
        print(f"{heading}: {usage}; {seconds:.0f} s sampling", flush=True)


def benchmark_public_calls(arguments):
    seed = arguments.seed
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        paths = {count: write_two_step_file(count, directory, seed) for count in SUBJECT_COUNTS}

        def measure_size(subject_count, **sampler_options):
            read_data = partial(bm.read, paths[subject_count], "two_step")
            return measure_public_calls(read_data, directory, seed, **sampler_options)

        measure_size(20, **SHORT_SAMPLING)  # This run compiles and fills the libraries' caches.
        small = measure_size(20)
        # The medium size is measured before and after the large one, to average out drift.
        medium = measure_size(150, **SHORT_SAMPLING)
        large = measure_size(1500, **SHORT_SAMPLING)
        medium["s"] = (medium["s"] + measure_size(150, **SHORT_SAMPLING)["s"]) / 2
        large["ratio"] = large["s"] / medium["s"]
        print_table(pd.concat({"20": small, "150, short": medium, "1500, short": large}, axis=1))
        benchmark_cli(paths, directory, seed)


def benchmark_large_study(arguments):
    def run_analysis(path):
        data = bm.read(path, "two_step")
        fit = bm.fit(bm.models.TwoStepHybrid(), data, "age_group", seed=arguments.seed)
        print(f"Fit: {fit.posterior.sampling.seconds:.0f} s.", *fit.diagnostics.notes, flush=True)
        fit.report(path.with_suffix(".html"))

    with tempfile.TemporaryDirectory() as directory:
        path = write_two_step_file(SUBJECT_COUNTS[-1], Path(directory), arguments.seed)
        _, seconds, peak_gigabytes = measure_call(partial(run_analysis, path))
    print(f"From the file to the report: {seconds:.0f} s, {peak_gigabytes:.2f} GB")
