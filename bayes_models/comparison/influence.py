"""A contrast without each subject, by Pareto-smoothed importance sampling."""

import numpy as np
import pandas as pd

from ..numerics.moment_matching import compute_pareto_threshold
from ..posterior.intervals import find_interval_sign
from ..table import Table
from ..utils.messages import format_count, format_list
from ..utils.notes import make_caption, make_convergence_warning, make_warning
from ..utils.types import FloatArray
from .refits import AS_FITTED, Refits
from .robustness import ContrastFunction

INFLUENCE_DRAW_COUNT = 2000
MAX_REFITS = 10


def summarize_weighted_draws(
    draws: FloatArray, weights: FloatArray, interval: float, is_median: bool
) -> FloatArray:
    """Return the point estimate, interval and probability above 0 under each row of `weights`.

    `draws` has shape (draw,), `weights` (row, draw), and the result (row, 4).
    """
    order = np.argsort(draws)
    sorted_weights = weights[:, order]
    cumulative = sorted_weights.cumsum(axis=1) - sorted_weights / 2
    probabilities = [0.5, (1 - interval) / 2, (1 + interval) / 2]
    sorted_draws = draws[order]
    quantiles = np.array([np.interp(probabilities, row, sorted_draws) for row in cumulative])
    point = quantiles[:, 0] if is_median else weights @ draws
    return np.column_stack([point, quantiles[:, 1:], weights @ (draws > 0)])


def describe_changed_conclusions(table: pd.DataFrame) -> str:
    """Return a sentence on the subjects whose omission moves an end of an interval across 0."""
    ids = table.index[table["crosses_zero"]].unique()
    if ids.empty:
        return "No single person decides whether an interval includes 0."
    return (
        f"Whether an interval includes 0 changes without any one of "
        f"{format_count(len(ids), 'person', 'people')}: {format_list(ids)}."
    )


def compute_influence(
    refits: Refits, compute_contrast: ContrastFunction, interval: float, refit: bool
) -> Table:
    """Tabulate a contrast without each subject, with a row for each subject and contrast.

    With `refit`, up to MAX_REFITS subjects whose Pareto k is too high get an exact refit.
    """
    posterior = refits.posterior
    original, draws = compute_contrast(posterior)
    loo = refits.get_leave_one_out(AS_FITTED, INFLUENCE_DRAW_COUNT)
    ids = posterior.data.subjects.index
    original_values = original.to_numpy(float)
    weights = np.vstack([np.full(len(loo.draw_indices), 1 / len(loo.draw_indices)), loo.weights])
    values = np.empty((len(ids), *original_values.shape))
    for index, contrast_draws in enumerate(draws.T):
        is_median = not np.isclose(original_values[index, 0], contrast_draws.mean(), 1e-9, 0)
        summaries = summarize_weighted_draws(
            contrast_draws[loo.draw_indices], weights, interval, is_median
        )
        # The weighted and unweighted summaries share the error from thinning, which cancels.
        values[:, index] = original_values[index] + summaries[1:] - summaries[0]

    threshold = compute_pareto_threshold(len(loo.draw_indices))
    pareto_k = np.nan_to_num(loo.pareto_k)
    high_k_indices = np.argsort(-pareto_k)[: np.sum(pareto_k > threshold)]
    refit_count = MAX_REFITS if refit else 0
    is_refitted = np.isin(range(len(ids)), high_k_indices[:refit_count])
    notes: list[str] = []
    for subject_index in np.flatnonzero(is_refitted).tolist():
        without_subject = refits.fit_without_subject(subject_index)
        values[subject_index] = compute_contrast(without_subject).table
        if without_subject.diagnostics.failed_criteria:
            notes.append(make_convergence_warning(f"the fit without {ids[subject_index]}."))
    if len(unreliable_ids := ids[high_k_indices[refit_count:]]):
        notes.append(
            make_warning(
                f"Pareto k is over {threshold:.2g} for {format_list(unreliable_ids)}, so their "
                "shift may be larger than shown. Fit again with data.without(...) to measure it."
            )
        )

    contrast_count = len(original)
    table = Table(
        values.reshape(-1, values.shape[-1]), ids.repeat(contrast_count), original.columns
    )
    table["p_positive"] = table["p_positive"].clip(0, 1)
    table["shift"] = (values[..., 0] - original_values[:, 0]).ravel()
    table["crosses_zero"] = find_interval_sign(table) != np.tile(
        find_interval_sign(original), len(ids)
    )
    table["pareto_k"] = loo.pareto_k.repeat(contrast_count)
    table["refitted"] = is_refitted.repeat(contrast_count)
    table.insert(0, "contrast", np.tile(original.index, len(ids)))
    table.insert(0, "group", posterior.groups.by_subject.repeat(contrast_count))
    return table.add_notes(
        *original.notes,
        *notes,
        describe_changed_conclusions(table),
        make_caption(
            "Each row is the contrast without that person, and shift is its change from the "
            "contrast with everyone.",
            brief="Each point is the estimate without one person, and the line is that with all.",
        ),
    )
