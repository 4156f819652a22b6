"""Reproduce the results in docs/comparison.md, docs/strategies.md and docs/performance.md.

python benchmarks/comparison_validation.py people DIRECTORY    # the Nussenbaum files; 4 minutes
python benchmarks/comparison_validation.py choices DIRECTORY   # the SRO files; 2 minutes
python benchmarks/comparison_validation.py mixture             # simulated; 10 minutes
python benchmarks/comparison_validation.py selection           # the same study; 10 minutes
python benchmarks/comparison_validation.py memory              # simulated; 3 minutes
"""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from measuring import dispatch_command, fit_model, get_peak_gigabytes

import bayes_models as bm
from bayes_models.examples import HYBRID_POPULATION, WSLS_POPULATION, worthy_design

warnings.simplefilter("ignore", bm.ConvergenceWarning)
SIMULATED_SUBJECTS_PER_DRAW = 400
REFIT_OPTIONS = {"draws": 750, "tune": 200, "chains": 2, "target_accept": 0.85}


def estimate_log_mean(log_values):
    """Return the log mean of exp(`log_values`), of shape (chain, draw), and its MCSE."""
    scaled = np.exp(log_values - log_values.max())
    return log_values.max() + np.log(scaled.mean()), array_stats.mcse(scaled) / scaled.mean()


def print_agreement(rows):
    """Print the LOO and the refit estimate of each unit in `rows`, and their z-scores."""
    table = pd.DataFrame(rows, ["loo", "loo mcse", "refit", "refit mcse"]).T
    combined_mcse = np.hypot(table["loo mcse"], table["refit mcse"])
    table["z"] = (table["loo"] - table["refit"]) / combined_mcse
    print(table.round(4).to_string())
    print(
        f"Sums: {table['loo'].sum():.3f} and {table['refit'].sum():.3f}, with a combined MCSE of "
        f"{np.sqrt(np.sum(combined_mcse**2)):.3f}. Maximum |z|: {table['z'].abs().max():.1f}."
    )


def validate_subject_loo(data_directory):
    """Compare LOO with refits that score the held-out subject by simple Monte Carlo."""
    full_data = bm.datasets.nussenbaum2020(data_directory)
    data = full_data.without(full_data.subjects.index[20:])
    model = bm.models.TwoStepHybrid()
    fit = fit_model(model, data)
    component = fit.posterior.hierarchy.components[0]
    score = fit.loo()
    print(score)
    rng = np.random.default_rng(0)
    rows = {}
    for subject_index, subject_id in enumerate(data.subjects.index):
        refit = bm.fit(model, data.without([subject_id]), seed=subject_index, **REFIT_OPTIONS)
        mean = refit.idata["posterior"]["group_mean"].to_numpy()
        sd = refit.idata["posterior"]["group_spread"].to_numpy()
        chain_count, draw_count, _, parameter_count = mean.shape
        shape = (chain_count, draw_count, SIMULATED_SUBJECTS_PER_DRAW, parameter_count)
        unconstrained = rng.normal(mean, sd, shape).reshape(-1, parameter_count)
        subject_indices = np.full(len(unconstrained), subject_index)
        log_likelihood = component.compute_log_likelihood(unconstrained, subject_indices)
        log_sum = np.logaddexp.reduce(log_likelihood.reshape(shape[:-1]), axis=-1)
        log_marginal = log_sum - np.log(SIMULATED_SUBJECTS_PER_DRAW)
        subject_score = replace(score, pointwise=score.pointwise.loc[[subject_id]])
        rows[subject_id] = subject_score.elpd, subject_score.mcse, *estimate_log_mean(log_marginal)
    print_agreement(rows)


