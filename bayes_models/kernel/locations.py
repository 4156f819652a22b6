"""Source locations for the error messages about a model."""

import linecache
from pathlib import Path
from types import CodeType
from typing import NamedTuple

PACKAGE_DIRECTORY = Path(__file__).parents[1]


class Location(NamedTuple):
    """A line of a source file or a notebook cell."""

    filename: str
    line: int


def is_user_code(code: CodeType) -> bool:
    """Return whether `code` is defined outside this package."""
    return not Path(code.co_filename).is_relative_to(PACKAGE_DIRECTORY)


def format_location(filename: str, line: int) -> str:
    """Return the file name, the line number and that line's text, as the prefix of a message."""
    text = linecache.getline(filename, line).strip()
    heading = f"{filename}, line {line}:\n"
    return f"{heading}    {text}\n" if text else heading
