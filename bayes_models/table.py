"""The DataFrame subclass of results, which prints and exports with its notes."""

import html
from collections.abc import Callable
from copy import deepcopy
from itertools import repeat
from os import PathLike
from typing import IO, TYPE_CHECKING, Any, Self

import pandas as pd

from .utils.atomic_write import is_replaceable_path, write_atomically
from .utils.escaping import (
    append_latex_notes,
    escape_formula,
    escape_latex,
    format_notes_html,
    map_text,
)
from .utils.notes import NoteKind, is_warning, select_notes

if TYPE_CHECKING:
    from pandas.io.formats.style import Styler

WARNING_COLUMN = "warning"
EXPORT_DOCSTRING = """Export the table as `pandas.DataFrame.{method_name}` does.

A convergence warning is added as the last column, ``warning``.

Parameters
----------
*arguments, **options
    Passed to `pandas.DataFrame.{method_name}`.

Returns
-------
str, bytes or None
    The content if the format allows that and there is no destination, and otherwise None.
"""


def get_warnings(*tables: pd.DataFrame | pd.Series) -> list[str]:
    """Return the distinct warnings among the notes of `tables`."""
    notes = (note for table in tables for note in table.attrs.get("notes", []))
    return list(dict.fromkeys(filter(is_warning, notes)))


def disable_mathjax(markup: str) -> str:
    """Wrap `markup` so that a notebook does not typeset a label's $...$ as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or with one decimal from 100 to 1e7."""
    return f"{value:.1f}" if 100 <= abs(value) < 1e7 else f"{value:#.3g}"


def format_signed(value: float) -> str:
    """Format `value` as `format_number` does, with a Unicode minus sign."""
    return format_number(value).replace("-", "−")


def format_interval(estimate: float, lower: float, upper: float) -> str:
    """Return "estimate [lower, upper]", or an empty string if `estimate` is missing."""
    if pd.isna(estimate):
        return ""
    return f"{format_signed(estimate)} [{format_signed(lower)}, {format_signed(upper)}]"


