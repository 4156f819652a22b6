"""Scatter plots of two-stage correlations."""

from collections.abc import Sequence

import numpy as np

from ..classical.correlation import Correlation
from ..utils.notes import get_caption
from ..utils.types import Json
from .style import (
    FOREGROUND_COLOR,
    NotebookFigure,
    apply_style,
    create_subplots,
    escape_and_wrap,
    get_marker_style,
)

OUTLIER_STYLE: Json = {"color": FOREGROUND_COLOR, "marker": "x", "linestyle": "none"}
LABEL_WIDTH = 30


@apply_style
def plot_correlations(correlations: Sequence[Correlation], notes: Sequence[str]) -> NotebookFigure:
    """Plot each of `correlations` in a panel, with their shared variable on the vertical axis."""
    is_partial = any(correlation.control_names for correlation in correlations)
    has_outliers = any(correlation.is_outlier.any() for correlation in correlations)
    caption = f"{get_caption(notes)} Points are people, and lines are least-squares fits."
    if is_partial:
        caption += " An adjusted value is the mean plus the residual on the controls."
    figure, panels = create_subplots(
        len(correlations),
        2 if len(correlations) == 4 else 3,
        (3.2, 2.7),
        caption,
        notes,
        legend={"skipped as an outlier": OUTLIER_STYLE} if has_outliers else None,
    )
    suffix = ", adjusted" if is_partial else ""
    for axes, correlation in zip(panels, correlations, strict=True):
        vertical, horizontal = correlation.points[~correlation.is_outlier].T
        axes.plot(horizontal, vertical, ms=3.5, alpha=0.6, mew=0, **get_marker_style(0))
        axes.plot(*correlation.points[correlation.is_outlier, ::-1].T, ms=4, **OUTLIER_STYLE)
        statistics = correlation.statistics
        if np.isfinite(statistics["r"]):
            limits = np.array([horizontal.min(), horizontal.max()])
            line = np.polynomial.Polynomial.fit(horizontal, vertical, 1)
            axes.plot(limits, line(limits), color=FOREGROUND_COLOR)
            r, lower, upper = (f"{statistics[name]:z.2f}" for name in ("r", "lower", "upper"))
            axes.set_title(f"r = {r} [{lower}, {upper}]".replace("-", "−"))
        axes.set_xlabel(escape_and_wrap(correlation.y_name + suffix, LABEL_WIDTH))
        axes.set_ylabel(escape_and_wrap(correlation.x_name + suffix, LABEL_WIDTH))
    return figure
