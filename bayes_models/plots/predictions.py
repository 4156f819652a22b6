"""The figure of a quantity's median along a predictor."""

import pandas as pd

from ..table import Table
from ..utils.messages import format_list
from ..utils.notes import get_caption
from .estimates import SubjectPoints
from .style import (
    COLUMN_WIDTH,
    FOREGROUND_COLOR,
    NotebookFigure,
    apply_style,
    build_group_legend,
    create_subplots,
    escape_and_wrap,
    format_axis_label,
    get_group_color,
    get_marker_style,
    label_categories,
)


def split_curves(table: Table) -> dict[str, pd.DataFrame]:
    """Return the rows of each curve by its label, indexed by the last level of `table`."""
    names = table.index.names[:-1]
    if not names:
        return {"": table}
    return {
        format_list(map("{} = {}".format, names, key, strict=True)): rows.droplevel(names)
        for key, rows in table.groupby(names, sort=False)
    }


@apply_style
def plot_prediction(
    points: SubjectPoints, covariate: pd.Series | None, table: Table, parameter: str
) -> NotebookFigure:
    """Plot the predicted median of `parameter`, and subjects' estimates along any `covariate`."""
    caption = get_caption(table.notes)
    groups = points.groups
    curves = split_curves(table)
    axis_values = table.index.unique(-1)
    is_numeric = pd.api.types.is_numeric_dtype(axis_values)
    legend = build_group_legend(list(curves))
    has_points = covariate is not None and is_numeric and len(curves) == 1
    if has_points:
        caption += " Points are people's estimates, which are shrunk toward the curve."
        legend = build_group_legend(groups.labels)
    width = COLUMN_WIDTH if len(legend) <= 4 else 5.5
    figure, (axes,) = create_subplots(1, 1, (width, 2.7), caption, table.notes, legend=legend)
    for index, rows in enumerate(curves.values()):
        color = get_group_color(index) if len(curves) > 1 else FOREGROUND_COLOR
        if is_numeric:
            rows = rows.sort_index()
            axes.fill_between(rows.index, rows["lower"], rows["upper"], fc=color, alpha=0.18)
            axes.plot(rows.index, rows["mean"], color=color)
            continue
        x = axis_values.get_indexer(rows.index) + 0.4 * (index - (len(curves) - 1) / 2) / len(
            curves
        )
        axes.vlines(x, rows["lower"], rows["upper"], color=color, linewidth=1.8)
        axes.plot(x, rows["mean"], get_marker_style(index)["marker"], markersize=5, color=color)
    if not is_numeric:
        label_categories(axes, list(axis_values), width - 0.6)
    if has_points:
        covariate_values = pd.Series(covariate).astype(float).to_numpy()
        estimates = points.estimates[parameter]
        for group_index, is_member in enumerate(groups.members.T == 1):
            style = get_marker_style(group_index)
            axes.plot(covariate_values[is_member], estimates[is_member], ms=3.5, mew=0, **style)
    axes.set_xlabel(escape_and_wrap(axis_values.name))
    axes.set_ylabel(format_axis_label(points.quantities[parameter]))
    return figure
