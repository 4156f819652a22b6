"""Figures of model comparisons and of their diagnostics."""

import numpy as np

from ..comparison.scores import Score
from ..table import Table
from ..utils.notes import get_caption
from .style import (
    FOREGROUND_COLOR,
    PAGE_WIDTH,
    WARNING_COLOR,
    NotebookFigure,
    apply_style,
    build_group_legend,
    create_subplots,
    escape_and_wrap,
    get_group_color,
    get_marker_style,
    label_categories,
    set_log_scale,
)

DIAGNOSTIC_LABELS = {
    "pareto_k": "Pareto k",
    "p": "WAIC's penalty",
    "inner_ess": "inner sampler's ESS",
    "mcse": "Monte Carlo error",
}


@apply_style
def plot_comparison(table: Table, by_subject: Table) -> NotebookFigure:
    """Plot each model's elpd difference from the best model, in total and for each subject."""
    caption = (
        f"{get_caption(table.notes)} Bars are two standard errors either way; points are people."
    )
    groups = by_subject["group"].cat
    panel_size = (PAGE_WIDTH / 2, 0.7 + 0.45 * len(table))
    legend = build_group_legend(list(groups.categories))
    figure, (total_axes, subject_axes) = create_subplots(
        2, 2, panel_size, caption, table.notes, legend=legend, sharey=True
    )
    y_positions = -np.arange(len(table))
    total_axes.errorbar(
        table["elpd_diff"], y_positions, xerr=2 * table["se_diff"], fmt="o", color=FOREGROUND_COLOR
    )
    total_axes.set_yticks(y_positions, [escape_and_wrap(name, 20) for name in table.index])
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, (len(by_subject), 1))
    jittered_y = y_positions[1:] + jitter
    best_elpd = by_subject[table.index[0]]
    differences = by_subject[table.index[1:]].sub(best_elpd, axis=0).to_numpy(float)
    for group_index in range(len(groups.categories)):
        is_member = (groups.codes == group_index).to_numpy()
        style = get_marker_style(group_index)
        style.update(markersize=3, alpha=0.7, markeredgewidth=0)
        subject_axes.plot(differences[is_member].ravel(), jittered_y[is_member].ravel(), **style)
    for axes, label_prefix in [(total_axes, "the study's"), (subject_axes, "each person's")]:
        axes.axvline(0, color="0.4", linestyle=":")
        axes.set(xlabel=f"{label_prefix} elpd, against the best", ylim=(0.4 - len(table), 0.6))
    return figure


@apply_style
def plot_frequencies(table: Table) -> NotebookFigure:
    """Plot the frequency of each model in each group, with its interval."""
    models = list(table.index.unique("model"))
    groups = list(table.index.unique("group"))
    # The first label is the pooled sample, which is drawn only if there are no groups.
    groups = groups[1:] or groups
    panel_size = ((0.7 + 0.2 * len(groups)) * len(models), 2.5)
    figure, (axes,) = create_subplots(
        1, 1, panel_size, get_caption(table.notes), table.notes, legend=build_group_legend(groups)
    )
    for group_index, group in enumerate(groups):
        rows = table.loc[group]
        x_positions = np.arange(len(models)) + 0.6 * ((group_index + 0.5) / len(groups) - 0.5)
        axes.vlines(x_positions, rows["lower"], rows["upper"], color=get_group_color(group_index))
        axes.plot(x_positions, rows["frequency"], **get_marker_style(group_index))
    label_categories(axes, models, figure.get_figwidth() - 0.6)
    axes.set(ylabel="share of people", ylim=(0, 1))
    return figure


@apply_style
def plot_diagnostics(score: Score) -> NotebookFigure:
    """Plot each pointwise diagnostic of `score` against its threshold."""
    thresholds = score.limits or {"mcse": np.nan}
    caption = f"{score.title}. A dot is a {score.unit}; the dashed line is the limit."
    figure, panels = create_subplots(
        len(thresholds), 2, (PAGE_WIDTH / 2, 2.4), caption, score.table().notes
    )
    for axes, (name, threshold) in zip(panels, thresholds.items(), strict=True):
        values = score.pointwise[name].to_numpy()
        is_ess = name == "inner_ess"
        is_flagged = values < threshold if is_ess else values > threshold
        axes.plot(
            np.flatnonzero(~is_flagged),
            values[~is_flagged],
            "o",
            color="0.4",
            markersize=3 if len(values) < 1000 else 1,
            rasterized=True,
        )
        axes.plot(np.flatnonzero(is_flagged), values[is_flagged], "X", color=WARNING_COLOR)
        axes.axhline(threshold, color="0.2", linestyle="--", linewidth=1)
        axes.set(xlabel=score.unit, ylabel=DIAGNOSTIC_LABELS[name])
        if is_ess:
            set_log_scale(axes)
    return figure
