"""Simulation-based calibration (Talts et al., 2018).

If the hyperparameters are drawn from their priors and the inference is correct, the true value is
exchangeable with the posterior draws, so its rank among them is uniform.
"""

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander

from ..hierarchy.coordinates import label_draws
from ..hierarchy.subject_parameters import SubjectParameters
from ..posterior.posterior import compute_fingerprint
from ..sampling.diagnostics import GROUP_LEVEL_STATISTICS
from ..table import Table
from ..utils.messages import format_list
from ..utils.notes import make_caption, make_warning
from ..utils.types import FloatArray
from .replicate import ReplicateFitter, StudyCondition
from .runner import StudyOptions, run_study
from .scenario import Scenario, SimulatedDataset

# The draws are thinned heavily, because autocorrelation inflates the frequency of extreme ranks.
RANKED_DRAW_COUNT = 49
INDEX_NAMES = ["statistic", "group", "parameter"]
LEGENDRE_DEGREE = 4
MIN_RECOMMENDED_REPLICATES = 50
NULL_SAMPLE_COUNT = 200_000
NULL_BATCH_ELEMENTS = 2**20
# From this number of replicates, the statistic's null distribution is effectively constant.
ASYMPTOTIC_REPLICATE_COUNT = 500


def compute_randomized_rank(draws: FloatArray, truth: float, rng: np.random.Generator) -> float:
    """Return the rank of `truth` among `draws`, jittered to be uniform on (0, 1) despite ties."""
    jitter = rng.random() * (1 + np.sum(draws == truth))
    return (np.sum(draws < truth) + jitter) / (len(draws) + 1)


def compute_ranks(dataset: SimulatedDataset, fitter: ReplicateFitter) -> pd.DataFrame:
    """Fit `dataset`, and return the rank of each true value among the posterior draws."""
    hierarchy = dataset.hierarchy
    posterior = fitter.fit_hierarchy(hierarchy)
    draw_indices = posterior.select_thinned_indices(RANKED_DRAW_COUNT)
    ranks = {}

    true_variables = label_draws(hierarchy, dataset.population.values, 1)
    for name, statistic in GROUP_LEVEL_STATISTICS.items():
        if name not in true_variables:
            continue
        draws = posterior.get_stacked_draws(name)[draw_indices]
        true_values = true_variables[name][0, 0].to_series()
        columns = draws.reshape(len(draws), -1).T
        for column_draws, (label, truth) in zip(columns, true_values.items(), strict=True):
            key = (statistic, *label) if draws.ndim > 2 else (statistic, "", label)
            ranks[key] = compute_randomized_rank(column_draws, truth, fitter.rng)

    subject_draws = posterior.subject_parameters[draw_indices]
    true_parameters = dataset.subject_parameters
    for column, name in enumerate(hierarchy.quantities.names):
        ranks["first person", "", name] = compute_randomized_rank(
            subject_draws.values[:, 0, column], true_parameters.values[0, column], fitter.rng
        )

    # A sampler that ignored the data would pass every other test (Modrák et al., 2023).
    truth_and_draws = SubjectParameters(
        np.concatenate([true_parameters.values[None], subject_draws.values]),
        np.concatenate([true_parameters.component[None], subject_draws.component]),
    )
    log_likelihood = compute_fingerprint(hierarchy, truth_and_draws).sum(axis=1)
    ranks["log-likelihood", "", ""] = compute_randomized_rank(
        log_likelihood[1:], log_likelihood[0], fitter.rng
    )
    return pd.Series(ranks, name="rank").rename_axis(INDEX_NAMES).reset_index()


def compute_neyman_statistic(ranks: FloatArray) -> FloatArray:
    """Compute Neyman's smooth statistic along the last axis of `ranks`.

    It is sensitive to bias, overdispersion and underdispersion of the posterior.
    """
    means = legvander(2 * ranks - 1, LEGENDRE_DEGREE)[..., 1:].mean(axis=-2)
    return ranks.shape[-1] * means**2 @ (2 * np.arange(1, LEGENDRE_DEGREE + 1) + 1)


def compute_uniformity_pvalue(ranks: FloatArray) -> FloatArray:
    """Return the p-value of each row of `ranks`, of shape (test, replicate).

    The null distribution is simulated, because the chi-square approximation's tail is too light.
    """
    replicate_count = min(ranks.shape[1], ASYMPTOTIC_REPLICATE_COUNT)
    rng = np.random.default_rng(0)
    batch_size = NULL_BATCH_ELEMENTS // replicate_count
    batches = [
        compute_neyman_statistic(rng.random((batch_size, replicate_count)))
        for _ in range(1 + NULL_SAMPLE_COUNT // batch_size)
    ]
    null_sample = np.sort(np.concatenate(batches))
    tail_counts = len(null_sample) - np.searchsorted(null_sample, compute_neyman_statistic(ranks))
    return (1 + tail_counts) / (1 + len(null_sample))


def run_calibration(scenario: Scenario, level: float, options: StudyOptions) -> Table:
    """Test the uniformity of every rank, with the family-wise error rate `level`."""
    if not 0 < level < 1:
        raise ValueError(f"level must be a probability between 0 and 1, such as 0.05; got {level}.")
    results = run_study("calibration", [StudyCondition({}, scenario, compute_ranks)], {}, options)
    grouped_ranks = results.estimates.groupby(INDEX_NAMES, sort=False)["rank"]
    ranks = np.array([test_ranks for _, test_ranks in grouped_ranks])
    table = grouped_ranks.mean().to_frame("mean_rank")
    table["coverage"] = np.mean(np.abs(ranks - 0.5) < 0.45, axis=1)
    table["p_value"] = compute_uniformity_pvalue(ranks)
    table["uniform"] = table["p_value"] > level / len(table)

    notes: list[str] = []
    replicate_count = ranks.shape[1]
    if replicate_count < MIN_RECOMMENDED_REPLICATES:
        notes.append(make_warning(f"{replicate_count} replicates detect only large errors."))
    failed_labels = [" ".join(filter(None, label)) for label in table.index[~table["uniform"]]]
    correction = f"at {level:g} over {len(table)} tests (Bonferroni)"
    if failed_labels:
        failed_tests = format_list(failed_labels)
        notes.append(make_warning(f"calibration fails for {failed_tests}, {correction}."))
    else:
        notes.append(f"Calibration passes, {correction}.")
    caption = make_caption(
        "The truth's rank among the posterior draws should be uniform, with a mean of 0.5; and the "
        "coverage of the 90% interval 0.9. p_value is of Neyman's smooth test."
    )
    result = results.build_result_table(table, *notes, caption)
    return result.attach_attributes(passed=not failed_labels)
