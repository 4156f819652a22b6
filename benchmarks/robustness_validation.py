"""Reproduce the results in docs/robustness.md and docs/reporting.md.

python benchmarks/robustness_validation.py lapses               # simulated
python benchmarks/robustness_validation.py temperature          # simulated
python benchmarks/robustness_validation.py influence DIRECTORY  # the Nussenbaum files
python benchmarks/robustness_validation.py cost DIRECTORY       # the Nussenbaum files
python benchmarks/robustness_validation.py report               # simulated
"""

import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from measuring import dispatch_command, fit_model
from scipy.special import expit, logit

import bayes_models as bm
from bayes_models.models import TwoStepHybrid

warnings.simplefilter("ignore", bm.ConvergenceWarning)
STUDY_COUNT = 20
# These chains are shorter than the default, which is enough to locate an interval's ends.
STUDY_SAMPLER = {"draws": 300, "chains": 2, "cores": 1, "progress": False}
REFIT_SAMPLER = {"draws": 300, "cores": 1, "progress": False}
DESIGN = bm.Design("two_step", {"younger": 30, "older": 30}, trials=200)
POPULATION = {
    "alpha": (0.5, 0.8),
    "lam": (0.6, 0.8),
    "omega": (0.6, 0.7),
    "beta1": (5.0, 0.4),
    "beta2": (3.5, 0.4),
    "stickiness": (0.7, 0.5),
}
# The older group guesses on a quarter of its choices, and plans as much as the younger one.
LAPSING_POPULATION = POPULATION | {"lapse": {"younger": 0, "older": 0.25}}
# Nobody guesses, and the older group's inverse temperatures are halved.
NOISY_POPULATION = POPULATION | {
    "beta1": {"younger": (5.0, 0.4), "older": (2.5, 0.4)},
    "beta2": {"younger": (3.5, 0.4), "older": (1.75, 0.4)},
    "lapse": 0,
}


def compute_true_contrast(population):
    """Return older minus younger in the population's median of beta1 * omega."""
    generator = np.random.default_rng(0)
    omega_median, omega_sd = population["omega"]
    omega = expit(generator.normal(logit(omega_median), omega_sd, 10**6))
    offsets = generator.normal(size=len(omega))
    beta1 = population["beta1"]
    medians = {}
    for group in ("younger", "older"):
        median, sd = beta1[group] if isinstance(beta1, dict) else beta1
        medians[group] = median * np.median(omega * np.exp(sd * offsets))
    return medians["older"] - medians["younger"]


def run_studies(population, models):
    """Fit each of `models` to STUDY_COUNT studies from `population`, and count the intervals."""
    truth = compute_true_contrast(population)
    rows = []
    for seed in range(STUDY_COUNT):
        data = bm.simulate(TwoStepHybrid(lapse=True), DESIGN, population, seed=seed)
        for model in models:
            fit = bm.fit(model, data, "age_group", seed=seed, **STUDY_SAMPLER)
            mean, lower, upper, _ = fit.contrast("beta_mb").iloc[0]
            row = {"model": model.constructor_repr, "mean": mean, "lower": lower, "upper": upper}
            row |= {"covers": lower <= truth <= upper, "excludes 0": lower * upper > 0}
            row["ess"] = fit.summary().loc["beta_mb", "ess_bulk"].min()
            if model.lapse:
                lapse = fit.contrast("lapse").iloc[0]
                row |= {"lapse": lapse["mean"], "lapse found": lapse["lower"] * lapse["upper"] > 0}
            print(
                seed, *(f"{x:.2f}" if isinstance(x, float) else x for x in row.values()), flush=True
            )
            rows.append(row)
    print(f"The true contrast of beta_mb is {truth:.2f}. Means over {STUDY_COUNT} studies:")
    print(pd.DataFrame(rows).set_index("model").astype(float).groupby("model").mean().to_string())


def estimate_contrast(fit):
    """Return the posterior mean of adults minus children in beta_mb, and its MCSE."""
    medians = fit.draws("beta_mb")
    draws = (medians.sel(group="adults") - medians.sel(group="children")).to_numpy()
    return draws.mean(), float(array_stats.mcse(draws))


