"""Rendering of the report's sections as one self-contained HTML page."""

import base64
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ..plots.style import DISPLAY_DPI, NotebookFigure, get_short_warning
from ..posterior.intervals import find_interval_sign
from ..table import format_for_display, format_number
from ..utils.atomic_write import write_atomically
from ..utils.notes import is_warning
from .sections import ComparisonSection, DataSection, FitSection

IMAGE_DPI = 200


class EmbeddedImage(NamedTuple):
    """A PNG image as a data URL, with its display width in CSS pixels."""

    url: str
    width: int


def to_html_table(table: pd.DataFrame, is_marked: bool = False) -> Markup:
    """Return `table` as escaped HTML, with no cell truncated.

    With `is_marked`, a first column marks the rows whose interval excludes 0.
    """
    if is_marked:
        table = pd.DataFrame(table).copy()
        table.insert(0, "excludes 0", np.where(find_interval_sign(table), "●", ""))
    with pd.option_context("display.max_colwidth", None):
        return Markup(
            format_for_display(table).to_html(float_format=format_number, na_rep="", border=0)
        )


def to_embedded_image(figure: NotebookFigure) -> EmbeddedImage:
    """Render `figure` as a PNG image, and close it."""
    try:
        url = f"data:image/png;base64,{figure.to_base64_png(dpi=IMAGE_DPI)}"
        return EmbeddedImage(url, round(DISPLAY_DPI * figure.get_figwidth()))
    finally:
        plt.close(figure)


def to_data_url(text: str) -> str:
    """Return a data URL that downloads `text` as UTF-8."""
    return f"data:text/plain;charset=utf-8;base64,{base64.b64encode(text.encode()).decode()}"


def write_report(
    fits: Sequence[FitSection],
    comparison: ComparisonSection | None,
    data: DataSection,
    title: str,
    path: str | PathLike[str],
) -> Path:
    """Render the sections to `path`. The results of all `fits` but the first are collapsed."""
    environment = Environment(
        loader=PackageLoader("bayes_models.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "to_html_table": to_html_table,
        "to_embedded_image": to_embedded_image,
        "to_data_url": to_data_url,
        "get_short_warning": get_short_warning,
    }
    environment.tests["warning"] = is_warning
    references = {reference for fit in fits for reference in fit.methods.references}
    page = environment.get_template("report.html.j2").render(
        title=title,
        fits=fits,
        comparison=comparison,
        data=data,
        references=sorted(references, key=str.lower),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
    return Path(path)
