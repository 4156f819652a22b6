"""Figures of a contrast under variants of the model, and without each subject."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..comparison.refits import AS_FITTED
from ..comparison.robustness import STACKED
from ..models.parameters import Parameter
from ..table import Table
from ..utils.notes import get_caption
from .estimates import format_contrast_label
from .style import (
    FOREGROUND_COLOR,
    PAGE_WIDTH,
    NotebookFigure,
    apply_style,
    build_group_legend,
    create_subplots,
    escape_and_wrap,
    get_marker_style,
    select_names,
)

MAX_COLUMNS = 3
MAX_DEFAULT_CONTRASTS = 6


def select_contrasts(
    requested: str | Sequence[str] | None, available: Sequence[str]
) -> tuple[list[str], str]:
    """Return the contrasts to plot, and a sentence for the caption if the default omits any."""
    names = select_names("contrast", requested, available)
    if requested or len(names) <= MAX_DEFAULT_CONTRASTS:
        return names, ""
    sentence = f" These are the first {MAX_DEFAULT_CONTRASTS} of {len(names):,} contrasts."
    return names[:MAX_DEFAULT_CONTRASTS], sentence


def format_variant_label(label: str, row: pd.Series) -> str:
    """Return `label`, followed by the LOO difference in `row` if it has one."""
    if label == AS_FITTED or pd.isna(row["elpd_diff"]):
        return escape_and_wrap(label, 34)
    difference = f"{row['elpd_diff']:+.1f}".replace("-", "−")
    return f"{escape_and_wrap(label, 24)} ({difference} ± {row['se_diff']:.1f})"


@apply_style
def plot_robustness(
    table: Table, quantity: Parameter, scale: str, contrasts: str | Sequence[str] | None = None
) -> NotebookFigure:
    """Draw a forest plot of the variants in `table`, with a panel for each of `contrasts`."""
    names, omission = select_contrasts(contrasts, list(table.index.unique("contrast")))
    variants = table.xs(names[0], level="contrast")
    labels = [format_variant_label(str(label), row) for label, row in variants.iterrows()]
    row_height = 0.1 + 0.14 * max(len(label.splitlines()) for label in labels)
    panel_size = (5.0 if len(names) == 1 else PAGE_WIDTH, 0.9 + row_height * len(labels))
    caption = f"{get_caption(table.notes)} A filled marker's interval excludes 0.{omission}"
    figure, panels = create_subplots(
        len(names), MAX_COLUMNS, panel_size, caption, table.notes, sharey=True
    )
    for axes, name in zip(panels, names, strict=True):
        rows = table.xs(name, level="contrast")
        for index, (label, row) in enumerate(rows.iterrows()):
            excludes_zero = row["lower"] > 0 or row["upper"] < 0
            axes.hlines(-index, row["lower"], row["upper"], color=FOREGROUND_COLOR, linewidth=1.5)
            axes.plot(
                row.iloc[0],
                -index,
                marker="D" if label == STACKED else "o",
                color=FOREGROUND_COLOR,
                markerfacecolor=FOREGROUND_COLOR if excludes_zero else "white",
            )
        axes.axvline(0, color="0.4", linestyle=":")
        axes.axhline(1.5 - len(rows), color="0.8", linewidth=0.8)
        axes.set_yticks(-np.arange(len(rows)), labels)
        axes.set_title(escape_and_wrap(name, 24))
        axis_label = format_contrast_label(quantity, scale)
        axes.set_xlabel(axis_label if len(names) == 1 else textwrap.fill(axis_label, 20))
    return figure


@apply_style
def plot_influence(
    table: Table,
    group_labels: Sequence[str],
    quantity: Parameter,
    scale: str,
    contrasts: str | Sequence[str] | None = None,
) -> NotebookFigure:
    """Plot the estimate of each of `contrasts` without each subject, and label the extremes."""
    names, omission = select_contrasts(contrasts, list(table["contrast"].unique()))
    figure, panels = create_subplots(
        len(names),
        MAX_COLUMNS,
        (5.0 if len(names) == 1 else PAGE_WIDTH, 2.5),
        get_caption(table.notes) + omission,
        table.notes,
        legend=build_group_legend(group_labels),
    )
    for axes, name in zip(panels, names, strict=True):
        rows = table[table["contrast"] == name].sort_values("group", kind="stable")
        estimates = rows["mean" if "mean" in rows else "median"].to_numpy()
        shifts = rows["shift"].to_numpy()
        for group_index, label in enumerate(group_labels):
            x = np.flatnonzero(rows["group"] == label)
            axes.plot(x, estimates[x], markersize=3, **get_marker_style(group_index))
        for index in {shifts.argmin(), shifts.argmax()}:
            is_on_left = index < len(rows) / 2
            axes.annotate(
                escape_and_wrap(rows.index[index]),
                (index, estimates[index]),
                (4 if is_on_left else -4, 0),
                textcoords="offset points",
                ha="left" if is_on_left else "right",
                va="center",
                fontsize=8,
            )
        axes.axhline(estimates[0] - shifts[0], color="0.4", linewidth=0.8)
        axes.set(xticks=[], xlabel="person left out", title=escape_and_wrap(name, 24))
    for axes in panels[::MAX_COLUMNS]:
        axes.set_ylabel(format_contrast_label(quantity, scale))
    return figure
