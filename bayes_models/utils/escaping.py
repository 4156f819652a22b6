"""Escaping of text for LaTeX, HTML and spreadsheets."""

import html
import re
import unicodedata
from collections.abc import Callable

import pandas as pd

GREEK_LETTER_NAMES = {
    letter: unicodedata.name(letter).split()[-1].lower() for letter in "αβγδεζηθικμνξπρστυφχψω"
}
MATH_COMMANDS = {
    **{letter: "\\" + name for letter, name in (GREEK_LETTER_NAMES | {"λ": "lambda"}).items()},
    **{digit: f"_{index}" for index, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{character: character for character in "<>|"},
    **{"−": "-", "×": r"\times", "±": r"\pm", "≤": r"\leq", "≥": r"\geq", "√": r"\surd"},
}
LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{character: f"${command}$" for character, command in MATH_COMMANDS.items()},
        # At the start of a row, these would be read as part of the line break before it.
        **{character: "{" + character + "}" for character in "[*"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **dict.fromkeys("\r\n", " "),
    }
)


def escape_latex(value: object) -> object:
    """Escape `value` for LaTeX if it is a string."""
    return value.translate(LATEX_ESCAPES) if isinstance(value, str) else value


def append_latex_notes(tabular: str, notes: list[str]) -> str:
    """Return `tabular` followed by a paragraph of escaped `notes`."""
    if not notes:
        return tabular
    text = " ".join(note.translate(LATEX_ESCAPES) for note in notes)
    return tabular + f"\n{{\\footnotesize\\raggedright\\noindent {text}\\par}}\n"


# This matches text that a spreadsheet evaluates as a formula, after any leading apostrophes.
FORMULA_PATTERN = re.compile(r"'*(?![+-]?\d+(\.\d+)?$)\s*[=+@-]|'*[\t\r]")


def escape_formula(value: object) -> object:
    """Prefix an apostrophe to `value` if a spreadsheet would evaluate it as a formula."""
    return f"'{value}" if isinstance(value, str) and FORMULA_PATTERN.match(value) else value


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that `escape_formula` added to `text`, if any."""
    return text[1:] if text.startswith("'") and FORMULA_PATTERN.match(text) else text


def format_notes_html(notes: list[str], style: str) -> str:
    """Return one HTML block per note, with the CSS declarations in `style`."""
    return "".join(
        f'<div style="margin:.2em 0;{style}">{html.escape(note)}</div>' for note in notes
    )


def map_text(table: pd.DataFrame, transform: Callable[[object], object]) -> pd.DataFrame:
    """Return a copy of `table` with `transform` applied to its labels and non-numeric columns."""
    mapped = pd.DataFrame(table).rename(index=transform, columns=transform)
    mapped = mapped.rename_axis(index=transform, columns=transform)
    for column_index, dtype in enumerate(mapped.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            mapped.isetitem(column_index, mapped.iloc[:, column_index].map(transform))
    return mapped
