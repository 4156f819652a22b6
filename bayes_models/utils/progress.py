"""A progress bar for a terminal or a notebook, disabled when output is redirected."""

import html
import time
from typing import Self

from rich import progress
from rich.console import Console

NOTEBOOK_REFRESH_SECONDS = 0.5


class Progress:
    def __init__(self, title: str, is_enabled: bool) -> None:
        console = Console(stderr=True)
        self._title = title
        self._display_handle = None
        self._next_refresh_time = 0.0
        # The rich bar is disabled in a notebook, where it requires ipywidgets.
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not (is_enabled and console.is_terminal) or console.is_jupyter,
        )
        self._task = self._bar.add_task(title, total=None)
        if is_enabled and console.is_jupyter:
            from IPython.display import display

            self._display_handle = display({"text/plain": title}, raw=True, display_id=True)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if self._display_handle:
            self._display_handle.update({"text/plain": ""}, raw=True)

    def show_stage(self, stage: str, proportion: float | None = None) -> None:
        """Display `stage` and its completed `proportion`, or an indeterminate bar for None."""
        text = f"{self._title}: {stage}"
        # The total exceeds 1 because rich stops its timer when a task completes.
        total = None if proportion is None else 1.0000001
        self._bar.update(self._task, description=text, completed=proportion or 0, total=total)
        if self._display_handle and (
            proportion is None or time.monotonic() > self._next_refresh_time
        ):
            self._next_refresh_time = time.monotonic() + NOTEBOOK_REFRESH_SECONDS
            value_attribute = "" if proportion is None else f' value="{proportion:.3f}"'
            bar = f"<progress{value_attribute}></progress> {html.escape(text)}"
            self._display_handle.update({"text/html": bar, "text/plain": text}, raw=True)
