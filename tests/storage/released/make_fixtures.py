"""Write the format 1 fits in this directory, and the results that commit 7803b1c gave for them.

The data are simulated. The files are never regenerated: this script records how they were made,
with commit 7803b1c on PYTHONPATH.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_models as bm

DIRECTORY = Path(__file__).parent
SAMPLING = dict(draws=20, tune=40, chains=2, cores=1, target_accept=0.8, seed=1, progress=False)
GROUP_SIZES = {"younger": 3, "older": 3}
DELTA_RULE_POPULATION = {"alpha": (0.3, 0.5), "beta": (0.5, 0.3), "stickiness": (0.2, 0.2)}


def simulate_bandit(seed=1):
    """Rewards are far from 0, so the likelihood depends on the initial value."""
    task = bm.tasks.Bandit(payoffs=[[10, 12, 16], [10, 14, 18]])
    design = bm.Design(task, GROUP_SIZES, trials=20)
    return bm.simulate(bm.models.DeltaRule(), design, DELTA_RULE_POPULATION, seed=seed)


def fit_plain():
    data = bm.examples.simulated_two_step(people=3, trials=20)
    return bm.fit(bm.models.TwoStepHybrid(fixed={"lam": 1}), data, "age_group", **SAMPLING)


def fit_delta_rule():
    return bm.fit(bm.models.DeltaRule(), simulate_bandit(), "age_group", **SAMPLING)


def fit_mixture():
    model = bm.models.Mixture([bm.models.DeltaRule(), bm.models.Baseline()])
    return bm.fit(model, simulate_bandit(), "age_group", **SAMPLING)


def fit_joint():
    design = bm.Design("intertemporal", GROUP_SIZES, trials=20)
    population = {"k": (0.02, 0.5), "beta": (0.3, 0.3)}
    discounting = bm.simulate(bm.models.Hyperbolic(), design, population, seed=1)
    tasks = {
        "learning": (bm.models.DeltaRule(), simulate_bandit()),
        "discounting": (bm.models.Hyperbolic(), discounting),
    }
    return bm.fit_joint(tasks, "age_group", correlated=["alpha", "k"], **SAMPLING)


def fit_effects():
    rng = np.random.default_rng(1)
    sessions = [simulate_bandit(seed).trials.assign(session=seed) for seed in (1, 2)]
    trials = pd.concat(sessions, ignore_index=True)
    trials["load"] = rng.normal(size=len(trials)).round(2)
    trials["age"] = np.array([21, 25, 30, 64, 70, 77])[trials["subject"].cat.codes]
    data = bm.read(trials, "bandit", learning="restart")
    effects = {"alpha": "session", "beta": "age", "stickiness": "load"}
    return bm.fit(bm.models.DeltaRule(), data, "age_group", effects=effects, **SAMPLING)


def fit_bias_drift_ddm():
    design = bm.Design(bm.tasks.Intertemporal(deadline=6), GROUP_SIZES, trials=20)
    population = {
        "v0": (0.5, 0.3),
        "v1": (-0.2, 0.05),
        "a": (2.2, 0.2),
        "t": (0.5, 0.2),
        "z0": (0, 0.2),
        "z1": (0.01, 0.005),
        "contaminant": (0.02, 0.3),
    }
    data = bm.simulate(bm.models.BiasDriftDDM(), design, population, seed=1)
    return bm.fit(bm.models.BiasDriftDDM(), data, "age_group", **SAMPLING)


def compute_results(fit):
    """Return tables of results by name. test_released_fits.py calls this with today's code."""
    names = [parameter.name for parameter in fit.posterior.model.parameters]
    results = {"summary": fit.summary(), "subjects": fit.subjects(), "priors": fit.priors}
    results |= {f"contrast {name}": fit.contrast(name) for name in names}
    if fit.posterior.effects.terms:
        results["effects"] = fit.effects()
    if fit.posterior.model.correlated:
        results["correlations"] = fit.correlations()
    results["trial LOO"] = fit.loo("trial", repair=False).pointwise[["elpd"]]
    log_likelihood = fit.to_arviz("trial", predictive_draws=2)["log_likelihood"]
    totals = {
        name: values.sum(set(values.dims) - {"chain", "draw"}).to_numpy().ravel()
        for name, values in log_likelihood.data_vars.items()
    }
    results["log-likelihood"] = pd.DataFrame(totals)
    return results


def encode_table(table):
    columns = {str(name): column.tolist() for name, column in table.items()}
    return {"index": [str(label) for label in table.index], "columns": columns}


FITS = {
    "plain": fit_plain,
    "delta_rule": fit_delta_rule,
    "mixture": fit_mixture,
    "joint": fit_joint,
    "effects": fit_effects,
    "bias_drift_ddm": fit_bias_drift_ddm,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.ConvergenceWarning)
    for name, make_fit in FITS.items():
        fit = make_fit()
        fit.save(DIRECTORY / f"{name}.nc")
        results = {key: encode_table(table) for key, table in compute_results(fit).items()}
        (DIRECTORY / f"{name}.json").write_text(json.dumps(results) + "\n", "utf-8")
