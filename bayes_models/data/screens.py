"""Detection of log rows that are not experimental trials, such as practice and instructions."""

import re

import numpy as np
import pandas as pd

from ..readers.parsing import factorize_cells
from ..readers.raw_table import RawTable
from ..tasks.base import Task
from ..tasks.confirmations import Confirmations, format_keyword
from ..utils.labels import BOOLEAN_LABELS, normalize_header, normalize_label
from ..utils.messages import format_count, format_list
from ..utils.types import BoolArray

PRACTICE_WORDS = r"practi[cs]e|(?<![a-z])prac(?![a-z])|warm[ _-]?up|tutorial|familiari[sz]ation"
PRACTICE_LABEL = re.compile(
    rf".*({PRACTICE_WORDS}|^prac(?!tic)).*|(train(ing)?|demo|example)[ _-]?\d*"
)
PRACTICE_HEADER = re.compile(r".*(practi[cs]e|warmup).*|(is)?(prac|train(ing)?|demo)(trial|block)?")
NOT_PRACTICE_LABEL = re.compile(r"(no[nt]?|post|after|pre)[ _-]?(prac|warm).*")
SCREEN_LABEL = re.compile(
    r".*(instruct|fixation|welcome|consent|debrief|fullscreen|preload|survey|goodbye).*"
    r"|(intro(duction)?|feedback|iti|isi|break|rest|pause|blank|cue|start|end)[ _-]?(screen)?\d*"
)
SCREEN_HEADER = re.compile(r"trial(type|code|part)|screen|phase|task|event(type)?|sender|routine")
DESIGN_HEADER = re.compile(r"trial(n|no|nr|num|number)?|.*this(trial)?n|stim(ulus)?|cond(ition)?")
OUTCOME_HEADER = re.compile(r"key|resp|button|corr|acc|err|choice|answer|feedback|rt|latency|conf")
MAX_LABELS = 100


def list_other_columns(trials: pd.DataFrame, task: Task) -> list[str]:
    """Return the columns of `trials` that are neither the subject nor one of the task's."""
    excluded = {"subject", *(column.name for column in task.file_columns)}
    return [name for name in trials if name not in excluded]


def factorize_labels(column: pd.Series) -> pd.Categorical | None:
    """Return normalised labels, "" for no value, or None if there are over `MAX_LABELS`."""
    codes, values = factorize_cells(column)
    if len(values) > MAX_LABELS:
        return None
    return pd.Categorical([*map(normalize_label, values), ""])[codes]


def find_practice_labels(name: str, labels: list[str]) -> list[str]:
    """Return those of the distinct `labels` of the column `name` that mark practice."""
    practice_labels = [
        label
        for label in labels
        if PRACTICE_LABEL.fullmatch(label) and not NOT_PRACTICE_LABEL.match(label)
    ]
    if practice_labels or not PRACTICE_HEADER.fullmatch(normalize_header(name)):
        return practice_labels
    negative_labels = [
        label
        for label in labels
        if BOOLEAN_LABELS.get(label, label) in ("", "0", "no", "n", "f", "real", "main")
    ]
    return (
        [label for label in labels if label not in negative_labels]
        if negative_labels
        else labels[:1]
    )


def validate_no_practice(
    raw_table: RawTable,
    trials: pd.DataFrame,
    task: Task,
    confirmations: Confirmations,
    errors: list[str],
) -> None:
    """Add an error for each column that marks only some of a subject's trials as practice."""
    is_answered = trials.filter(task.outcomes).notna().any(axis=1).to_numpy()
    subject_codes = trials["subject"].array.codes[is_answered]
    for name in list_other_columns(trials, task):
        is_text = not pd.api.types.is_numeric_dtype(trials[name])
        if confirmations.is_confirmed(name) or not (
            is_text or PRACTICE_HEADER.match(normalize_header(name))
        ):
            continue
        column = trials[name]
        labels = factorize_labels(column)
        if labels is None and PRACTICE_HEADER.fullmatch(normalize_header(name)):
            labels = pd.Categorical(np.where(column.isna(), "", "any value"))
        if labels is None:
            continue
        used_labels = list(labels[is_answered].unique())
        practice_labels = [
            label
            for label in find_practice_labels(name, used_labels)
            if not confirmations.is_confirmed(name, label)
        ]
        if not practice_labels:
            continue
        is_practice = labels.isin(practice_labels)
        if pd.Series(is_practice[is_answered]).groupby(subject_codes).nunique().max() > 1:
            other_labels = [label for label in used_labels if label not in practice_labels]
            errors.append(
                f"{raw_table.describe_location(name, is_practice & is_answered)}: "
                f"{format_list(map(repr, practice_labels))} seems to mark practice trials. To "
                f"leave them out, add {format_keyword('where', name, other_labels)}; to fit "
                f"them, add confirm={{{name!r}: True}}."
            )


def find_other_screens(
    raw_table: RawTable,
    trials: pd.DataFrame,
    task: Task,
    confirmations: Confirmations,
    notes: list[str],
    errors: list[str],
) -> BoolArray:
    """Return a mask of the rows without a choice that are not trials of a timed task.

    If `task` has a deadline, append to `errors` for rows that could be screens or timeouts.
    """
    choices = trials.filter([column.name for column in task.file_columns if column.is_choice])
    is_answered = choices.notna().any(axis=1).to_numpy()
    is_screen = np.zeros(len(trials), dtype=bool)
    if not task.timings or is_answered.all() or not is_answered.any():
        return is_screen
    stimulus_names = [
        column.name for column in task.file_columns if not column.outcome and column.name in trials
    ]
    if stimulus_names:
        is_screen = ~is_answered & trials[stimulus_names].isna().all(axis=1).to_numpy()
    ambiguous_masks = {}
    candidate_names = [] if stimulus_names else list_other_columns(trials, task)
    for name in candidate_names:
        key = normalize_header(name)
        if name in confirmations.by_column:
            continue
        is_empty = (trials[name].isna() | (trials[name] == "")).to_numpy(bool, na_value=True)
        lacks_value = is_empty & (not is_empty[is_answered].any())
        if DESIGN_HEADER.fullmatch(key):
            is_screen |= lacks_value
        elif not OUTCOME_HEADER.search(key) and (~is_answered & ~lacks_value).any():
            ambiguous_masks[name] = lacks_value
        labels = factorize_labels(trials[name])
        if labels is None or pd.api.types.is_numeric_dtype(trials[name]):
            continue
        new_labels = set(labels.categories) - {"", *labels[is_answered].unique()}
        screen_labels = [
            label
            for label in new_labels
            if SCREEN_LABEL.fullmatch(label) or PRACTICE_LABEL.fullmatch(label)
        ]
        is_screen |= labels.isin(screen_labels)
        if SCREEN_HEADER.fullmatch(key):
            ambiguous_masks[name] = lacks_value | labels.isin(new_labels)
    for name, is_ambiguous in ambiguous_masks.items():
        is_ambiguous = is_ambiguous & ~is_screen
        if (
            is_ambiguous.any()
            and task.settings.get("deadline")
            and not confirmations.is_confirmed(name)
        ):
            errors.append(
                f"{raw_table.describe_location(name, is_ambiguous)}: these rows have no "
                "response, and differ in this column from every row that has one. If they are "
                "other screens, keep the trials with where=; if they are time-outs, add "
                f"confirm={{{name!r}: True}}."
            )
    if is_screen.any():
        notes.append(f"{format_count(int(is_screen.sum()), 'row')} of other screens set aside.")
    return is_screen
