"""The figure of the contrasts of several quantities."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..models.parameters import Parameter
from ..table import Table
from ..utils.notes import get_caption
from .style import (
    FOREGROUND_COLOR,
    NotebookFigure,
    apply_style,
    create_subplots,
    escape_and_wrap,
    select_names,
)


@apply_style
def plot_contrasts(
    table: Table, quantities: Mapping[str, Parameter], parameters: str | Sequence[str] | None = None
) -> NotebookFigure:
    """Plot the intervals of `table` in a panel for each of `parameters` (by default all)."""
    names = select_names("parameter", parameters, list(table.index.unique("parameter")))
    labels = table.index.unique("contrast")
    caption = f"{get_caption(table.notes)} A filled point's interval excludes 0."
    panel_size = (3.2 if len(names) < 3 else 2.3, 0.7 + 0.25 * len(labels))
    figure, panels = create_subplots(len(names), 3, panel_size, caption, table.notes, sharey=True)
    for axes, name in zip(panels, names, strict=True):
        rows = table.loc[name]
        y = -labels.get_indexer(rows.index)
        excludes_zero = np.asarray((rows["lower"] > 0) | (rows["upper"] < 0))
        axes.axvline(0, color="0.4", linestyle=":")
        axes.hlines(y, rows["lower"], rows["upper"], color=FOREGROUND_COLOR, linewidth=1.8)
        fill_colors = np.where(excludes_zero, FOREGROUND_COLOR, "white")
        axes.scatter(rows.iloc[:, 0], y, 25, fill_colors, edgecolors=FOREGROUND_COLOR, zorder=3)
        axes.set_yticks(-np.arange(len(labels)), [escape_and_wrap(label, 32) for label in labels])
        axes.set_ylim(0.4 - len(labels), 0.6)
        axes.set_title(escape_and_wrap(quantities[name].symbol or name, 24))
    return figure