def format_for_display(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `table` with probabilities and R-hat formatted to three decimals."""
    formatted = pd.DataFrame(table).copy()
    for name in {"r_hat", "p_positive", "p_above", "p_in_rope"}.intersection(formatted.columns):
        if pd.api.types.is_float_dtype(formatted[name]):
            formatted[name] = formatted[name].map("{:.3f}".format)
    return formatted


def make_export(method_name: str) -> Callable[..., Any]:
    """Return a version of a DataFrame's export method that keeps a convergence warning."""
    method = getattr(pd.DataFrame, method_name)

    def export_table(self: Table, *arguments: object, **options: object) -> str | bytes | None:
        return method(self._add_warning_column(options), *arguments, **options)

    export_table.__name__ = method_name
    export_table.__qualname__ = f"Table.{method_name}"
    export_table.__doc__ = EXPORT_DOCSTRING.format(method_name=method_name)
    return export_table


class Table(pd.DataFrame):
    """A pandas DataFrame with `notes`, which are displayed with it and with any slice of it.

    Parameters
    ----------
    data, index, columns, dtype, copy
        As for `pandas.DataFrame`.

    Examples
    --------
    >>> summary = fit.summary()
    >>> isinstance(summary, pd.DataFrame)
    True
    >>> summary.loc["omega"].notes == summary.notes
    True
    """

    _plotter: Callable | None = None

    @property
    def _constructor(self) -> type[Table]:
        return Table

    def __finalize__(self, other: object, method: str | None = None, **options: object) -> Self:
        """Propagate attached attributes to a derived table, and warnings to a concatenated one."""
        super().__finalize__(other, method, **options)
        if isinstance(other, Table):
            self.attach_attributes(
                **{name: getattr(other, name) for name in other._metadata if name != "_plotter"}
            )
        elif warnings := get_warnings(*getattr(other, "input_objs", ())):
            self.add_notes(*(note for note in warnings if note not in self.notes))
        return self

    def __copy__(self) -> Self:
        return self.copy(deep=False).attach_attributes(_plotter=self._plotter)

    def __deepcopy__(self, memo: dict | None = None) -> Self:
        return self.copy().attach_attributes(
            **{name: deepcopy(getattr(self, name), memo) for name in self._metadata}
        )

    @property
    def notes(self) -> list[str]:
        """The table's warnings, caveats and caption, as a list of strings.

        Examples
        --------
        >>> any("credible interval" in note for note in fit.summary().notes)
        True
        """
        return list(self.attrs.get("notes", []))

    def add_notes(self, *notes: str) -> Self:
        """Append notes to the table in place.

        Parameters
        ----------
        *notes : str
            Sentences to display with the table.

        Returns
        -------
        Table
            This table.

        Examples
        --------
        >>> fit.summary().add_notes("Pilot sample.").notes[-1]
        'Pilot sample.'
        """
        self.attrs["notes"] = [*self.notes, *notes]
        return self

    def attach_attributes(self, **attributes: object) -> Self:
        """Set attributes that are kept when the table is sliced, copied or pickled.

        Parameters
        ----------
        **attributes
            Values by attribute name. Unlike plain assignment, this never sets a column.

        Returns
        -------
        Table
            This table.

        Examples
        --------
        >>> fit.summary().attach_attributes(site="A").head().site
        'A'
        """
        if attributes:
            object.__setattr__(
                self, "_metadata", list(dict.fromkeys([*self._metadata, *attributes]))
            )
        for name, value in attributes.items():
            object.__setattr__(self, name, value)
        return self

    def set_plotter(self, plotter: Callable) -> Self:
        """Set the function that `plot` returns.

        Parameters
        ----------
        plotter : callable
            Function that draws this table.

        Returns
        -------
        Table
            This table.

        Examples
        --------
        >>> summary = fit.summary()
        >>> summary = summary.set_plotter(summary["median"].plot.barh)
        """
        return self.attach_attributes(_plotter=plotter)

    @property
    def plot(self) -> Callable | pd.plotting.PlotAccessor:
        """The function that draws this result, or pandas' plot accessor for a derived table.

        Examples
        --------
        >>> figure = fit.contrast("omega").plot()
        """
        return self._plotter or pd.DataFrame(self).plot

    def _get_convergence_warning(self) -> str:
        warnings = select_notes(self.notes, NoteKind.NOT_CONVERGED)
        return "; ".join(dict.fromkeys(note.brief for note in warnings))

    def _add_warning_column(self, options: dict[str, object]) -> pd.DataFrame:
        """Return a DataFrame with any convergence warning as its last column.

        The export `options` that list one item for each column are extended in place.
        """
        frame = pd.DataFrame(self)
        if not (warning := self._get_convergence_warning()):
            return frame
        name = WARNING_COLUMN
        while name in frame:
            name += "_"
        level_count = frame.columns.nlevels
        frame[name if level_count == 1 else (name, *repeat("", level_count - 1))] = warning
        items = {"columns": frame.columns[-1], "header": name, "formatters": str, "col_space": 0}
        for option, item in items.items():
            if isinstance(values := options.get(option), list | tuple | pd.Index):
                options[option] = [*values, item]
        return frame

    def to_csv(
        self, path_or_buf: str | PathLike | IO | None = None, **options: object
    ) -> str | None:
        """Export the table as CSV, with any convergence warning as its last column.

        Text that a spreadsheet would run as a formula is prefixed with an apostrophe.

        Parameters
        ----------
        path_or_buf : str, path or file, optional
            Destination. A local .csv, .tsv or .txt file is replaced only by a complete export.
        **options
            Passed to `pandas.DataFrame.to_csv`.

        Returns
        -------
        str or None
            The text, if there is no destination.

        Raises
        ------
        OSError
            If the file cannot be written.

        Examples
        --------
        >>> fit.summary().to_csv("summary.csv")
        """
        frame = map_text(self._add_warning_column(options), escape_formula)
        is_overwrite = options.get("mode", "w") == "w" and "compression" not in options
        if is_overwrite and is_replaceable_path(path_or_buf, (".csv", ".tsv", ".txt")):
            with write_atomically(path_or_buf) as temporary_path:
                return frame.to_csv(temporary_path, **options)
        return frame.to_csv(path_or_buf, **options)

    def to_excel(
        self, excel_writer: str | PathLike | IO | pd.ExcelWriter, **options: object
    ) -> None:
        """Export the table to a spreadsheet, with any convergence warning as its last column.

        Text that a spreadsheet would run as a formula is prefixed with an apostrophe.

        Parameters
        ----------
        excel_writer : str, path, file or ExcelWriter
            Destination. A local .xlsx file is replaced only by a complete export.
        **options
            Passed to `pandas.DataFrame.to_excel`.

        Raises
        ------
        OSError
            If the file cannot be written.

        Examples
        --------
        >>> fit.summary().to_excel("summary.xlsx")
        """
        frame = map_text(self._add_warning_column(options), escape_formula)
        if is_replaceable_path(excel_writer, (".xlsx",)):
            with (
                write_atomically(excel_writer) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                frame.to_excel(file, **options)
        else:
            frame.to_excel(excel_writer, **options)

    to_html = make_export("to_html")
    to_markdown = make_export("to_markdown")
    to_string = make_export("to_string")
    to_json = make_export("to_json")
    to_xml = make_export("to_xml")
    to_parquet = make_export("to_parquet")
    to_feather = make_export("to_feather")
    to_stata = make_export("to_stata")

    @property
    def style(self) -> Styler:
        """The pandas Styler, with any convergence warning as its caption.

        Examples
        --------
        >>> markup = fit.summary().style.format(precision=2).to_html()
        """
        styler = pd.DataFrame(self).style
        warning = self._get_convergence_warning()
        return styler.set_caption(html.escape(warning)) if warning else styler

    def to_latex(
        self, buf: str | PathLike | IO[str] | None = None, **options: object
    ) -> str | None:
        """Export a booktabs table with its notes, with text escaped and numbers rounded.

        Parameters
        ----------
        buf : str, path or file, optional
            Destination.
        **options
            Passed to `pandas.DataFrame.to_latex`.

        Returns
        -------
        str or None
            The text, if there is no destination.

        Raises
        ------
        TypeError
            If `options` has ``escape``.

        Examples
        --------
        >>> fit.contrast("omega").to_latex("contrast.tex")
        """
        if "escape" in options:
            raise TypeError(
                "to_latex always escapes text, so it takes no escape=. For pandas' own output, "
                "call pd.DataFrame(table).to_latex(escape=False)."
            )
        default_options = {
            "float_format": lambda value: escape_latex(format_signed(value)),
            "na_rep": "",
            "multirow": False,
        }
        formatted = format_for_display(self[options.pop("columns", None) or self.columns])
        tabular = map_text(formatted, escape_latex).to_latex(**default_options | options)
        text = append_latex_notes(tabular, self.notes)
        if buf is None:
            return text
        if isinstance(buf, str | PathLike):
            with write_atomically(buf) as temporary_path:
                temporary_path.write_text(text, encoding="utf-8")
        else:
            buf.write(text)
        return None

    def _render(self, render: Callable[[pd.DataFrame], str]) -> str:
        options = dict(float_format=format_number, max_columns=30, max_colwidth=80, width=200)
        with pd.option_context({f"display.{name}": value for name, value in options.items()}):
            return render(format_for_display(self))

    def __repr__(self) -> str:
        warnings = [note for note in self.notes if is_warning(note)]
        other_notes = [note for note in self.notes if not is_warning(note)]
        return "\n".join([*warnings, self._render(repr), *other_notes])

    def _repr_html_(self) -> str:
        warnings = [note for note in self.notes if is_warning(note)]
        other_notes = [note for note in self.notes if not is_warning(note)]
        body = self._render(lambda frame: frame._repr_html_())
        header = format_notes_html(warnings, "color:#d93025;font-weight:bold")
        return disable_mathjax(
            header + body + format_notes_html(other_notes, "font-size:90%;opacity:.8")
        )
