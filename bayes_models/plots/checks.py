"""Figures of a task's behavioural signatures, observed and simulated."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..errors import DataError
from ..table import Table
from ..utils.messages import format_list
from ..utils.notes import get_caption
from ..utils.types import FloatArray
from .style import (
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
    select_names,
)

# A panel with more combinations of group and condition than this spans the page's width.
MAX_POINTS_PER_HALF_PAGE = 12
# Conditions whose labels start with a number are ordered, so they are joined by a line.
NUMERIC_LABEL = re.compile(r"-?\d")


def plot_signature_panels(
    table: Table,
    group_labels: list[str],
    signatures: str | Sequence[str] | None,
    caption: str,
    dodge_width: float,
    draw_group: Callable[[Axes, FloatArray, pd.DataFrame, int], None],
) -> NotebookFigure:
    """Plot a panel for each signature, with the groups offset within `dodge_width` on the x axis.

    `draw_group` receives the axes, the x positions, the group's rows of `table` and its index.
    """
    names = select_names("signature", signatures, list(table.index.unique("signature")))
    blocks = [table.xs(name, level="signature") for name in names]
    max_point_count = max(map(len, blocks))
    column_count = min(len(names), 2 if max_point_count <= MAX_POINTS_PER_HALF_PAGE else 1)
    if len(names) == column_count:
        slot_counts = np.array([len(block.index.unique("condition")) + 1 for block in blocks])
        width_ratios = slot_counts / slot_counts.sum()
    else:
        width_ratios = np.full(len(names), 1 / column_count)
    panel_width = min(PAGE_WIDTH / column_count, 2.5 + 0.2 * max_point_count)
    figure, panels = create_subplots(
        len(names),
        column_count,
        (panel_width, 2.3),
        caption,
        table.notes,
        legend=build_group_legend(group_labels),
        width_ratios=list(width_ratios[:column_count]),
    )
    group_count = len(group_labels)
    for axes, name, block, width_ratio in zip(panels, names, blocks, width_ratios, strict=True):
        conditions = block.index.unique("condition")
        for group in block.index.unique(0):
            group_index = group_labels.index(group)
            rows = block.loc[group]
            offset = dodge_width * (group_index - (group_count - 1) / 2) / group_count
            draw_group(axes, conditions.get_indexer(rows.index) + offset, rows, group_index)
        label_categories(axes, list(conditions), width_ratio * figure.get_figwidth() - 0.6)
        axes.set_ylabel(escape_and_wrap(name, 26))
    return figure


@apply_style
def plot_check(
    check: Table,
    group_labels: list[str],
    title: str,
    interval: float,
    signatures: str | Sequence[str] | None = None,
) -> NotebookFigure:
    """Plot the observed `signatures` (by default all) over their predictive intervals."""
    if check.empty:
        raise DataError("This table has no rows to plot. Contrasts need two or more groups.")
    caption = (
        f"{title}. Bars hold {100 * interval:g}% of simulated studies, with a line at their mean. "
        "Points are observed; a red ring marks one that is outside its bar."
    )
    bar_width = min(0.4, 0.7 / len(group_labels))

    def draw_group(axes: Axes, x: FloatArray, rows: pd.DataFrame, group_index: int) -> None:
        color = get_group_color(group_index)
        axes.use_sticky_edges = False
        axes.bar(x, rows["upper"] - rows["lower"], bar_width, rows["lower"], fc=color, alpha=0.3)
        axes.hlines(rows["predicted"], x - bar_width / 2, x + bar_width / 2, color=color)
        if len(rows) > 2 and all(map(NUMERIC_LABEL.match, rows.index)):
            axes.plot(x, rows["predicted"], color=color, linewidth=0.8)
        if check.index.names[0] == "contrast":
            axes.axhline(0, color="0.4", linestyle=":", linewidth=0.8)
        axes.plot(x, rows["observed"], markersize=3.5, **get_marker_style(group_index))
        is_outside = np.asarray(rows["outside"])
        axes.plot(
            x[is_outside], rows["observed"][is_outside], "o", ms=9, mec=WARNING_COLOR, mfc="none"
        )

    return plot_signature_panels(check, group_labels, signatures, caption, 0.8, draw_group)


@apply_style
def plot_subject_check(table: Table, group_labels: list[str], title: str) -> NotebookFigure:
    """Plot each subject's tail probability of misfit, and any gain over guessing."""
    panel_columns = {"p_above": ("outside", "share of simulations\nthat fit worse")}
    findings = {"outside": "outside their own simulations"}
    if "gain" in table:
        panel_columns["gain"] = ("no_better_than_guessing", "gain over guessing (elpd ± SE)")
        findings["no_better_than_guessing"] = "predicted no better than guessing"
    clauses = [
        f"{finding} ({format_list(table.index.get_level_values(-1)[table[flag]]) or 'nobody'})"
        for flag, finding in findings.items()
    ]
    figure, panels = create_subplots(
        len(panel_columns),
        2,
        (PAGE_WIDTH / 2, 2.6),
        f"{title}. Red rings mark the people who are {' and those '.join(clauses)}.",
        table.notes,
        legend=build_group_legend(group_labels),
    )
    for axes, (column, (flag, label)) in zip(panels, panel_columns.items(), strict=True):
        rows = table.dropna(subset=[column]).sort_values(column)
        x = np.arange(1, len(rows) + 1)
        if column == "gain":
            axes.axhline(0, color="0.4", linestyle=":")
            axes.errorbar(x, rows["gain"], rows["gain_se"], fmt="none", ecolor="0.8", zorder=1)
        for group_index, group in enumerate(group_labels):
            is_member = np.asarray(rows["group"] == group)
            axes.plot(x[is_member], rows[column][is_member], ms=3, **get_marker_style(group_index))
        is_flagged = np.asarray(rows[flag])
        ring_style = {"ms": 7, "mew": 0.5, "mec": WARNING_COLOR, "mfc": "none"}
        axes.plot(x[is_flagged], rows[column][is_flagged], "o", **ring_style)  # type: ignore[arg-type]
        axes.set(xlabel="people, in ascending order", ylabel=label)
        axes.locator_params("x", integer=True)
    return figure


