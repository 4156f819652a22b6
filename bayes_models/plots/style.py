"""Colours, labels and the figure layout that all plots share."""

import base64
import io
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from ..errors import ModelError
from ..models.parameters import Parameter
from ..utils.messages import format_unknown_name
from ..utils.notes import SIMULATED_NOTE, NoteKind, is_simulated, is_warning, select_notes, to_note
from ..utils.types import Json

# Okabe and Ito's palette is colour-blind safe. Grey replaces its yellow, which has low contrast on
# white. The markers distinguish groups in greyscale, and when there are more than eight.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8a8a8a")
MARKERS = ("o", "s", "^", "D", "v", "P", "<", ">", "*")
FOREGROUND_COLOR = "0.15"
WARNING_COLOR = "#b3261e"
# The minimum and maximum figure widths, in inches, fit a journal's column and page.
COLUMN_WIDTH = 4.0
PAGE_WIDTH = 7.0
CHARACTERS_PER_INCH = 15
TEXT_LINE_HEIGHT = 0.14
LEGEND_LINE_HEIGHT = 0.2
DISPLAY_DPI = 110
# A warning with more characters than the maximum is mostly a list of IDs, so it is truncated.
MAX_WARNING_LENGTH = 200
TRUNCATED_WARNING_LENGTH = 90
# These are the labelled multiples of each power of 10, by the most decades that an axis spans.
LOG_TICK_MULTIPLES = {2.3: (1, 2, 5), 3.5: (1, 3), math.inf: (1,)}


def apply_style[**P, Result](plot: Callable[P, Result]) -> Callable[P, Result]:
    """Decorate `plot` so that it runs with the package's Matplotlib settings."""
    decorator = plt.rc_context(
        {
            "font.size": 9,
            "axes.titlesize": 9,
            "xtick.labelsize": 8,
            "ytick.labelsize": 8,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
        }
    )
    return decorator(plot)  # type: ignore[operator]


