"""Figures of recovery, calibration and power studies."""

from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats

from ..models.parameters import Parameter
from ..table import Table
from ..utils.messages import format_unknown_name
from ..utils.notes import get_caption
from ..utils.types import Json
from .style import (
    FOREGROUND_COLOR,
    MARKERS,
    PAGE_WIDTH,
    WARNING_COLOR,
    NotebookFigure,
    apply_style,
    build_group_legend,
    create_subplots,
    escape_and_wrap,
    format_axis_label,
    get_marker_style,
    label_categories,
    select_names,
)

MAX_POINTS = 3000
RANK_BIN_COUNT = 10
METHOD_STYLES = ({"linestyle": "-"}, {"linestyle": "--", "markerfacecolor": "white"})


@apply_style
def plot_recovery(
    table: Table,
    estimates: pd.DataFrame,
    quantities: Mapping[str, Parameter],
    parameters: Sequence[str] | str = (),
    level: Literal["person", "group median", "group spread"] = "person",
) -> NotebookFigure:
    """Plot the estimates of `parameters` (by default all) at `level` against their true values."""
    levels = table.index.unique("level")
    if level not in levels:
        raise ValueError(format_unknown_name("level", level, levels))
    level_rows = estimates[estimates["level"] == level]
    groups = list(table.index.unique("group"))
    names = select_names("parameter", parameters, list(level_rows["parameter"].unique()))
    caption = f"A point is a {level} in one simulated study; the line is perfect recovery."
    figure, panels = create_subplots(
        len(names), 3, (2.3, 2.2), caption, table.notes, legend=build_group_legend(groups)
    )
    for axes, name in zip(panels, names, strict=True):
        rows = level_rows[level_rows["parameter"] == name]
        rows = rows.sample(min(len(rows), MAX_POINTS), random_state=0)
        point_style: Json = {"markersize": 4 if len(rows) < 300 else 2.5, "alpha": 0.6, "mew": 0}
        for group, group_rows in rows.groupby("group"):
            style = get_marker_style(groups.index(group)) | point_style
            axes.plot(group_rows["truth"], group_rows["estimate"], **style)
        value_range = np.quantile(rows[["truth", "estimate"]], [0, 1])
        axes.plot(value_range, value_range, color=FOREGROUND_COLOR, linewidth=1)
        label = format_axis_label(quantities[name])
        axes.set(xlabel=f"true {label}", ylabel=f"estimated {label}")
    return figure


@apply_style
def plot_confusion(table: Table) -> NotebookFigure:
    """Plot the confusion matrix of a model recovery study."""
    height = 1.4 + 0.6 * len(table)
    figure, (axes,) = create_subplots(
        1, 1, (height + 0.8, height), get_caption(table.notes), table.notes
    )
    proportions = table.to_numpy(float)
    axes.imshow(proportions, cmap="Greys", vmin=0, vmax=1, aspect="auto")
    for (row, column), proportion in np.ndenumerate(proportions):
        color = "white" if proportion > 0.55 else FOREGROUND_COLOR
        axes.text(column, row, f"{proportion:.2f}", ha="center", va="center", color=color)
    label_categories(axes, list(table.columns), figure.get_figwidth() - 1.4)
    axes.set_yticks(range(len(table)), [escape_and_wrap(name, 20) for name in table.index])
    axes.set(xlabel="won by", ylabel="simulated from", xlim=(-0.5, len(table) - 0.5))
    return figure


@apply_style
def plot_ranks(table: Table, estimates: pd.DataFrame) -> NotebookFigure:
    """Plot a rank histogram for each quantity of a calibration study."""
    caption = (
        "The truth's rank among the posterior draws. The band holds 95% of bars if ranks are "
        "uniform. A slope is bias, a U is overconfidence, and a hump is too wide a posterior."
    )
    figure, panels = create_subplots(len(table), 4, (1.75, 1.4), caption, table.notes)
    grouped_ranks = estimates.groupby(table.index.names)["rank"]
    for axes, (label, row) in zip(panels, table.iterrows(), strict=True):
        ranks = grouped_ranks.get_group(label)
        axes.axhspan(*stats.binom.interval(0.95, len(ranks), 1 / RANK_BIN_COUNT), color="0.88")
        color = FOREGROUND_COLOR if row["uniform"] else WARNING_COLOR
        axes.hist(ranks, RANK_BIN_COUNT, range=(0, 1), color=color, alpha=0.75, rwidth=0.9)
        title = escape_and_wrap(", ".join(filter(None, label[::-1])), 26)
        axes.set_title(f"{title}\np = {row['p_value']:.2g}", fontsize=8)
        axes.set(xlim=(0, 1), xticks=[0, 0.5, 1])
    return figure


@apply_style
def plot_power(table: Table) -> NotebookFigure:
    """Plot power and interval width against sample size, with a row of panels for each effect."""
    effects = list(table.index.unique("effect"))
    rows = table.reset_index()
    x_column = "people" if rows["people"].nunique() > 1 else "trials"
    line_column = "trials" if x_column == "people" else "people"
    line_styles: dict[tuple[str, object], Json] = {
        (method, size): {
            "color": FOREGROUND_COLOR,
            "marker": MARKERS[size_index % len(MARKERS)],
            **method_style,
        }
        for size_index, size in enumerate(rows[line_column].unique())
        for method, method_style in zip(rows["method"].unique(), METHOD_STYLES, strict=False)
    }
    legend = {
        f"{method}, {size} {line_column}": style for (method, size), style in line_styles.items()
    }
    caption = f"{get_caption(table.notes)} Bars are 95% Monte Carlo intervals."
    figure, panels = create_subplots(
        2 * len(effects), 2, (PAGE_WIDTH / 2, 2.4), caption, table.notes, legend=legend
    )
    effect_panels = dict(zip(effects, batched(panels, 2, strict=True), strict=True))
    grouped_rows = rows.groupby(["effect", "method", line_column], sort=False)
    for (effect, method, size), unsorted_rows in grouped_rows:
        line = unsorted_rows.sort_values(x_column)
        power_axes, width_axes = effect_panels[effect]
        style = line_styles[method, size]
        offset = list(line_styles).index((method, size)) - (len(line_styles) - 1) / 2
        x_positions = line[x_column] + 0.012 * np.ptp(rows[x_column]) * offset
        power_errors = np.abs(line[["lower", "upper"]].to_numpy().T - line["power"].to_numpy())
        width_errors = 2 * line["width_mcse"]
        power_axes.errorbar(x_positions, line["power"], power_errors, linewidth=1, **style)
        width_axes.errorbar(x_positions, line["width"], width_errors, linewidth=1, **style)
    for effect, (power_axes, width_axes) in effect_panels.items():
        power_axes.set(ylabel="power", ylim=(-0.03, 1.03), title=escape_and_wrap(effect, 45))
        width_axes.set(ylabel="width of the interval", ylim=(0, None))
        for axes in (power_axes, width_axes):
            axes.set(xlabel=x_column, xticks=rows[x_column].unique())
    return figure
