"""Reproduce the results in docs/evidence.md and docs/new-people.md.

python benchmarks/evidence_validation.py exact              # simulated; 1 minute
python benchmarks/evidence_validation.py calibration        # simulated; 5 minutes
python benchmarks/evidence_validation.py people DIRECTORY   # the Nussenbaum files; 2 minutes
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import dispatch_command
from scipy import stats
from scipy.special import expit

import bayes_models as bm

# The normal model and its closed forms are shared with the tests.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
import normal_evidence
from helpers import Level, simulate_measurements

warnings.simplefilter("ignore", bm.ConvergenceWarning)
SUBJECT_COUNT = 60
CALIBRATION_SUBJECT_COUNT = 12
HELD_OUT_COUNT = 20


def measure_cpu(function, *arguments, **options):
    """Return the result of `function`, and its CPU seconds."""
    start_time = time.process_time()
    return function(*arguments, **options), time.process_time() - start_time


def fit_level(data, group=None, *, seed, **options):
    return bm.fit(Level(), data, group, seed=seed, cores=1, **options)


def validate_exact():
    """Compare Bayes factors and marginal likelihoods with quadrature, from default fits."""
    generator = np.random.default_rng(0)
    rows = {}

    def add_rows(label, fit, compute_evidence):
        expected = compute_evidence(fit.data)
        actual = fit.compute_bayes_factor("level")[["log_bf10", "mcse"]].iloc[0]
        rows["log_bf10", label] = [expected - compute_evidence(fit.data, 0), *actual]
        actual = bm.compare({label: fit}, "evidence")[["log_evidence", "mcse"]].iloc[0]
        rows["log_evidence", label] = [expected, *actual]

    is_second = np.arange(SUBJECT_COUNT) % 2
    for seed, (difference, spread) in enumerate([(0, 1), (1, 1), (2, 1), (5, 1), (0, 0), (1, 0)]):
        means = difference * is_second + spread * generator.normal(size=SUBJECT_COUNT)
        data = simulate_measurements(means, 5, seed, group=np.where(is_second, "b", "a"))
        label = f"difference {difference}, spread {spread}"
        add_rows(label, fit_level(data, "group", seed=seed), normal_evidence.compute_group_evidence)
    for seed, slope in enumerate([0, 0.08], 10):
        age = generator.uniform(20, 80, SUBJECT_COUNT)
        means = slope * (age - 50) + generator.normal(size=SUBJECT_COUNT)
        fit = fit_level(simulate_measurements(means, 5, seed, age=age), effects="age", seed=seed)
        add_rows(f"slope {slope}", fit, normal_evidence.compute_slope_evidence)
    for seed, correlation in enumerate([0, 0.85], 20):
        covariance = [[1, correlation], [correlation, 1]]
        levels = generator.multivariate_normal([0, 0], covariance, SUBJECT_COUNT).T
        first, second = (simulate_measurements(x, 5, 2 * seed + i) for i, x in enumerate(levels))
        fit = bm.fit_joint({"a": (Level(), first), "b": (Level(), second)}, seed=seed, cores=1)
        actual = fit.compute_bayes_factor("a.level", correlation="b.level").iloc[0]
        expected = normal_evidence.compute_correlation_log_bf(first, second)
        rows["log_bf10", f"correlation {correlation}"] = [expected, *actual[["log_bf10", "mcse"]]]
    table = pd.DataFrame(rows, ["exact", "estimate", "mcse"]).T.sort_index()
    table["z"] = (table["estimate"] - table["exact"]) / table["mcse"]
    print(table.round(3).to_string())


def validate_calibration(study_count=25):
    """Simulate `study_count` studies from the prior of each hypothesis about a slope on age."""
    generator = np.random.default_rng(0)
    age = np.linspace(20, 80, CALIBRATION_SUBJECT_COUNT)
    rows = []
    for seed in range(2 * int(study_count)):
        has_effect = seed % 2
        intercept, slope = generator.normal(0, normal_evidence.MEAN_SD, 2)
        means = intercept + has_effect * slope / np.sqrt(2) * stats.zscore(age)
        means += abs(generator.normal()) * generator.normal(size=len(age))
        data = simulate_measurements(means, 1, seed, age=age)
        fits = {"effect": fit_level(data, effects="age", seed=seed, draws=250)}
        fits["none"] = fit_level(data, seed=seed, draws=250)
        evidence = bm.compare(fits, "evidence")["log_evidence"]
        exact = [normal_evidence.compute_slope_evidence(data, width) for width in (1, 0)]
        rows.append(
            {
                "has_effect": has_effect,
                "exact": exact[0] - exact[1],
                "compute_bayes_factor": fits["effect"]
                .compute_bayes_factor("level")["log_bf10"]
                .item(),
                "compare": evidence["effect"] - evidence["none"],
            }
        )
    log_factors = pd.DataFrame(rows).set_index("has_effect")
    probabilities = expit(log_factors)
    by_hypothesis = probabilities.groupby("has_effect")
    summary = {
        "mean probability of an effect": probabilities.mean(),
        "its standard error": np.sqrt((by_hypothesis.sem() ** 2).sum()) / 2,
        "largest error of a log Bayes factor": log_factors.sub(log_factors["exact"], axis=0)
        .abs()
        .max(),
    }
    print(pd.DataFrame(summary).round(3).to_string(), by_hypothesis.mean().round(3), sep="\n")


def validate_people(data_directory):
    """Compare new subjects' estimates with a fit that includes them, and time each call."""
    data = bm.datasets.nussenbaum2020(data_directory)
    model = bm.models.TwoStepHybrid()
    ids = data.subjects.sample(HELD_OUT_COUNT, random_state=0).index
    # The first fit also compiles the model.
    norms = bm.fit(model, data.without(ids), "age_group", seed=1, cores=1)
    fit, fit_seconds = measure_cpu(bm.fit, model, data, "age_group", seed=2, cores=1)
    print(f"Converged: {norms.converged} and {fit.converged}. A fit takes {fit_seconds:.1f} CPU s.")
    new_data = data.select_subjects(ids)
    actual = norms.estimate_subjects(new_data)
    expected = fit.subjects().loc[actual.index]
    rows = {}
    for name in fit.posterior.quantities:
        sds = fit.draws(name, "subject").std(["chain", "draw"]).to_pandas()[actual.index]
        errors = (actual[name] - expected[name]).abs() / sds
        widths = [x[f"{name}_upper"] - x[f"{name}_lower"] for x in (actual, expected)]
        rows[name] = {
            "correlation": actual[name].corr(expected[name]),
            "median error in SDs": errors.median(),
            "largest error in SDs": errors.max(),
            "median ratio of widths": (widths[0] / widths[1]).median(),
        }
    print(pd.DataFrame(rows).T.round(3).to_string())
    calls = {
        "compute_bayes_factor('omega')": lambda: fit.compute_bayes_factor("omega"),
        "compute_bayes_factor('beta2')": lambda: fit.compute_bayes_factor("beta2"),
        "compute_bayes_factor('beta_mb')": lambda: fit.compute_bayes_factor("beta_mb"),
        "compare(criterion='evidence')": lambda: bm.compare({"hybrid": fit}, "evidence"),
        "estimate_subjects, 20 people": lambda: fit.estimate_subjects(new_data),
        "estimate_subjects, 151 people": lambda: fit.estimate_subjects(data),
        "Fit.from_pymc": lambda: bm.Fit.from_pymc(fit.pymc_model, fit.idata),
        "to_arviz": fit.to_arviz,
    }
    for label, call in calls.items():
        result, seconds = measure_cpu(call)
        print(f"{label}: {seconds:.1f} CPU s, or {seconds / fit_seconds:.2f} fits.", flush=True)
        if "mcse" in getattr(result, "columns", []):
            print(pd.DataFrame(result).round(3).to_string())


if __name__ == "__main__":
    dispatch_command(
        {"exact": validate_exact, "calibration": validate_calibration, "people": validate_people}
    )