def compute_choice_probability(fit, trial):
    """Return the probability of the choice in `trial` under each draw of a ScaledDifferenceDDM."""
    draws = {
        name: fit.draws(name, "subject").sel(subject=trial["subject"]).values
        for name in fit.posterior.quantities
    }
    amount_difference = trial["amount_later"] - trial["amount_sooner"]
    delay_difference = trial["delay_later"] - trial["delay_sooner"]
    drift = draws["v0"] + draws["v1"] * amount_difference / np.log(delay_difference)
    later_probability = np.vectorize(bm.wiener_choice_probability)(
        drift, draws["a"], draws["z"], 0, draws["sz_width"]
    )
    later_probability += draws["contaminant"] * (0.5 - later_probability)
    return later_probability if trial["chose_later"] else 1 - later_probability


def validate_choice_loo(data_directory):
    """Compare choice-only LOO with refits, on the six most influential and six random trials."""
    full_data = bm.datasets.sro_retest(data_directory)
    data = full_data.without(full_data.subjects.index[8:])
    model = bm.models.ScaledDifferenceDDM()
    table = fit_model(model, data).loo("trial", outcomes="choices").pointwise.reset_index()
    influential_indices = table["p"].abs().nlargest(6).index
    random_indices = table.drop(influential_indices).sample(6, random_state=0).index
    rows = {}
    for row_index in [*influential_indices, *random_indices]:
        label = data.trials.index[data.order[row_index]]
        training_data = bm.read(data.trials.drop(index=label), data.task)
        refit = bm.fit(model, training_data, seed=int(row_index), **REFIT_OPTIONS)
        log_probability = np.log(compute_choice_probability(refit, data.trials.loc[label]))
        loo_estimate = table.loc[row_index, ["elpd", "mcse"]]
        rows[row_index] = *loo_estimate, *estimate_log_mean(log_probability)
    print_agreement(rows)


def simulate_mixture_data():
    """Simulate two age groups with different frequencies of the mixture's two components."""
    frequencies = {"younger": [0.25, 0.75], "older": [0.6, 0.4]}
    overrides = {"omega": (0.75, 0.8), "strategy": frequencies}
    population = HYBRID_POPULATION | WSLS_POPULATION | overrides
    data = bm.simulate(bm.models.Mixture(), worthy_design(90), population, seed=1)
    print(bm.by_group(pd.get_dummies(data.truth["strategy"]), data, "age_group"))
    return data


def validate_mixture():
    fit = fit_model(bm.models.Mixture(), simulate_mixture_data(), "age_group")
    print(fit.summary().loc[["share_WSLS", "omega"]])
    print(fit.contrast("share_WSLS"), fit.contrast("omega"), sep="\n")


def validate_selection():
    data = simulate_mixture_data()
    models = {"WSLS": bm.models.WSLS(), "Hybrid": bm.models.Hybrid()}
    fits = {name: fit_model(model, data) for name, model in models.items()}
    print(bm.select_models(fits, "age_group"), bm.compare(fits), sep="\n")
    weights = bm.akaike_weights({name: bm.fit_each(model, data) for name, model in models.items()})
    print(bm.by_group(weights, data, "age_group"))


def measure_loo_memory():
    """Measure trial LOO on a short fit whose draws are tiled to 4 chains of 1,000."""
    data = bm.examples.simulated_two_step(750)
    options = {"draws": 100, "tune": 40, "chains": 2, "target_accept": 0.8, "seed": 1}
    posterior = bm.fit(bm.models.TwoStepHybrid(), data, "age_group", **options).posterior
    tiled_indices = {"chain": np.arange(4) % 2, "draw": np.arange(1000) % 100}
    groups = {
        name: node.to_dataset().isel(tiled_indices)
        for name, node in posterior.idata.children.items()
    }
    score = bm.Fit(replace(posterior, idata=xr.DataTree.from_dict(groups))).loo("trial")
    size = f"{len(score.pointwise):,} trials x {score.draw_count:,} draws"
    print(f"{size}: {get_peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    dispatch_command(
        {
            "people": validate_subject_loo,
            "choices": validate_choice_loo,
            "mixture": validate_mixture,
            "selection": validate_selection,
            "memory": measure_loo_memory,
        }
    )
