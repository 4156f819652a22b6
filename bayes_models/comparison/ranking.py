"""Ranking of fits of the same data by ELPD."""

from collections.abc import Mapping

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from ..data.dataset import Data
from ..errors import DataError
from ..hierarchy.likelihood import ChoiceOnlyScoring, TaskBlock
from ..models.options import resolve_options
from ..posterior.posterior import Posterior
from ..table import Table
from ..utils.messages import format_list
from ..utils.notes import Note, add_source_name, is_warning, make_caption, make_warning
from ..utils.types import IndexArray
from .pointwise import evaluate_first_draw, find_scored_trials, has_timings
from .scores import Score, compute_standard_error

# An ELPD difference of 3 for one subject corresponds to odds of 20 to 1.
MIN_SUBJECT_ELPD_DIFFERENCE = 3.0
# A mixture is recommended if both this proportion and this number of subjects favour other models.
MIN_MIXTURE_PROPORTION = 0.1
MIN_MIXTURE_SUBJECTS = 3
MIN_RELATIVE_ELPD = -50


class ComparisonTable(Table):
    """One row per model, in descending order of ELPD.

    Attributes
    ----------
    by_person : Table
        Each subject's ELPD under each model.
    by_group : Table
        Each group's ELPD differences from the model that is best overall.
    """

    by_person: Table
    by_group: Table


def describe_data_difference(first: Data, second: Data) -> str | None:
    """Return a predicate that states how `first` and `second` differ, or None if they do not."""
    subject_ids = first.subjects.index
    if first.task.name != second.task.name:
        return f"are of different tasks, {first.task.name} and {second.task.name}"
    if not subject_ids.equals(second.subjects.index):
        unshared_ids = subject_ids.symmetric_difference(second.subjects.index)
        return f"have different subjects: {format_list(unshared_ids)}"
    is_unequal = np.diff(first.rows.starts) != np.diff(second.rows.starts)
    if is_unequal.any():
        return f"have different numbers of trials for {format_list(subject_ids[is_unequal])}"
    for name in ["trial", *(column.name for column in first.task.file_columns)]:
        is_empty = any(np.isnan(data.rows[name]).all() for data in (first, second))
        if name in first.task.timings and is_empty:
            continue
        is_close = np.isclose(first.rows[name], second.rows[name], 1e-9, 0, equal_nan=True)
        if not is_close.all():
            subject_indices = np.unique(first.rows.subject_indices[~is_close])
            return f"differ in {name} for {format_list(subject_ids[subject_indices])}"
    return None


def count_scored_outcomes(
    posterior: Posterior, task_block: TaskBlock, is_choice_only: bool
) -> IndexArray:
    """Return the number of outcomes that are predicted on each trial of `task_block`."""
    if is_choice_only:
        return find_scored_trials(posterior, task_block, ChoiceOnlyScoring()).astype(np.intp)
    return evaluate_first_draw(posterior, task_block).outcome_counts.astype(np.intp)


def explain_incomparability(
    first: Posterior, second: Posterior, is_choice_only: bool
) -> str | None:
    """Return why the ELPDs of `first` and `second` are not comparable, or None if they are."""
    is_joint = first.data.is_joint or second.data.is_joint
    if is_joint and list(first.data.parts) != list(second.data.parts):
        return "are of different sets of tasks. Give joint fits the same tasks, by the same names."
    block_pairs = zip(first.hierarchy.task_blocks, second.hierarchy.task_blocks, strict=True)
    for first_block, second_block in block_pairs:
        if difference := describe_data_difference(first_block.data, second_block.data):
            return f"{difference}. Fit every model to the same trials."
        timing_flags = [has_timings(first), has_timings(second)]
        if not is_choice_only and any(timing_flags) and not all(timing_flags):
            return (
                "cannot be compared with outcomes='all', because only one of them scores response "
                "times. Compare them on the choices alone, with outcomes='choices'."
            )
        excludes_timings = is_choice_only and any(timing_flags)
        first_counts = count_scored_outcomes(first, first_block, excludes_timings)
        second_counts = count_scored_outcomes(second, second_block, excludes_timings)
        if not np.array_equal(first_counts, second_counts):
            return (
                f"score different outcomes ({first_counts.sum():,.0f} and "
                f"{second_counts.sum():,.0f} of them)."
            )
    return None


def validate_same_data(posteriors: Mapping[str, Posterior], is_choice_only: bool) -> None:
    """Raise `DataError` unless all `posteriors` predict the same outcomes of the same trials."""
    first_name, *other_names = posteriors
    for name in other_names:
        reason = explain_incomparability(posteriors[first_name], posteriors[name], is_choice_only)
        if reason:
            raise DataError(f"{first_name!r} and {name!r} {reason}")


def estimate_lapse_rate(posterior: Posterior) -> float:
    """Return the mean proportion of contaminant responses over all subjects of `posterior`."""
    name = posterior.hierarchy.task_blocks[0].data.task.lapse_parameter
    if name not in posterior.quantities:
        return posterior.model.fixed.get(name, 0.0)
    group_means = posterior.get_group_draws(name, "mean").mean(["chain", "draw"])
    return float(np.average(group_means, weights=posterior.groups.sizes))


def has_lapses(posterior: Posterior) -> bool:
    """Return whether any model of `posterior` has the keyword `lapse`."""
    bound_models = posterior.hierarchy.bound_models.values()
    components = (x for bound_model in bound_models for x in bound_model.components)
    return any(resolve_options(component.model).has_lapses for component in components)


