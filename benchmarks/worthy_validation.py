"""Reproduce the results in docs/models/hybrid.md, docs/dynamic-task.md and docs/bandit-task.md.

python benchmarks/worthy_validation.py behaviour                     # simulated; 10 seconds
python benchmarks/worthy_validation.py readings [PEOPLE]             # simulated; 3 minutes
python benchmarks/worthy_validation.py recovery                      # simulated; 5 minutes
python benchmarks/worthy_validation.py recovery 100                  # the same, rewards x 100
python benchmarks/worthy_validation.py model_recovery [MODEL ...]    # simulated; 30 minutes
python benchmarks/worthy_validation.py wood DIRECTORY                # 2 minutes
"""

import numpy as np
import pandas as pd
from measuring import dispatch_command, fit_model

import bayes_models as bm
from bayes_models.examples import (
    HYBRID_POPULATION,
    STRATEGIES,
    WORTHY_GROUP_COLUMNS,
    worthy_design,
)

# Each reading has a median beta at which its values give comparably noisy choices.
READINGS = [
    (bm.models.Hybrid(), HYBRID_POPULATION),
    (bm.models.Hybrid(gain=1), HYBRID_POPULATION | {"beta": (0.3, 0.5)}),
    (bm.models.Hybrid(gain=1, slope=5), HYBRID_POPULATION | {"beta": (0.3, 0.5)}),
]
# A misspecified reading can take all of the default draws, so its sampling is limited.
MISSPECIFIED_SAMPLING = {"chains": 2, "draws": 250}
# These are the means of the paper's Table 4, and its shares of increasing choices.
TABLE_4 = pd.DataFrame(
    [
        ("younger", "increasing-optimal", 2, 0.69, 0.25, 0.15, 0.62, 1.84, 4.12, 0.45),
        ("older", "increasing-optimal", 2, 0.67, 0.51, 0.03, 0.61, 0.78, 4.54, 0.52),
        ("younger", "increasing-optimal", 4, 0.39, 0.33, 0.19, 0.86, 2.17, 0.09, 0.68),
        ("older", "increasing-optimal", 4, 0.45, 0.65, 0.29, 0.68, 1.70, 1.78, 0.44),
        ("younger", "decreasing-optimal", 2, 0.52, 0.33, 0.28, 0.87, 1.10, 3.51, 0.39),
        ("older", "decreasing-optimal", 2, 0.22, 0.38, 0.29, 0.77, 2.72, 2.95, 0.23),
        ("younger", "decreasing-optimal", 4, 0.30, 0.42, 0.40, 0.88, 2.25, 0.84, 0.39),
        ("older", "decreasing-optimal", 4, 0.64, 0.25, 0.17, 0.65, 2.67, 3.49, 0.23),
    ],
    columns=[*WORTHY_GROUP_COLUMNS, "eta", "alpha", "theta", "omega", "beta", "pi", "published"],
).set_index(WORTHY_GROUP_COLUMNS)


def simulate_shares(model, design, population):
    """Return each subject's cell, true omega and share of increasing choices."""
    data = bm.simulate(model, design, population, seed=1)
    shares = data.trials.groupby("subject")["increasing"].mean().astype(float)
    return data.subjects.assign(omega=data.truth["omega"], share=shares)


def describe_behaviour():
    """Print what omega does to choices under each reading, and the choices at Table 4's means."""
    design = worthy_design(people=1600)
    subject_means = design.subjects().join(TABLE_4, on=WORTHY_GROUP_COLUMNS)
    parameters = subject_means[["eta", "alpha", "theta", "omega", "beta"]].assign(
        stickiness=subject_means["beta"] * subject_means["pi"]
    )
    cell_shares = TABLE_4[["published"]].copy()
    for model, population in READINGS:
        columns = {}
        for omega in (0.02, 0.98):
            table = simulate_shares(model, design, population | {"omega": omega})
            columns[f"share at omega = {omega}"] = table.groupby("schedule")["share"].mean()
        table = simulate_shares(model, design, population | {"omega": (0.75, 1.6)})
        columns["r(omega, share)"] = table.groupby("schedule")["share"].corr(table["omega"])
        print(model.constructor_repr, pd.DataFrame(columns).round(2).to_string(), sep="\n")
        table = simulate_shares(model, design, parameters)
        cell_shares[model.constructor_repr] = table.groupby(WORTHY_GROUP_COLUMNS)["share"].mean()
    print(cell_shares.round(2).to_string())
    errors = cell_shares.drop(columns="published").sub(cell_shares["published"], axis=0)
    print("Root mean squared error:", np.sqrt((errors**2).mean()).round(2), sep="\n")


