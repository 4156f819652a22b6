"""Reproduce the results in docs/covariates.md and docs/joint-models.md.

python benchmarks/design_validation.py age DIRECTORY        # the Nussenbaum files; 2 minutes
python benchmarks/design_validation.py cavanagh DIRECTORY   # 2 minutes
python benchmarks/design_validation.py coverage             # simulated; 15 minutes
python benchmarks/design_validation.py sro DIRECTORY        # 6 minutes
"""

import warnings

import numpy as np
import pandas as pd
from measuring import dispatch_command, fit_model, print_diagnostics

import bayes_models as bm

# Nussenbaum et al. report these 95% intervals for each intercept and each slope on z-scored age.
PUBLISHED_INTERVALS = {
    "stay": [(1.23, 1.55), (0.26, 0.58)],
    "reward": [(0.29, 0.41), (0.04, 0.16)],
    "transition": [(-0.05, 0.05), (-0.01, 0.07)],
    "reward_x_transition": [(0.33, 0.48), (0.11, 0.26)],
}


def validate_age_effects(data_directory):
    data = bm.datasets.nussenbaum2020(data_directory)
    complete_trials = data.trials.dropna(subset=data.task.outcomes)
    # Each subject's last trial before trial 10 supplies the predictors of the first scored trial.
    preceding_trials = complete_trials[complete_trials["trial"] < 10].groupby("subject").tail(1)
    trials = pd.concat([preceding_trials, complete_trials[complete_trials["trial"] >= 10]])
    published_data = bm.read(trials, "two_step", subjects=data.subjects[["age"]])
    fit = fit_model(bm.models.StayRegression(), published_data, effects="age", correlated=True)
    table = fit.effects(standardised=True)
    table[["from", "to"]] = np.concatenate(list(PUBLISHED_INTERVALS.values()))
    print(table.assign(inside=table["mean"].between(table["from"], table["to"])), flush=True)
    weights_fit = fit_model(bm.models.TwoStepWeights(), data, effects="age")
    print(weights_fit.effects().xs("age", level="term"))


def validate_trial_effects(data_directory):
    data = bm.datasets.cavanagh2011(data_directory)
    fits = {
        "constant drift": fit_model(bm.models.DDM(), data),
        "drift by stim": fit_model(bm.models.DDM(), data, effects={"v": "stim"}),
    }
    print(fits["constant drift"].summary(), fits["drift by stim"].summary(), sep="\n")
    print(bm.compare(fits, unit="trial"), bm.compare(fits), sep="\n")


def simulate_joint_data(correlation, seed):
    """Simulate 60 subjects on two tasks, with `correlation` between beta_mb and log k."""
    rng = np.random.default_rng(seed)
    offsets = rng.normal(size=(5, 60))
    log_k = -4 + correlation * offsets[0] + np.sqrt(1 - correlation**2) * offsets[1]
    true_parameters = pd.DataFrame(
        {
            "beta_mb": 3 + 2 * offsets[0],
            "k": np.exp(log_k),
            "beta_mf": 2 + offsets[2],
            "beta2": 3 * np.exp(0.3 * offsets[3]),
            "beta": 0.2 * np.exp(0.4 * offsets[4]),
        },
        pd.RangeIndex(60, name="subject"),
    )
    two_step_model = bm.models.TwoStepWeights(fixed={"alpha": 0.5, "lam": 0.6, "stickiness": 0.5})
    tasks = {}
    for task, model, trial_count, names in [
        ("two_step", two_step_model, 100, ["beta_mb", "beta_mf", "beta2"]),
        ("intertemporal", bm.models.Hyperbolic(), 20, ["k", "beta"]),
    ]:
        design = bm.Design(task, true_parameters[[]], trials=trial_count)
        data = bm.simulate(model, design, true_parameters[names], seed=rng.integers(2**32))
        tasks[task] = (model, data)
    return tasks


def estimate_correlations(correlation, seed):
    """Return the joint and the two-stage estimate of `correlation` from one simulated data set."""
    tasks = simulate_joint_data(correlation, [seed, int(10 * correlation)])
    fit = bm.fit_joint(tasks, seed=seed)
    print_diagnostics(fit)
    beta_mb = bm.fit_each(*tasks["two_step"], starts=6)["beta_mb"]
    log_k = np.log(bm.fit_each(*tasks["intertemporal"], starts=6)["k"])
    two_stage = bm.correlate(beta_mb, log_k, resamples=200).iloc[0]
    joint = fit.correlations("beta_mb", "k").iloc[0]
    return {
        "joint": joint["mean"],
        "joint covers": joint["lower"] < correlation < joint["upper"],
        "two-stage": two_stage["r"],
        "two-stage covers": two_stage["lower"] < correlation < two_stage["upper"],
        "converged": fit.converged,
    }


def validate_correlation_coverage():
    warnings.simplefilter("ignore", bm.ConvergenceWarning)
    for correlation in (0.5, 0.0):
        rows = [estimate_correlations(correlation, seed) for seed in range(20)]
        print(f"True correlation {correlation}, 20 simulated studies")
        print(pd.DataFrame(rows).astype(float).agg(["mean", "sum"]).round(3), flush=True)


def fit_sro_jointly(data_directory):
    tasks = {
        "planning": (bm.models.TwoStepDecay(), bm.datasets.sro_retest(data_directory, "two_step")),
        "waiting": (bm.models.ScaledDifferenceDDM(), bm.datasets.sro_retest(data_directory)),
    }
    fit = bm.fit_joint(tasks, effects="age", correlated=["beta_mb", "mean_drift", "z"], seed=1)
    print_diagnostics(fit)
    print(fit.correlations(), fit.correlations("beta_mb", "mean_drift", control="z"), sep="\n")
    beta_mb = bm.fit_each(*tasks["planning"], "map")["beta_mb"]
    mean_drift = bm.fit_each(*tasks["waiting"], "map")["mean_drift"]
    for method in ("pearson", "skipped"):
        print(bm.correlate(beta_mb, mean_drift, method=method))


if __name__ == "__main__":
    dispatch_command(
        {
            "age": validate_age_effects,
            "cavanagh": validate_trial_effects,
            "coverage": validate_correlation_coverage,
            "sro": fit_sro_jointly,
        }
    )