def validate_influence(directory):
    """Compare the influence of each of 10 children and 10 adults with a refit without them.

    In all 151 subjects, most shifts would be smaller than the Monte Carlo error of a refit.
    """
    data = bm.datasets.nussenbaum2020(directory)
    subjects = data.subjects[data.subjects["age_group"] != "adolescents"]
    data = data.select_subjects(subjects.groupby("age_group", observed=True).head(10))
    fit = fit_model(TwoStepHybrid(), data, "age_group", **REFIT_SAMPLER | {"draws": 1000})
    influence = fit.compute_influence("beta_mb", refit=False)
    table = pd.DataFrame(influence[["mean", "lower", "upper", "shift", "pareto_k"]])
    full_mcse = estimate_contrast(fit)[1]
    for seed, subject in enumerate(table.index, 2):
        remaining = data.without(subject)
        refit = bm.fit(TwoStepHybrid(), remaining, "age_group", seed=seed, **REFIT_SAMPLER)
        mean, mcse = estimate_contrast(refit)
        interval = refit.contrast("beta_mb").iloc[0][["lower", "upper"]]
        table.loc[subject, ["refit", "refit lower", "refit upper"]] = [mean, *interval]
        table.loc[subject, "mcse"] = np.hypot(mcse, full_mcse)
    table["z"] = (table["mean"] - table["refit"]) / table["mcse"]
    print(table.round(3).to_string())
    print(f"Correlation with the refits: {table['mean'].corr(table['refit']):.3f}")
    print(f"Largest error: {(table['mean'] - table['refit']).abs().max():.3f}")
    print(f"Largest |z|: {table['z'].abs().max():.1f}")


def measure_cpu_seconds(function):
    """Return the result of `function`, and the CPU time that all threads spent on it."""
    start_time = time.process_time()
    result = function()
    return result, time.process_time() - start_time


def measure_cost(directory):
    """Print the CPU time of each call, in units of one fit of the Nussenbaum data."""
    data = bm.datasets.nussenbaum2020(directory)
    # A short fit of each variant loads its compiled code.
    short_fit = bm.fit(TwoStepHybrid(), data, "age_group", draws=15, tune=15, chains=2, seed=1)
    short_fit.check_robustness("beta_mb", variants=["lapses", "guessers", "correlated"])
    fit, fit_seconds = measure_cpu_seconds(partial(fit_model, TwoStepHybrid(), data, "age_group"))
    print(f"One fit takes {fit_seconds:.1f} CPU seconds.")
    for method in (fit.compute_influence, fit.check_robustness):
        table, seconds = measure_cpu_seconds(partial(method, "beta_mb"))
        print(f"{method.__name__} takes {seconds / fit_seconds:.2f} fits.", flush=True)
    print(table)


def measure_report():
    """Print the time of a report of 50 groups, from a fit with a fixed number of draws."""
    design = bm.Design("two_step", {f"site {index + 1}": 3 for index in range(50)}, trials=100)
    data = bm.simulate(TwoStepHybrid(), design, POPULATION, seed=1)
    run_fit = partial(fit_model, TwoStepHybrid(), data, "age_group", draws=250, cores=1)
    fit, seconds = measure_cpu_seconds(run_fit)
    print(f"The fit takes {seconds:.1f} CPU seconds.")
    _, seconds = measure_cpu_seconds(partial(fit.fit_variant, "lapses"))
    print(f"The report's fit with lapses takes {seconds:.1f} CPU seconds.")
    with tempfile.TemporaryDirectory() as directory:
        _, seconds = measure_cpu_seconds(partial(fit.report, Path(directory, "report.html")))
    print(f"The rest of the report takes {seconds:.1f} CPU seconds.")


if __name__ == "__main__":
    with_lapses = TwoStepHybrid(lapse=True)
    dispatch_command(
        {
            "lapses": partial(run_studies, LAPSING_POPULATION, [with_lapses, TwoStepHybrid()]),
            "temperature": partial(run_studies, NOISY_POPULATION, [with_lapses]),
            "influence": validate_influence,
            "cost": measure_cost,
            "report": measure_report,
        }
    )
