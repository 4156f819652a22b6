"""Reproduce the results in docs/results.md, and the correlations by group in docs/joint-models.md.

python benchmarks/check_validation.py cost DIRECTORY     # the Nussenbaum files; 1 minute
python benchmarks/check_validation.py correlations [N]   # N simulated studies; 3 minutes
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from measuring import dispatch_command

import bayes_models as bm

TRUE_CORRELATIONS = {"younger": 0.6, "older": 0.0}
SUBJECTS_PER_GROUP = 40


def measure_cpu_seconds(function):
    start_time = time.process_time()
    result = function()
    return result, time.process_time() - start_time


def compute_mean_reward(trials):
    return trials["reward"].mean()


def compute_mean_rewards(trials):
    return trials.groupby("subject")["reward"].mean()


def measure_costs(data_directory):
    data = bm.datasets.nussenbaum2020(data_directory)
    run_fit = partial(bm.fit, bm.models.TwoStepHybrid(), data, "age_group", seed=1)
    with warnings.catch_warnings(action="ignore", category=bm.ConvergenceWarning):
        run_fit(draws=10, tune=10, chains=1).check(draws=2)  # This compiles the model.
    fit, fit_seconds = measure_cpu_seconds(run_fit)
    calls = {
        "check()": fit.check,
        "check(by)": partial(fit.check, by="trial"),
        "check(statistic)": partial(fit.check, statistic=compute_mean_reward),
        "check(by, statistic)": partial(fit.check, by="trial", statistic=compute_mean_reward),
        "check(by, grouped statistic)": partial(
            fit.check, by="trial", statistic=compute_mean_rewards
        ),
        "compute_contrasts()": fit.compute_contrasts,
        "compute_contrasts('spread')": partial(fit.compute_contrasts, "spread"),
        "subjects()": fit.subjects,
    }
    seconds = pd.Series({name: measure_cpu_seconds(call)[1] for name, call in calls.items()})
    print(f"The fit took {fit_seconds:.1f} CPU seconds.")
    print(pd.DataFrame({"CPU seconds": seconds, "fits": seconds / fit_seconds}).round(2))


def simulate_correlated_study(seed):
    generator = np.random.default_rng(seed)
    design = bm.Design("dynamic", dict.fromkeys(TRUE_CORRELATIONS, SUBJECTS_PER_GROUP), trials=100)
    logits = np.concatenate(
        [
            generator.multivariate_normal([1, -0.5], [[1, r], [r, 1]], SUBJECTS_PER_GROUP)
            for r in TRUE_CORRELATIONS.values()
        ]
    )
    truth = pd.DataFrame(
        1 / (1 + np.exp(-logits)), design.subjects().index, ["p_stay_win", "p_shift_loss"]
    )
    return bm.simulate(bm.models.WSLS(), design, truth, seed=seed)


def validate_group_correlations(study_count=20):
    younger, older = TRUE_CORRELATIONS.values()
    tables = []
    for seed in range(int(study_count)):
        options = {"correlated": True, "correlated_by_group": True, "cores": 1}
        data = simulate_correlated_study(seed)
        fit = bm.fit(bm.models.WSLS(), data, "age_group", seed=seed, **options)
        correlations = fit.correlations()
        table = pd.concat(map(pd.DataFrame, [correlations, correlations.contrasts]))
        truth = np.array([younger, older, older - younger])
        table["covered"] = (table["lower"] < truth) & (truth < table["upper"])
        table["excludes 0"] = table["lower"] * table["upper"] > 0
        tables.append(table.droplevel([0, 1]).assign(truth=truth, converged=fit.converged))
    print(pd.concat(tables).groupby(level=0, sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    dispatch_command({"cost": measure_costs, "correlations": validate_group_correlations})
