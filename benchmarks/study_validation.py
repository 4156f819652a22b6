"""Reproduce the results in docs/validation.md and docs/performance.md. Interrupted studies resume.

python benchmarks/study_validation.py calibration DIRECTORY [MODEL ...]
python benchmarks/study_validation.py recovery DIRECTORY [MODEL ...]
python benchmarks/study_validation.py false_positives DIRECTORY
python benchmarks/study_validation.py power DIRECTORY
python benchmarks/study_validation.py workers DIRECTORY     # on an idle machine
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from measuring import dispatch_command, measure_seconds

import bayes_models as bm
from bayes_models import examples

SHORT_SAMPLING = {"chains": 1, "draws": 500, "tune": 150, "target_accept": 0.9}
TWO_STEP_POPULATION = {
    "alpha": (0.5, 0.8),
    "lam": (0.6, 0.8),
    "omega": (0.6, 0.8),
    "beta1": (5.0, 0.4),
    "beta2": (3.5, 0.4),
    "stickiness": (0.7, 0.5),
}
HYBRID_POPULATION = examples.HYBRID_POPULATION | {"omega": (0.75, 0.8)}
DIFFUSION_POPULATION = examples.INTERTEMPORAL_POPULATION
BANDIT_TASK = bm.tasks.Bandit(payoffs=[[0, 0, 1], [0, 1, 1]])
INTERTEMPORAL_TASK = bm.tasks.Intertemporal(deadline=6)


class ModelSetup(NamedTuple):
    task: str | bm.Task
    trial_count: int
    population: dict


def drop_parameters(population, *names):
    """Return `population` without the parameters in `names`."""
    return {name: value for name, value in population.items() if name not in names}


MODEL_SETUPS = {
    "TwoStepHybrid": ModelSetup("two_step", 200, TWO_STEP_POPULATION),
    "TwoStepWeights": ModelSetup(
        "two_step",
        200,
        drop_parameters(TWO_STEP_POPULATION, "omega", "beta1")
        | dict(beta_mb=(3, 1.5), beta_mf=(2, 1)),
    ),
    "TwoStepDecay": ModelSetup(
        "two_step",
        200,
        dict(
            alpha=(0.5, 0.6),
            gamma=(0.73, 0.6),
            beta_mb=(0.8, 0.4),
            beta_mf0=(0.1, 0.1),
            beta_mf1=(0.6, 0.3),
            beta2=(1.35, 0.3),
        ),
    ),
    "StayRegression": ModelSetup(
        "two_step",
        200,
        dict(
            stay=(1.4, 1), reward=(0.35, 0.3), transition=(0, 0.1), reward_x_transition=(0.4, 0.4)
        ),
    ),
    "WSLS": ModelSetup("dynamic", 250, examples.WSLS_POPULATION),
    "Baseline": ModelSetup("dynamic", 250, {"bias_2": (0, 0.8)}),
    "IncreasingRegression": ModelSetup(
        "dynamic",
        250,
        dict(level=(0, 1), linear=(0.5, 0.5))
        | dict.fromkeys(["quadratic", "cubic", "quartic"], (0, 0.3)),
    ),
    "DeltaRule": ModelSetup(
        BANDIT_TASK, 100, dict(alpha=(0.3, 0.8), beta=(4, 0.5), stickiness=(0.5, 0.5))
    ),
    "Hyperbolic": ModelSetup(INTERTEMPORAL_TASK, 102, dict(k=(0.023, 1), beta=(0.29, 0.5))),
    "Exponential": ModelSetup(INTERTEMPORAL_TASK, 102, dict(k=(0.015, 1), beta=(0.29, 0.5))),
    "DDM": ModelSetup(
        "choice_rt",
        100,
        dict(v=(1, 0.5), a=(1.5, 0.2), z=(0.5, 0.2), t=(0.3, 0.2), contaminant=(0.02, 0.7)),
    ),
    "ValueDifferenceDDM": ModelSetup(
        INTERTEMPORAL_TASK, 102, DIFFUSION_POPULATION | {"v1": (0.02, 0.01)}
    ),
    "ScaledDifferenceDDM": ModelSetup(INTERTEMPORAL_TASK, 102, DIFFUSION_POPULATION),
    "BiasDriftDDM": ModelSetup(
        INTERTEMPORAL_TASK,
        102,
        drop_parameters(DIFFUSION_POPULATION, "z", "sz")
        | dict(v0=(0.8, 0.4), v1=(-0.25, 0.1), z0=(-0.2, 0.2), z1=(0.01, 0.005)),
    ),
    "Hybrid": ModelSetup("dynamic", 250, HYBRID_POPULATION),
    "Mixture": ModelSetup(
        "dynamic", 250, HYBRID_POPULATION | examples.WSLS_POPULATION | {"strategy": [0.4, 0.6]}
    ),
}


class Broken(bm.Model):
    """A delta rule whose simulator uses half the learning rate of its likelihood."""

    tasks = (bm.tasks.Bandit,)
    parameters = bm.models.DeltaRule().parameters[:2]

    def run(p, task):
        values = task.table(2, 0.0)
        logits = task.table(2, 0.0)
        for _ in task:
            for option in range(2):
                logits[option] = p.beta * values[option]
            choice = task.choice(logits)
            learning_rate = p.alpha * (0.5 if task.simulating else 1.0)
            values[choice] += learning_rate * (task.read("reward") - values[choice])


def summarize_replicates(table):
    """Return the failure counts, the typical ESS and the mean time of the replicates of `table`."""
    replicates = table.replicates
    return {
        "failed": (replicates["status"] == "failed").sum(),
        "not converged": (replicates["status"] == "not converged").sum(),
        "divergent": (replicates["divergences"] > 0).sum(),
        "minimum ESS": round(replicates["ess"].median()),
        "seconds": round(replicates["seconds"].mean(), 1),
    }


def validate_calibration(output_directory, *model_names):
    for name in model_names or ["Broken", *MODEL_SETUPS]:
        model = Broken() if name == "Broken" else getattr(bm.models, name)()
        task = BANDIT_TASK if name == "Broken" else MODEL_SETUPS[name].task
        table = bm.calibrate(
            model,
            bm.Design(task, {"younger": 6, "older": 6}, trials=60),
            level=0.05 / len(MODEL_SETUPS),  # The family-wise error rate over all models is 5%.
            folder=Path(output_directory, f"calibration-{name}"),
        )
        table.plot().savefig(table.folder / "ranks.png")
        worst_test = " ".join(table["p_value"].idxmin())
        print(
            f"{name}: passed {table.passed}; {len(table)} tests, minimum p "
            f"{table['p_value'].min():.2g} ({worst_test}), "
            f"coverage {table['coverage'].mean():.3f};",
            *(f"{key} {value};" for key, value in summarize_replicates(table).items()),
            flush=True,
        )


def validate_recovery(output_directory, *model_names):
    for name in model_names or MODEL_SETUPS:
        setup = MODEL_SETUPS[name]
        table = bm.recover_parameters(
            getattr(bm.models, name)(),
            bm.Design(setup.task, 20, trials=setup.trial_count),
            setup.population,
            replicates=5,
            folder=Path(output_directory, f"recovery-{name}"),
        )
        subject_rows = table.loc["person"].droplevel("group")
        print(
            f"{name}, {setup.trial_count} trials: coverage of subjects "
            f"{subject_rows['coverage'].mean():.2f}, of medians "
            f"{table.loc['group median']['coverage'].mean():.2f}; r:",
            *(f"{key} {value:.2f}," for key, value in subject_rows["correlation"].items()),
            summarize_replicates(table),
            flush=True,
        )


def estimate_false_positive_rate(output_directory):
    table = bm.power(
        bm.models.TwoStepHybrid(),
        bm.Design("two_step", {"younger": 28, "older": 12}, trials=100),
        TWO_STEP_POPULATION | {"omega": {"younger": (0.7, 0.5), "older": (0.7, 1.5)}},
        contrast="omega",
        replicates=200,
        folder=Path(output_directory, "false-positives"),
    )
    print(table, summarize_replicates(table), sep="\n")


def estimate_power(output_directory):
    table = bm.power(
        bm.models.Hybrid(),
        bm.Design("dynamic", {"younger": 2, "older": 2}),
        HYBRID_POPULATION | {"omega": {"younger": (0.82, 0.8), "older": (0.68, 0.8)}},
        contrast="omega",
        people=[10, 20, 40],
        replicates=30,
        folder=Path(output_directory, "power"),
    )
    table.plot().savefig(table.folder / "power.png")
    print(table, summarize_replicates(table), sep="\n")


def measure_worker_speedup(output_directory):
    """Time a recovery study on one and on two workers, including their start-up."""
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    tables = {}

    def run_recovery(worker_count):
        with tempfile.TemporaryDirectory(dir=output_directory) as study_directory:
            tables[worker_count] = bm.recover_parameters(
                bm.models.TwoStepHybrid(),
                bm.Design("two_step", 40),
                TWO_STEP_POPULATION,
                replicates=32,
                workers=worker_count,
                folder=study_directory,
                **SHORT_SAMPLING,
            )

    times = {count: measure_seconds(partial(run_recovery, count)) for count in (2, 1)}
    pd.testing.assert_frame_equal(tables[1].estimates, tables[2].estimates, check_exact=True)
    fit_seconds, replicate_seconds = tables[1].replicates[["fit_seconds", "seconds"]].sum()
    print(f"One worker {times[1]:.0f} s, two {times[2]:.0f} s: {times[1] / times[2]:.2f}x")
    print(
        f"Overhead relative to the fits: {replicate_seconds / fit_seconds - 1:.1%} per replicate, "
        f"and {times[1] / fit_seconds - 1:.1%} with start-up and checkpoints."
    )


if __name__ == "__main__":
    dispatch_command(
        {
            "calibration": validate_calibration,
            "recovery": validate_recovery,
            "false_positives": estimate_false_positive_rate,
            "power": estimate_power,
            "workers": measure_worker_speedup,
        }
    )