def find_shared_lapses(
    posteriors: Mapping[str, Posterior], is_choice_only: bool
) -> dict[str, float]:
    """Return the lapse rate to add to each fit: for a fit without RTs or lapses, the mean rate.

    A model without lapses is penalised heavily for one outlying choice, which could otherwise
    decide the comparison.
    """
    timed_rates = {
        name: estimate_lapse_rate(posterior)
        for name, posterior in posteriors.items()
        if is_choice_only and has_timings(posterior)
    }
    mean_rate = float(np.mean(list(timed_rates.values()))) if timed_rates else 0.0
    return {
        name: 0.0 if name in timed_rates or has_lapses(posterior) else mean_rate
        for name, posterior in posteriors.items()
    }


def collect_notes(scores: Mapping[str, Score]) -> list[str]:
    """Return the distinct notes of `scores`, with the model's name on those that concern one."""
    notes = []
    for name, score in scores.items():
        notes += [
            add_source_name(note, name) if is_warning(note) else note for note in score.fit_notes
        ]
        notes += [add_source_name(note, name) for note in score.remarks]
    return list(dict.fromkeys(notes))


def compute_stacking_weights(pointwise: Mapping[str, pd.Series]) -> pd.Series:
    """Return the stacking weight of each model, given its `pointwise` ELPD."""
    if len(pointwise) == 1:
        return pd.Series(1.0, list(pointwise))
    elpd = np.array(list(pointwise.values()))
    # A shift per unit leaves the weights unchanged, and prevents underflow in ArviZ's exp.
    elpd -= elpd.max(axis=0)
    # Stacking uses only `elpd_i`, so the other required fields are placeholders.
    results = {
        str(index): ELPDDataLOO(
            elpd=pointwise_elpd.sum(),
            elpd_i=xr.DataArray(pointwise_elpd),
            n_data_points=len(pointwise_elpd),
            se=0,
            p=0,
            n_samples=0,
            scale="log",
            warning=False,
            good_k=1,
        )
        for index, pointwise_elpd in enumerate(np.maximum(elpd, MIN_RELATIVE_ELPD))
    }
    weights = arviz_stats.compare(results, round_to="none")["weight"]
    # Adding 0.0 converts a negative zero to zero.
    return pd.Series(weights[list(results)].to_numpy(float), list(pointwise)).round(6) + 0.0


def make_mixture_warnings(subject_elpd: pd.DataFrame) -> list[Note]:
    """Return a warning if many subjects favour a model other than the first of `subject_elpd`."""
    difference = subject_elpd.max(axis=1) - subject_elpd.iloc[:, 0]
    favored_models = subject_elpd.idxmax(axis=1)[difference > MIN_SUBJECT_ELPD_DIFFERENCE]
    subject_count = len(subject_elpd)
    if len(favored_models) < max(MIN_MIXTURE_SUBJECTS, MIN_MIXTURE_PROPORTION * subject_count):
        return []
    warning = make_warning(
        f"{len(favored_models)} of {subject_count} people are clearly better described by "
        f"{format_list(favored_models.unique())}, so the group parameters of "
        f"{subject_elpd.columns[0]} are partly those of people who do not follow it. "
        "bm.models.Mixture estimates them among its users."
    )
    return [warning]


def compute_elpd_differences(subject_elpd: pd.DataFrame) -> pd.DataFrame:
    """Return each model's total difference from the first of `subject_elpd`, and its SE."""
    differences = subject_elpd.sub(subject_elpd.iloc[:, 0], axis=0)
    return pd.DataFrame(
        {"elpd_diff": differences.sum(), "se_diff": differences.apply(compute_standard_error)}
    )


def build_group_table(subject_elpd: pd.DataFrame, groups: pd.Series) -> Table:
    """Return the ELPD differences within each of `groups`, and the subjects per best model."""
    tables = {}
    for label, group_elpd in subject_elpd.groupby(groups, observed=True):
        is_best = group_elpd.eq(group_elpd.max(axis=1), axis=0)
        tables[label] = compute_elpd_differences(group_elpd).assign(best_for=is_best.sum())
    return Table(pd.concat(tables, names=["group", "model"]))


def rank_scores(
    scores: Mapping[str, Score], is_converged: Mapping[str, bool], groups: pd.Series
) -> ComparisonTable:
    """Tabulate `scores` in descending order of ELPD. `groups` has each subject's group label."""
    scores = {name: scores[name] for name in sorted(scores, key=lambda name: -scores[name].elpd)}
    best_score = next(iter(scores.values()))
    subject_elpd = pd.DataFrame({name: score.by_person for name, score in scores.items()})
    statistics = pd.DataFrame({name: score.statistics for name, score in scores.items()}).T
    pointwise_elpd = {name: score.pointwise["elpd"] for name, score in scores.items()}
    columns = [
        statistics[["elpd", "se"]],
        compute_elpd_differences(subject_elpd),
        compute_stacking_weights(pointwise_elpd).rename("weight"),
        statistics.drop(columns=["elpd", "se"]),
    ]
    table = pd.concat(columns, axis=1).assign(converged=pd.Series(is_converged))
    notes = collect_notes(scores)
    if not best_score.target.is_choice_only:
        notes += make_mixture_warnings(subject_elpd)
    score_caption = best_score.caption
    caption = make_caption(
        f"{score_caption} elpd_diff is against the best model; within twice se_diff, the data "
        "cannot tell. weight is the stacking weight.",
        score_caption.brief,
    )
    by_group = build_group_table(subject_elpd, groups).add_notes(
        *notes,
        score_caption,
        make_caption("elpd_diff is against the best model overall. best_for counts people."),
    )
    by_subject = Table(subject_elpd.assign(best=subject_elpd.idxmax(axis=1), group=groups))
    result = ComparisonTable(table.rename_axis("model")).add_notes(*notes, caption)
    return result.attach_attributes(
        by_person=by_subject.add_notes(*notes, score_caption), by_group=by_group
    )