class NotebookFigure(Figure):
    """A Matplotlib figure that a notebook displays exactly once."""

    def _ipython_display_(self) -> None:
        """Display the figure and close it, so that the inline backend does not repeat it."""
        from IPython.display import display

        plt.close(self)
        display({"image/png": self.to_base64_png(DISPLAY_DPI), "text/plain": repr(self)}, raw=True)

    def to_base64_png(self, dpi: int) -> str:
        """Render the figure at `dpi` as a base-64 encoded PNG image."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=dpi)
        return base64.b64encode(image.getvalue()).decode()


def get_group_color(group_index: int) -> str:
    """Return the colour of the group at `group_index`."""
    return COLORS[group_index % len(COLORS)]


def get_marker_style(group_index: int) -> Json:
    """Return the `Line2D` properties of the points of the group at `group_index`."""
    return {
        "color": get_group_color(group_index),
        "marker": MARKERS[group_index % len(MARKERS)],
        "linestyle": "none",
    }


def build_group_legend(group_labels: Sequence[str]) -> dict[str, Json]:
    """Return the marker style of each of `group_labels`. A single group needs no legend."""
    if len(group_labels) <= 1:
        return {}
    return {label: get_marker_style(index) for index, label in enumerate(group_labels)}


def escape_and_wrap(text: object, width: int = 200) -> str:
    """Wrap `text` to `width` characters, and escape dollar signs to disable mathtext."""
    return textwrap.fill(str(text), width, break_long_words=False).replace("$", r"\$")


def format_axis_label(quantity: Parameter) -> str:
    """Return the symbol or name of `quantity`, followed by its unit if it has one."""
    name = quantity.symbol or quantity.name
    return escape_and_wrap(f"{name} ({quantity.unit})" if quantity.unit else name)


def compute_label_width(labels: Sequence[object], axis_width: float) -> int:
    """Return the characters per line for `labels` on `axis_width` inches; 0 if a word overflows."""
    line_width = int(CHARACTERS_PER_INCH * 0.85 * axis_width / len(labels))
    has_overflow = any(len(word) > line_width for label in labels for word in str(label).split())
    return 0 if has_overflow else line_width


def label_categories(axes: Axes, labels: Sequence[object], axis_width: float) -> None:
    """Label the x positions 0, 1, ... of `axes`, rotating `labels` if wrapping is not enough."""
    positions = range(len(labels))
    if line_width := compute_label_width(labels, axis_width):
        axes.set_xticks(positions, [escape_and_wrap(label, line_width) for label in labels])
    else:
        texts = [escape_and_wrap(label) for label in labels]
        axes.set_xticks(positions, texts, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_xlim(-0.6, len(labels) - 0.4)


def set_log_scale(axes: Axes) -> None:
    """Make the y axis of the plotted `axes` logarithmic, with a few labels in plain decimals."""
    axes.set_yscale("log")
    decade_count = np.ptp(np.log10(axes.get_ylim()))
    multiples = next(x for limit, x in LOG_TICK_MULTIPLES.items() if decade_count <= limit)
    axes.yaxis.set_major_locator(LogLocator(subs=multiples, numticks=7))
    axes.yaxis.set_major_formatter(lambda value, _: format_log_tick(value))
    axes.yaxis.set_minor_formatter(NullFormatter())


def format_log_tick(value: float) -> str:
    """Return `value` as a decimal number, or as a power of 10 if that would be long."""
    if 1e-5 < value < 1e6:
        return np.format_float_positional(value, 3, fractional=False, trim="-")
    return f"${ScalarFormatter(useMathText=True).format_data(value)}$"


def get_short_warning(warning: str) -> str:
    """Return the form of `warning` that is shown above a figure.

    It is the note's brief form, truncated if it exceeds `MAX_WARNING_LENGTH`. A convergence
    warning is not shortened, because its brief form has neither the cause nor the remedy.
    """
    note = to_note(warning)
    if note.kind == NoteKind.NOT_CONVERGED:
        return note
    if len(note.brief) <= MAX_WARNING_LENGTH:
        return note.brief
    return textwrap.shorten(note.brief, TRUNCATED_WARNING_LENGTH, placeholder=" …")


def format_caption(caption: str, notes: Sequence[str]) -> str:
    """Return `caption` with the `notes` on simulated data and on point estimates."""
    sentences = [caption, *(note.brief for note in select_notes(notes, NoteKind.POINT_ESTIMATE))]
    if is_simulated(notes):
        sentences.insert(0, SIMULATED_NOTE)
    return " ".join(sentences)


def create_subplots(
    panel_count: int,
    max_columns: int,
    panel_size: tuple[float, float],
    caption: str,
    notes: Sequence[str],
    *,
    legend: Mapping[str, Json] | None = None,
    sharey: bool = False,
    width_ratios: Sequence[float] | None = None,
) -> tuple[NotebookFigure, list[Axes]]:
    """Create a grid of panels, each of `panel_size` (width, height) in inches.

    The warnings among `notes` and the `legend`, which maps labels to `Line2D` properties, go above
    the panels. The `caption` goes below them.
    """
    panel_width, panel_height = panel_size
    column_count = min(max_columns, panel_count)
    row_count = math.ceil(panel_count / column_count)
    width = float(np.clip(panel_width * column_count, COLUMN_WIDTH, PAGE_WIDTH))
    line_width = int(width * CHARACTERS_PER_INCH)
    warning_text = "\n".join(
        escape_and_wrap(get_short_warning(note), int(0.85 * line_width))
        for note in filter(is_warning, notes)
    )
    caption = escape_and_wrap(format_caption(caption, notes), line_width)

    labels = [escape_and_wrap(label, line_width - 12) for label in legend or {}]
    legend_columns = max(1, int(width / (0.5 + 0.068 * max(map(len, labels), default=0))))
    legend_lines = math.ceil(len(labels) / legend_columns)
    legend_lines += sum(label.count("\n") for label in labels)
    heights = [LEGEND_LINE_HEIGHT * legend_lines, panel_height * row_count]
    height = sum(heights) + TEXT_LINE_HEIGHT * len(f"{warning_text}\n{caption}".splitlines())

    figure = plt.figure(figsize=(width, height), layout="constrained", FigureClass=NotebookFigure)
    panel_area: FigureBase = figure
    if legend:
        legend_area, panel_area = figure.subfigures(2, squeeze=False, height_ratios=heights).ravel()
        handles = [Line2D([], [], markersize=5, **style) for style in legend.values()]
        legend_area.legend(
            handles, labels, loc="center", ncols=legend_columns, columnspacing=1, handletextpad=0.3
        )
    panels = panel_area.subplots(
        row_count, column_count, squeeze=False, sharey=sharey, width_ratios=width_ratios
    ).ravel()
    for unused_axes in panels[panel_count:]:
        unused_axes.remove()
    if warning_text:
        figure.suptitle(warning_text, color=WARNING_COLOR, fontsize=8, fontweight="bold")
    figure.supxlabel(caption, fontsize=8, color="0.3")
    return cast(NotebookFigure, figure), list(panels[:panel_count])


def select_names(
    noun: str, requested: str | Sequence[str] | None, available: Sequence[str]
) -> list[str]:
    """Return the `requested` names, or all `available`. `noun` describes them in an error."""
    names = [requested] if isinstance(requested, str) else list(requested or available)
    for name in names:
        if name not in available:
            raise ModelError(format_unknown_name(noun, name, available))
    return names
