"""Console output that tolerates narrow encodings and closed pipes, and one-line errors."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from ..utils.cache_errors import explain_unwritable_cache

INTERRUPTED_EXIT_CODE = 130  # 128 + SIGINT


def configure_streams() -> None:
    """Escape the characters that a stream's encoding lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def print_text(text: str, *, is_error: bool = False) -> None:
    """Print `text`. If the reader has closed the pipe, discard this and all later output."""
    stream = sys.stderr if is_error else sys.stdout
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports EINVAL.
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def report_errors() -> Iterator[None]:
    """Convert input errors and interrupts to a one-line message and an exit code."""
    try:
        with explain_unwritable_cache():
            yield
    except (ValueError, OSError) as error:
        print_text(f"Error: {error}", is_error=True)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        print_text("Interrupted. Run the same command to resume.", is_error=True)
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None
