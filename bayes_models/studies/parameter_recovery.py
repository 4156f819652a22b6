"""Parameter recovery: the bias, error and coverage of estimates from simulated data."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..posterior.intervals import compute_interval, compute_point_estimates
from ..posterior.summaries import format_interval_name
from ..table import Table
from ..utils.notes import make_caption
from ..utils.types import FloatArray
from .replicate import ReplicateFitter, StudyCondition
from .runner import StudyOptions, run_study
from .scenario import Scenario, SimulatedDataset

GROUP_MEDIAN_LEVEL = "group median"
GROUP_SD_LEVEL = "group spread"
SUBJECT_LEVEL = "person"
INDEX_NAMES = ["level", "parameter", "group"]


def compare_with_truth(draws: FloatArray, truth: FloatArray, interval: float) -> pd.DataFrame:
    """Return the true value, the point estimate and the interval of each column of `draws`."""
    lower, upper = compute_interval(draws, interval)
    estimates = compute_point_estimates(draws, interval).point
    return pd.DataFrame({"truth": truth, "estimate": estimates, "lower": lower, "upper": upper})


def estimate_parameters(
    interval: float, dataset: SimulatedDataset, fitter: ReplicateFitter
) -> pd.DataFrame:
    """Fit `dataset`, and compare every group and subject estimate with its true value."""
    posterior = fitter.fit_hierarchy(dataset.hierarchy)
    groups = dataset.hierarchy.groups
    quantities = dataset.hierarchy.quantities
    tables = []

    def append_estimates(
        level: str, name: str, draws: xr.DataArray, truth: FloatArray, group_labels: ArrayLike
    ) -> None:
        table = compare_with_truth(np.concatenate(draws.to_numpy()), truth, interval)
        tables.append(table.assign(level=level, parameter=name, group=group_labels))

    true_medians = dataset.compute_group_values("median")
    for name, truth in zip(posterior.quantities, true_medians.T, strict=True):
        draws = posterior.get_group_draws(name, "median")
        append_estimates(GROUP_MEDIAN_LEVEL, name, draws, truth, groups.labels)

    sd_draws = posterior.idata["posterior"].to_dataset()["group_spread"]
    for column, name in enumerate(quantities.names):
        truth = dataset.population.values["group_spread"][0, :, column]
        append_estimates(GROUP_SD_LEVEL, name, sd_draws[..., column], truth, groups.labels)

    is_used = dataset.find_used_parameters()
    subject_groups = np.array(groups.labels)[groups.group_indices]
    for name, quantity in quantities.reported_quantities.items():
        is_identified = is_used[:, quantities.find_dependencies(quantity)].all(axis=1)
        draws = posterior.get_subject_draws(name)[..., is_identified]
        truth = dataset.compute_subject_values(name)[is_identified]
        append_estimates(SUBJECT_LEVEL, name, draws, truth, subject_groups[is_identified])
    return pd.concat(tables)[[*INDEX_NAMES, "truth", "estimate", "lower", "upper"]]


def compute_recovery_correlation(estimates: pd.DataFrame, within_replicates: bool) -> float:
    """Return the correlation of true and estimated values, or NaN if the true ones are constant.

    With `within_replicates`, each replicate's means are subtracted first.
    """
    pair = estimates[["truth", "estimate"]]
    if within_replicates:
        pair = pair - estimates.groupby("replicate")[list(pair)].transform("mean")
    is_constant = np.ptp(pair["truth"]) <= 1e-9 * np.abs(estimates["truth"]).max()
    return np.nan if is_constant else pair["truth"].corr(pair["estimate"])


def summarize_recovery(level: str, estimates: pd.DataFrame) -> dict[str, float]:
    """Summarise the `estimates` of one parameter in one group, over all replicates."""
    error = estimates["estimate"] - estimates["truth"]
    is_covered = estimates["truth"].between(estimates["lower"], estimates["upper"])
    # The errors of one replicate's subjects are correlated, so replicates are the sampling units.
    statistics = pd.DataFrame({"bias": error, "coverage": is_covered})
    replicate_means = statistics.groupby(estimates["replicate"]).mean()
    return {
        "truth": estimates["truth"].mean(),
        "bias": replicate_means["bias"].mean(),
        "bias_mcse": replicate_means["bias"].sem(),
        "rmse": np.sqrt(np.mean(error**2)),
        "correlation": compute_recovery_correlation(estimates, level == SUBJECT_LEVEL),
        "coverage": replicate_means["coverage"].mean(),
        "coverage_mcse": replicate_means["coverage"].sem(),
    }


def run_parameter_recovery(scenario: Scenario, interval: float, options: StudyOptions) -> Table:
    """Return the recovery statistics of `scenario`, with the coverage of `interval`."""
    condition = StudyCondition({}, scenario, partial(estimate_parameters, interval))
    results = run_study("recovery", [condition], {"interval": interval}, options)
    summaries = {
        (level, parameter, group): summarize_recovery(level, estimates)
        for (level, parameter, group), estimates in results.estimates.groupby(
            INDEX_NAMES, sort=False
        )
    }
    table = pd.DataFrame.from_dict(summaries, orient="index").rename_axis(INDEX_NAMES)
    caption = make_caption(
        "Posterior means against the truth. Spreads are SDs on the link scale; all else is on the "
        f"natural scale. coverage is of the {format_interval_name(interval)}. People's correlation "
        "is within a group and a study; mcse is the Monte Carlo error."
    )
    return results.build_result_table(table, caption)
