"""Reproduce the results in docs/intertemporal-task.md, docs/diffusion.md and docs/performance.md.

python benchmarks/hunter_validation.py sro DIRECTORY     # intertemporal.csv and subjects.csv
python benchmarks/hunter_validation.py sro DIRECTORY no  # the same, without comparing the models
python benchmarks/hunter_validation.py recovery          # simulated
python benchmarks/hunter_validation.py memory            # simulated
"""

from pathlib import Path

import numpy as np
import pandas as pd
from measuring import dispatch_command, fit_model, get_peak_gigabytes

import bayes_models as bm
from bayes_models.examples import INTERTEMPORAL_POPULATION


def validate_sro_fits(data_directory, compare_models="yes"):
    trials = pd.read_csv(Path(data_directory) / "intertemporal.csv")
    read_options = {"task": "intertemporal", "columns": {"rt": "rt_ms"}, "rt_unit": "ms"}
    data = bm.read(trials, **read_options)
    print(data)
    kirby_data = bm.read(trials[trials["task"] == "kirby"], **read_options)
    kirby_fit = fit_model(bm.models.Hyperbolic(), kirby_data)
    estimated_log_k = np.log(kirby_fit.draws("k", "subject")).mean(["chain", "draw"]).to_series()
    subjects = pd.read_csv(Path(data_directory) / "subjects.csv", index_col="subject")
    correlation = estimated_log_k.corr(np.log(subjects["kirby_k"]))
    print(f"Kirby items: log k correlates {correlation:.3f} with the published estimates")

    checked_model = bm.models.ScaledDifferenceDDM()
    fits = {}
    for model in [
        bm.models.Hyperbolic(),
        checked_model,
        bm.models.ValueDifferenceDDM(),
        bm.models.BiasDriftDDM(),
    ]:
        fits[model.constructor_repr] = fit_model(model, data)
        print(fits[model.constructor_repr].summary(), flush=True)
    print(fits[checked_model.constructor_repr].check().filter(like="RT quantile", axis=0))
    if compare_models == "no":
        return
    for unit in ("trial", "subject"):
        print(bm.compare(fits, unit=unit, outcomes="choices"), flush=True)
    print(bm.select_models(fits, outcomes="choices"))


def validate_contaminated_recovery():
    """Recover the parameters from clean data, and with 5% of the trials replaced by outliers."""
    model = bm.models.ScaledDifferenceDDM()
    design = bm.Design(bm.tasks.Intertemporal(deadline=6), 60)
    clean_data = bm.simulate(model, design, INTERTEMPORAL_POPULATION, seed=1)
    rng = np.random.default_rng(0)
    is_outlier = rng.random(len(clean_data.trials)) < 0.05
    outlier_count = is_outlier.sum()
    is_fast = rng.random(outlier_count) < 0.5
    extreme_rts = rng.uniform(np.where(is_fast, 0.01, 3), np.where(is_fast, 0.3, 6))
    random_choices = rng.integers(2, size=outlier_count)
    uniform_rts = rng.uniform(0, 6, outlier_count)

    def contaminate_data(rts):
        trials = clean_data.trials.copy()
        trials.loc[is_outlier, "rt"] = rts
        trials.loc[is_outlier, "chose_later"] = random_choices
        return bm.read(trials, clean_data.task)

    datasets = {
        "Clean": clean_data,
        "5% replaced, by RTs from 0 to 6 s": contaminate_data(uniform_rts),
        "5% replaced, half by RTs under 0.3 s and half over 3 s": contaminate_data(extreme_rts),
    }
    true_population = clean_data.true_population.xs("everyone", level="group")
    for title, data in datasets.items():
        print(title)
        fit = fit_model(model, data)
        rows = {}
        for name, (true_median, true_sd) in true_population.iterrows():
            if name == "contaminant" and data is not clean_data:
                # The outliers raise the true rate, and change its SD on the logit scale.
                true_median = 0.05 + 0.95 * true_median
                true_sd = np.nan
            median_draws = fit.draws(name)
            sd_draws = fit.idata["posterior"]["group_spread"].sel(parameter=name)
            rows[name] = {
                "true median": true_median,
                "estimate": float(median_draws.mean()),
                "z of median": float((median_draws.mean() - true_median) / median_draws.std()),
                "z of SD": float((sd_draws.mean() - true_sd) / sd_draws.std()),
                "r over subjects": fit.subjects()[name].corr(clean_data.truth[name]),
            }
        print(pd.DataFrame(rows).T.round(3), flush=True)


def measure_fit_memory():
    fit_model(bm.models.ScaledDifferenceDDM(), bm.examples.simulated_intertemporal(494)).summary()
    print(f"494 subjects x 102 trials: {get_peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    dispatch_command(
        {
            "sro": validate_sro_fits,
            "recovery": validate_contaminated_recovery,
            "memory": measure_fit_memory,
        }
    )
