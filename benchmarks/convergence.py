"""CPU seconds from the call to a converged default fit, for docs/performance.md.

python benchmarks/convergence.py DATA OUTPUT                          # every workload
python benchmarks/convergence.py DATA OUTPUT --only 'DDM-*' sro-joint --seeds 1
python benchmarks/convergence.py DATA OUTPUT --baseline CHECKOUT      # another version too

DATA contains the directories nussenbaum2020 and sro_retest. OUTPUT keeps the simulated studies,
so that both versions fit the same trials, and each measurement, so that a stopped run resumes.
With a baseline, the table also has the largest difference between the two posteriors.
"""

import argparse
import json
import sys
import time
import warnings
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
from measuring import get_peak_gigabytes, run_python
from study_validation import HYBRID_POPULATION, MODEL_SETUPS, TWO_STEP_POPULATION

import bayes_models as bm
from bayes_models import examples

REPOSITORY = Path(__file__).parents[1]
SUBJECT_COUNTS = (20, 150, 1500)


def read_simulated(path, task):
    """Read `path` without its stored settings, so that every version orders the groups alike."""
    return bm.read(pd.read_csv(path).drop(columns="read_settings", errors="ignore"), task)


def prepare_simulated(name, subject_count, arguments, workload, population=None):
    """Return the fit of model `name` to its own data, by default from its usual `population`."""
    setup = MODEL_SETUPS[name]
    model = getattr(bm.models, name)()
    path = arguments.output / f"{workload}.csv"
    if not path.exists():
        group_sizes = dict.fromkeys(["younger", "older"], subject_count // 2)
        design = bm.Design(setup.task, group_sizes, trials=setup.trial_count)
        bm.simulate(model, design, population or setup.population, seed=1).write(path)
    return partial(bm.fit, model, read_simulated(path, setup.task), "age_group")


def prepare_misfit(source_name, population, arguments, workload):
    """Return the fit of `Hybrid` to data that another model has generated."""
    path = arguments.output / f"{workload}.csv"
    if not path.exists():
        source_model = getattr(bm.models, source_name)()
        bm.simulate(source_model, examples.worthy_design(people=16), population, seed=2).write(path)
    return partial(bm.fit, bm.models.Hybrid(), read_simulated(path, "dynamic"), "age_group")


def prepare_one_sided(arguments, workload):
    path = arguments.data.parent / "cases/inputs/hyperbolic-one-sided-people/trials.csv"
    return partial(bm.fit, bm.models.Hyperbolic(), bm.read(path, "intertemporal"))


def make_constant(population, *names):
    """Return `population` with no variation between subjects in the parameters `names`."""
    return population | {name: (population[name][0], 1e-9) for name in names}


def prepare_nussenbaum(arguments, workload):
    data = bm.datasets.nussenbaum2020(arguments.data / "nussenbaum2020")
    return partial(bm.fit, bm.models.TwoStepHybrid(), data, "age_group")


def read_sro(arguments, task, is_excluding):
    """Read the SRO data of `task`, without Hunter's exclusions if `is_excluding`."""
    read_task = partial(bm.datasets.sro_retest, arguments.data / "sro_retest")
    if not is_excluding:
        return read_task(task)
    excluded = bm.exclusions.hunter2018(read_task("intertemporal"), least_trials=59)
    return read_task(task).without(excluded)


def prepare_sro(name, is_excluding, arguments, workload):
    data = read_sro(arguments, "intertemporal", is_excluding)
    return partial(bm.fit, getattr(bm.models, name)(), data)


def prepare_sro_joint(arguments, workload):
    tasks = {
        "planning": (bm.models.TwoStepDecay(), read_sro(arguments, "two_step", True)),
        "waiting": (bm.models.ScaledDifferenceDDM(), read_sro(arguments, "intertemporal", True)),
    }
    return partial(bm.fit_joint, tasks, effects="age", correlated=["beta_mb", "mean_drift", "z"])


def make_two_step_workload(subject_count, population):
    return partial(prepare_simulated, "TwoStepHybrid", subject_count, population=population)


WORKLOADS = {
    "nussenbaum": prepare_nussenbaum,
    "sro-BiasDriftDDM": partial(prepare_sro, "BiasDriftDDM", False),
    "sro-ScaledDifferenceDDM": partial(prepare_sro, "ScaledDifferenceDDM", False),
    "sro-excluded-ScaledDifferenceDDM": partial(prepare_sro, "ScaledDifferenceDDM", True),
    "sro-joint": prepare_sro_joint,
    "worthy-size": partial(prepare_simulated, "Hybrid", 182, population=HYBRID_POPULATION),
    "misfit-WSLS": partial(prepare_misfit, "WSLS", examples.WSLS_POPULATION),
    "misfit-Baseline": partial(prepare_misfit, "Baseline", examples.BASELINE_POPULATION),
    "one-sided": prepare_one_sided,
    "degenerate-three": make_two_step_workload(
        60, make_constant(TWO_STEP_POPULATION, "lam", "omega", "beta2")
    ),
    "degenerate-all": make_two_step_workload(
        60, make_constant(TWO_STEP_POPULATION, *TWO_STEP_POPULATION)
    ),
    "degenerate-random": make_two_step_workload(
        40, TWO_STEP_POPULATION | dict.fromkeys(["beta1", "beta2", "stickiness"], (1e-9, 1e-9))
    ),
} | {
    f"{name}-{count}": partial(prepare_simulated, name, count)
    for count in SUBJECT_COUNTS
    for name in MODEL_SETUPS
}


def get_record_path(arguments, version, workload, seed):
    return arguments.output / f"{version}-{workload}-{seed}.json"


def summarize_fit(fit):
    """Return the diagnostics of `fit`, and the posterior means and errors of its population."""
    population = fit.idata["posterior"].to_dataset()[["group_mean", "group_spread"]]
    return {
        "converged": bool(fit.converged),
        "draws": population.sizes["draw"],
        "ess": float(az.ess(population).to_dataarray().min()),
        "notes": list(map(str, fit.diagnostics.notes)),
        "means": population.mean(["chain", "draw"]).to_dataarray().to_numpy().ravel().tolist(),
        "errors": az.mcse(population).to_dataarray().to_numpy().ravel().tolist(),
    }


def measure_workload(arguments, workload):
    """Record a default fit of `workload` for each seed that has no record yet."""
    warnings.simplefilter("ignore", bm.ConvergenceWarning)
    get_path = partial(get_record_path, arguments, arguments.worker, workload)
    seeds = [seed for seed in arguments.seeds if not get_path(seed).exists()]
    if not seeds:
        return
    run_fit = WORKLOADS[workload](arguments, workload)
    run_fit(draws=10, tune=10, chains=1, target_accept=0.5, seed=0)  # This fills the cache.
    for seed in seeds:
        start_time = time.process_time()
        fit = run_fit(seed=seed)
        record = {"seconds": time.process_time() - start_time, "gigabytes": get_peak_gigabytes()}
        get_path(seed).write_text(json.dumps(record | summarize_fit(fit)))


def summarize_workload(arguments, workload):
    """Return the medians over the recorded seeds, and the comparison with the baseline."""

    def read_records(version):
        paths = [get_record_path(arguments, version, workload, seed) for seed in arguments.seeds]
        return pd.DataFrame([json.loads(path.read_text()) for path in paths if path.exists()])

    current = read_records("current")
    row = {"converged": f"{current['converged'].sum()}/{len(current)}"}
    row |= current[["seconds", "draws", "ess", "gigabytes"]].median().to_dict()
    if len(baseline := read_records("baseline")):
        row["baseline converged"] = f"{baseline['converged'].sum()}/{len(baseline)}"
        row["baseline seconds"] = baseline["seconds"].median()
        row["speed-up"] = row["baseline seconds"] / row["seconds"]
        means = [np.mean(x["means"].tolist(), axis=0) for x in (current, baseline)]
        variances = [np.square(x["errors"].tolist()).mean(0) / len(x) for x in (current, baseline)]
        row["gap in MCSE"] = np.max(abs(means[0] - means[1]) / np.sqrt(sum(variances)))
    return row


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of workload names")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--baseline", type=Path, help="a checkout of the version to compare with")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    return parser.parse_args()


if __name__ == "__main__":
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    workloads = [name for pattern in arguments.only for name in WORKLOADS if fnmatch(name, pattern)]
    if arguments.worker:
        for workload in workloads:
            measure_workload(arguments, workload)
        sys.exit()
    for version, checkout in {"current": REPOSITORY, "baseline": arguments.baseline}.items():
        if checkout:
            run_python(*sys.argv, "--worker", version, PYTHONPATH=str(checkout))
    table = pd.DataFrame({name: summarize_workload(arguments, name) for name in workloads}).T
    print(table.infer_objects().to_string(float_format="{:.3g}".format, na_rep=""))