def attach_check_plotters(
    check: Table, group_labels: list[str], title: str, interval: float
) -> Table:
    """Set the plot functions of `check` and of the tables that are attached to it."""
    contrast_labels = list(check.contrasts.index.unique("contrast"))
    for table, labels, table_title in [
        (check.contrasts, contrast_labels, f"{title}: differences between groups"),
        (check.spread, group_labels, f"{title}: SDs between people"),
    ]:
        if len(labels) == 1 and labels != group_labels:  # A single series has no legend.
            table_title += f" ({labels[0]})"
        table.set_plotter(partial(plot_check, table.copy(), labels, table_title, interval))
    if (by_person := getattr(check, "by_person", None)) is not None:
        by_person.set_plotter(partial(plot_subject_check, by_person.copy(), group_labels, title))
    return check.set_plotter(partial(plot_check, check.copy(), group_labels, title, interval))


@apply_style
def plot_signatures(
    table: Table, group_labels: list[str], signatures: str | Sequence[str] | None = None
) -> NotebookFigure:
    """Plot each group's mean and standard error of `signatures` (by default all)."""

    def draw_group(axes: Axes, x: FloatArray, rows: pd.DataFrame, group_index: int) -> None:
        style = get_marker_style(group_index)
        style.update(linestyle="-", linewidth=1, markersize=4)
        axes.errorbar(x, rows["mean"], np.nan_to_num(rows["se"]), **style)

    caption = get_caption(table.notes)
    return plot_signature_panels(table, group_labels, signatures, caption, 0.3, draw_group)
