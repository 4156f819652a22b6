"""Figures of group estimates and contrasts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes

from ..data.groups import Groups
from ..models.parameters import Parameter
from ..posterior.posterior import Posterior
from ..posterior.summaries import format_interval_name
from ..table import Table
from ..utils.notes import get_caption
from ..utils.types import FloatArray
from .style import (
    COLUMN_WIDTH,
    FOREGROUND_COLOR,
    PAGE_WIDTH,
    NotebookFigure,
    apply_style,
    build_group_legend,
    compute_label_width,
    create_subplots,
    escape_and_wrap,
    format_axis_label,
    get_group_color,
    get_marker_style,
    label_categories,
    select_names,
    set_log_scale,
)

# An axis is logarithmic if the ratio of its maximum to its minimum exceeds this.
MAX_LINEAR_RATIO = 20


@dataclass(frozen=True, eq=False)
class SubjectPoints:
    """The subjects' point estimates, which let a table plot itself without the draws or trials."""

    quantities: dict[str, Parameter]
    groups: Groups
    estimates: dict[str, FloatArray]

    @classmethod
    def from_posterior(cls, posterior: Posterior, names: Sequence[str]) -> SubjectPoints:
        """Collect estimates of shape (subject,) for the quantities in `names`."""
        return cls(
            {name: posterior.get_quantity(name) for name in names},
            posterior.groups,
            {name: posterior.get_subject_estimates(name).to_numpy() for name in names},
        )


def configure_value_axis(axes: Axes, quantity: Parameter) -> None:
    """Set the label, limits and scale of the y axis for the plotted values of `quantity`."""
    axes.set_ylabel(format_axis_label(quantity))
    minimum, maximum = axes.dataLim.intervaly
    if quantity.link == "logit":
        axes.set(ylim=(-0.02, 1.02), yticks=[0, 0.5, 1])
    elif 0 < MAX_LINEAR_RATIO * minimum < maximum and (maximum > 1 or quantity.link == "log"):
        # On a linear axis, a few large estimates would compress the groups' intervals.
        axes.set_ylabel(f"{format_axis_label(quantity)}, log scale")
        set_log_scale(axes)


@apply_style
def plot_groups(
    points: SubjectPoints,
    summary: Table,
    interval: float,
    parameters: str | Sequence[str] | None = None,
) -> NotebookFigure:
    """Plot each group's median of `parameters` (by default all) beside the subjects' estimates."""
    names = select_names("parameter", parameters, list(points.quantities))
    labels = points.groups.labels
    group_indices = points.groups.group_indices
    panel_width = max(2.3 if len(names) > 2 else 3.2, 0.2 * len(labels) + 0.7)
    axis_width = panel_width - 0.5
    needs_legend = compute_label_width(labels, axis_width) < max(map(len, labels)) / 2
    caption = (
        f"Each group's median with its {format_interval_name(interval)}. Pale points are people's "
        "estimates."
    )
    legend = build_group_legend(labels) if needs_legend else None
    max_columns = max(1, int(PAGE_WIDTH // panel_width))
    figure, panels = create_subplots(
        len(names), max_columns, (panel_width, 2.1), caption, summary.notes, legend=legend
    )
    jittered_x = group_indices + np.random.default_rng(0).uniform(-0.3, -0.05, len(group_indices))
    for axes, name in zip(panels, names, strict=True):
        quantity = points.quantities[name]
        estimates = points.estimates[name]
        for group_index, (_, row) in enumerate(summary.loc[quantity.name].iterrows()):
            is_member = group_indices == group_index
            style = get_marker_style(group_index)
            axes.plot(jittered_x[is_member], estimates[is_member], ms=3, alpha=0.35, mew=0, **style)
            x = group_index + 0.15
            color = get_group_color(group_index)
            axes.vlines(x, row["median_lower"], row["median_upper"], color=color, linewidth=1.8)
            axes.plot(x, row["median"], markersize=5, **style)
        label_categories(axes, labels, axis_width)
        if needs_legend:
            axes.set_xticks([])
        axes.set_title(escape_and_wrap(quantity.meaning or quantity.name, int(11 * panel_width)))
        configure_value_axis(axes, quantity)
    return figure


def draw_density(axes: Axes, draws: FloatArray, baseline: float) -> None:
    """Fill a kernel density estimate of `draws`, of shape (draw,), above y = `baseline`."""
    x_min, lower, upper, x_max = np.quantile(draws, [0.001, 0.025, 0.975, 0.999])
    # A heavy tail would otherwise compress the interval to a point.
    x_min = max(x_min, lower - (upper - lower) / 2)
    x_max = min(x_max, upper + (upper - lower) / 2)
    x, density, _ = array_stats.kde(draws[(draws >= x_min) & (draws <= x_max)], bw_fct=2)
    heights = 0.7 * density / density.max()
    axes.fill_between(x, baseline, baseline + heights, color="0.85", linewidth=0)


def format_probability(probability: float) -> str:
    """Return `probability` to three decimals after "=", or as an inequality near 0 and 1."""
    if probability > 0.999:
        return "> .999"
    if probability < 0.001:
        return "< .001"
    return f"= {probability:.3f}"


def format_contrast_label(quantity: Parameter, scale: str) -> str:
    """Return the axis label for a difference in `quantity` on `scale`."""
    if scale in ("median", "mean"):
        return f"difference in {scale} {format_axis_label(quantity)}"
    if scale == "spread":
        return f"difference in the spread of {escape_and_wrap(quantity.symbol or quantity.name)}"
    label = f"difference in link-scale mean {escape_and_wrap(quantity.symbol or quantity.name)}"
    return label if scale == "link" else f"standardised\n{label}"


@apply_style
def plot_contrast(
    table: Table, draws: FloatArray, quantity: Parameter, scale: str
) -> NotebookFigure:
    """Plot the density and interval of each contrast, from `draws` of shape (draw, contrast)."""
    labels = [escape_and_wrap(label, 32) for label in table.index]
    label_lines = [label.splitlines() for label in labels]
    width = COLUMN_WIDTH - 0.6 + 0.07 * max(len(line) for lines in label_lines for line in lines)
    height = 0.7 + len(table) * max(0.45, 0.16 * max(map(len, label_lines)))
    figure, (axes,) = create_subplots(1, 1, (width, height), get_caption(table.notes), table.notes)
    for index, (_, row) in enumerate(table.iterrows()):
        if row.isna().all():  # The formula cannot express this contrast.
            continue
        y = -index
        draw_density(axes, draws[:, index], y)
        axes.hlines(y, row["lower"], row["upper"], color=FOREGROUND_COLOR, linewidth=2)
        axes.plot(row.iloc[0], y, "o", color=FOREGROUND_COLOR)
        text = f"P(> 0) {format_probability(row['p_positive'])}"
        axes.text(1.01, y, text, transform=axes.get_yaxis_transform(), va="center")
    axes.axvline(0, color="0.4", linestyle=":")
    axes.set_yticks(-np.arange(len(table)), labels)
    axes.set_ylim(0.7 - len(table), 0.8)
    axes.set_xlabel(format_contrast_label(quantity, scale))
    return figure
