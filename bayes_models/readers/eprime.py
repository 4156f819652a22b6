"""Reader of the text log that E-Prime writes during a run.

The log has a frame of "name: value" lines for each procedure that ran. A frame is written when its
procedure ends, so the frame of a block follows the frames of its trials.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pandas as pd

from ..errors import DataError
from .delimited import load_text
from .fields import get_key
from .limits import TableSize, validate_shape
from .request import FileTable, TableRequest
from .sizes import count_bytes

SIGNATURE = b"*** Header Start ***"
ASTERISKS_PER_FRAME = 12
MARKER = re.compile(r"\*\*\* (Header|LogFrame) (Start|End) \*\*\*")


@dataclass
class Frame:
    level: int  # The header has level 0, and the session has level 1.
    line_number: int
    attributes: dict[str, str]


def measure_eprime(path: Path) -> TableSize:
    return count_bytes(path, row_mark=b"*", cell_mark=b":", marks_per_row=ASTERISKS_PER_FRAME)


def iter_frames(text: str, file_name: str, level_names: list[str]) -> Iterator[Frame]:
    """Yield the frames of `text`, and append the name of each level to `level_names`."""
    frame = None
    level = 1
    for line_number, line in enumerate(text.split("\n" if "\n" in text else "\r"), 1):
        name, separator, value = line.strip().partition(":")
        if separator and frame is not None:
            if name == "LevelName" and frame.level == 0:
                level_names.append(value.strip())
            else:
                frame.attributes[name] = value.strip()
        elif name == "Level" and value.strip().isdecimal():
            level = int(value)
        elif marker := MARKER.fullmatch(name):
            if frame is None and marker[2] == "Start":
                frame = Frame(0 if marker[1] == "Header" else level, line_number, {})
            elif frame is not None and marker[2] == "End":
                yield frame
                frame = None
            else:
                raise DataError(
                    f"{file_name}, line {line_number}: the frame before {name!r} is incomplete. "
                    "Restore the log, or export the .edat file as text from E-DataAid."
                )
        elif name and frame is None:
            raise DataError(
                f"{file_name}, line {line_number}: {line.strip()[:60]!r} is outside every frame "
                "of this E-Prime log. Correct or remove that line."
            )
    if frame is not None:
        raise DataError(
            f"{file_name} is cut short: the frame at line {frame.line_number} has no end. Copy "
            "the file again, or remove that frame."
        )


def find_trial_frames(
    frames: list[Frame], outcome_names: set[str], level_names: list[str]
) -> list[Frame]:
    """Return the innermost `frames` that log one of `outcome_names`, with inherited attributes."""
    trials: list[Frame] = []
    header: dict[str, str] = {}
    # This holds the trials, by level, whose enclosing frame has not been written yet.
    open_trials: dict[int, list[Frame]] = defaultdict(list)
    for frame in frames:
        if frame.level == 0:
            header = frame.attributes
            open_trials.clear()
            continue
        inner_levels = [level for level in open_trials if level > frame.level]
        inner_trials = [trial for level in inner_levels for trial in open_trials.pop(level)]
        is_named = frame.level <= len(level_names)
        level_name = level_names[frame.level - 1] if is_named else frame.level
        for trial in inner_trials:
            for name, value in frame.attributes.items():
                if trial.attributes.setdefault(name, value) != value:
                    trial.attributes[f"{name}[{level_name}]"] = value
        if not inner_trials and not outcome_names.isdisjoint(frame.attributes):
            frame.attributes = header | frame.attributes
            inner_trials = [frame]
            trials.append(frame)
        open_trials[frame.level] += inner_trials
    return trials


def read_eprime(path: Path, request: TableRequest) -> FileTable:
    level_names: list[str] = []
    frames = list(iter_frames(load_text(path), path.name, level_names))
    names = set(chain.from_iterable(frame.attributes for frame in frames))
    # Without a requested column, every frame is returned, so that the error lists their names.
    outcome_names = {name for name in names if get_key(name) in request.outcome_keys} or names
    trials = find_trial_frames(frames, outcome_names, level_names)
    validate_shape(len(trials), len(names), path.name)
    table = pd.DataFrame(
        [trial.attributes for trial in trials], [trial.line_number for trial in trials], dtype="str"
    )
    return FileTable(table.fillna(""), is_log=True)