def validate_reading_recovery(people="32"):
    """Fit each reading to data from each reading, with `people` subjects in each age group."""
    for source_model, population in READINGS:
        print(f"\nData simulated from {source_model.constructor_repr}")
        data = bm.simulate(source_model, worthy_design(int(people)), population, seed=1)
        fits = {
            model.constructor_repr: fit_model(
                model, data, "age_group", **({} if model == source_model else MISSPECIFIED_SAMPLING)
            )
            for model, _ in READINGS
        }
        records = {}
        for name, fit in fits.items():
            medians = fit.summary().loc["omega", "median"]
            contrast = fit.contrast("omega").iloc[0]
            records[name] = {
                **medians,
                **contrast[["mean", "lower", "upper"]].add_prefix("difference_"),
                "r": fit.subjects()["omega"].corr(data.truth["omega"]),
            }
        print("True medians of omega:", data.true_population.loc["omega", "median"].to_dict())
        sample_medians = data.truth["omega"].groupby(data.subjects["age_group"]).median()
        print("Medians in this sample:", sample_medians.round(3).to_dict())
        print(pd.DataFrame(records).T.round(3).to_string())
        print(bm.compare(fits), flush=True)


def validate_parameter_recovery(reward_scale="1"):
    """Recover Hybrid's parameters from data whose rewards are multiplied by `reward_scale`."""
    reward_scale = float(reward_scale)
    model = bm.models.Hybrid()
    simulated = bm.simulate(model, worthy_design(), HYBRID_POPULATION, seed=1)
    trials = simulated.trials.assign(reward=reward_scale * simulated.trials["reward"])
    data = bm.read(trials, "dynamic")
    fit = fit_model(model, data, "age_group")
    logit_omega = fit.draws("omega", "link")
    difference = logit_omega.sel(group="older") - logit_omega.sel(group="younger")
    print(
        f"logit omega, older - younger: {difference.mean():.3f} (SD {difference.std():.3f}); "
        "true value -0.9"
    )
    truth = simulated.truth[[parameter.name for parameter in model.parameters]]
    tables = {"hierarchical": fit.subjects(), "per subject": bm.fit_each(model, data)}
    columns = {}
    for method, table in tables.items():
        estimates = pd.DataFrame(table[truth.columns]).assign(beta=reward_scale * table["beta"])
        columns[f"r, {method}"] = estimates.corrwith(truth)
        columns[f"RMSE, {method}"] = np.sqrt(((estimates - truth) ** 2).mean())
    print(pd.DataFrame(columns).round(3))


def validate_model_recovery(*source_names):
    """Compare all models on data from each model in `source_names`, by default from every one."""
    for source_model, population in STRATEGIES:
        if source_names and type(source_model).__name__ not in source_names:
            continue
        print(f"\nData simulated from {source_model.constructor_repr}")
        data = bm.simulate(source_model, worthy_design(people=16), population, seed=2)
        fits = {
            model.constructor_repr: fit_model(model, data, "age_group") for model, _ in STRATEGIES
        }
        print(bm.compare(fits), flush=True)


def compare_wood_models(data_directory):
    data = bm.datasets.wood2005(data_directory)
    models = [bm.models.WSLS(), bm.models.DeltaRule(), bm.models.Baseline()]
    fits = {model.constructor_repr: fit_model(model, data, "age_group") for model in models}
    print(bm.compare(fits))
    for fit in fits.values():
        print(fit.summary())
        contrasts = {name: pd.DataFrame(fit.contrast(name)) for name in fit.posterior.quantities}
        print(pd.concat(contrasts))
    point_fits = {model.constructor_repr: bm.fit_each(model, data) for model in models}
    print(bm.by_group(bm.akaike_weights(point_fits), data, "age_group"))


if __name__ == "__main__":
    dispatch_command(
        {
            "behaviour": describe_behaviour,
            "readings": validate_reading_recovery,
            "recovery": validate_parameter_recovery,
            "model_recovery": validate_model_recovery,
            "wood": compare_wood_models,
        }
    )
