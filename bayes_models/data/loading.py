"""Loading of the trials and the subjects table, with canonical column names."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from ..errors import DataError
from ..readers.event_logs import PER_STAGE_COLUMNS
from ..readers.frames import ArrowTable
from ..readers.ids import add_file_columns
from ..readers.raw_table import RawTable
from ..readers.request import TableRequest, make_keys
from ..readers.sources import Source, load_table, split_source
from ..tasks import BUILT_IN_TASKS, resolve_task
from ..tasks.base import ColumnPreset, Task
from ..utils.messages import format_list
from .logs import find_empty_cells
from .questionnaire import ITEM_COLUMN, add_row_ids, load_items, melt_answers

type ColumnMapping = Mapping[str, list[str]]

SUBJECT_COLUMNS = ("subject", "age", "age_group")
# These are the headers of the subject column in hBayesDM, HDDM, HSSM and jsPsych.
SUBJECT_ALIASES = ["subjID", "subj_idx", "participant_id", "subject_id"]
# PsychoPy and Inquisit write these columns even if nobody has entered an ID.
OPTIONAL_SUBJECT_ALIASES = ["participant", "script.subjectid"]
# This is Qualtrics' ID. In a table of trials the same header may identify a response.
RESPONDENT_ALIASES = ["ResponseId"]


@dataclass(frozen=True)
class SourceOptions:
    """The arguments of `read` that determine which table is loaded from the source."""

    mapping: ColumnMapping
    header: Sequence[str] | None = None
    items: Source | None = None
    subjects: Source | None = None
    has_stages: bool = False


@dataclass(frozen=True)
class LoadedTrials:
    raw_table: RawTable
    task: Task  # It has the settings of `preset`.
    preset: ColumnPreset | None
    is_named_by_file: bool  # If True, the subject IDs are the names of the files.


def list_header_aliases(canonical_names: Collection[str], mapping: ColumnMapping) -> list[str]:
    """Return `canonical_names`, the subject aliases and the source headers in `mapping`."""
    return [
        *canonical_names,
        *SUBJECT_ALIASES,
        *OPTIONAL_SUBJECT_ALIASES,
        *(name for names in mapping.values() for name in names),
    ]


def list_source_headers(names: Collection[str], mapping: ColumnMapping) -> list[str]:
    """Return the header of each of the canonical `names` in the source."""
    return [header for name in names for header in mapping.get(name) or [name]]


def make_request(
    table_headers: Collection[str], outcome_headers: Collection[str], options: SourceOptions
) -> TableRequest:
    mapping = options.mapping
    subject_headers = mapping.get("subject") or [
        "subject",
        *SUBJECT_ALIASES,
        *OPTIONAL_SUBJECT_ALIASES,
    ]
    other_locations = [split_source(source)[0] for source in (options.subjects, options.items)]
    return TableRequest(
        table_keys=make_keys(table_headers) - make_keys(SUBJECT_ALIASES),
        outcome_keys=make_keys(outcome_headers),
        subject_keys=make_keys(subject_headers),
        session_keys=make_keys(list_source_headers(["session"], mapping)),
        header=options.header,
        ignored_paths=frozenset(
            os.path.realpath(Path(location).expanduser())
            for location in other_locations
            if isinstance(location, str | os.PathLike)
        ),
    )


def find_preset(raw_table: RawTable, task: Task, mapping: ColumnMapping) -> ColumnPreset | None:
    """Return the first preset of `task` whose headers `raw_table` has in place of the task's."""
    for preset in task.presets:
        has_own_columns = any(
            name in mapping or raw_table.find_column(name) for name in preset.columns
        )
        if all(map(raw_table.find_column, preset.headers)) and not has_own_columns:
            return preset
    return None


def find_entered_ids(raw_table: RawTable) -> list[str]:
    """Return those of `OPTIONAL_SUBJECT_ALIASES` that hold IDs, and not a blank or a default."""
    names = filter(None, map(raw_table.find_column, OPTIONAL_SUBJECT_ALIASES))
    return [
        name
        for name in names
        if not find_empty_cells(raw_table.frame[name]).all()
        and (len(raw_table.file_names) == 1 or raw_table.frame[name].astype("str").nunique() > 1)
    ]


def load_trials(
    source: Source, task: Task, options: SourceOptions, notes: list[str]
) -> LoadedTrials:
    """Load `source` with canonical column names, a subject column and one row per event."""
    mapping = options.mapping
    task_names = [*(column.name for column in task.file_columns), *task.sources]
    canonical_names = [*SUBJECT_COLUMNS, "session", "trial", *task_names]
    items = None if options.items is None else load_items(options.items, task, mapping)
    if items is None:
        other_headers = [header for preset in task.presets for header in preset.headers]
        preset_outcomes = [
            header
            for preset in task.presets
            for name, header in preset.columns.items()
            if name in task.outcomes and name not in mapping
        ]
        stage_headers = list_source_headers(
            PER_STAGE_COLUMNS if options.has_stages else (), mapping
        )
        outcome_headers = [
            *list_source_headers(task.outcomes, mapping),
            *preset_outcomes,
            *stage_headers,
        ]
        table_headers = [*list_source_headers(task_names, mapping), *outcome_headers]
    else:
        other_headers = outcome_headers = table_headers = list(items.frame[ITEM_COLUMN])
    raw_table = load_table(
        source,
        [*list_header_aliases(canonical_names, mapping), *other_headers, *table_headers],
        "trials",
        make_request(table_headers, () if items else outcome_headers, options),
    )
    notes += raw_table.notes
    subject_aliases = [*SUBJECT_ALIASES, *find_entered_ids(raw_table)]
    aliases = {"subject": [*subject_aliases, *(RESPONDENT_ALIASES if items else [])]}
    if preset := find_preset(raw_table, task, mapping):
        aliases |= {name: [header] for name, header in preset.columns.items()}
        task = resolve_task(
            task,
            {name: value for name, value in preset.settings.items() if task.settings[name] is None},
        )
        notes.append(f"These are {preset.name}'s columns.")
    raw_table = raw_table.with_canonical_names(canonical_names, mapping, aliases)
    needs_ids = "subject" not in raw_table.frame and "subject" not in mapping
    if items and needs_ids and pd.Index(raw_table.file_indices).has_duplicates:
        raw_table = add_row_ids(raw_table, notes)
        needs_ids = False
    is_named_by_file = needs_ids and not isinstance(source, ArrowTable)
    raw_table = add_file_columns(raw_table, is_named_by_file, notes)
    raw_table.require_columns(["subject"], mapping)
    if items:
        raw_table = melt_answers(raw_table, items, task, notes)
    return LoadedTrials(raw_table, task, preset, is_named_by_file)


def load_subjects(source: Source, mapping: ColumnMapping) -> RawTable:
    """Load `source`, a table with one row for each subject, with canonical column names."""
    subject_mapping = {name: mapping[name] for name in SUBJECT_COLUMNS if name in mapping}
    request = TableRequest(
        table_keys=make_keys(list_header_aliases(SUBJECT_COLUMNS, subject_mapping))
    )
    raw_table = load_table(
        source, list_header_aliases(SUBJECT_COLUMNS, mapping), "subjects", request
    )
    aliases = {"subject": [*SUBJECT_ALIASES, *OPTIONAL_SUBJECT_ALIASES, *RESPONDENT_ALIASES]}
    raw_table = raw_table.with_canonical_names(SUBJECT_COLUMNS, mapping, aliases)
    raw_table.require_columns(["subject"], mapping)
    return raw_table


def detect_task(source: Source, options: SourceOptions) -> str:
    """Return the built-in task with the largest set of identifying columns in `source`."""
    mapping = options.mapping
    if options.items is not None:
        source = options.items
        options = replace(options, header=None, items=None)
    header_sets = {
        name: [task.identifying_columns, *(preset.headers for preset in task.presets)]
        for name, task in BUILT_IN_TASKS.items()
    }
    headers = [header for sets in header_sets.values() for names in sets for header in names]
    request = make_request(list_source_headers(headers, mapping), (), options)
    raw_table = load_table(source, list_header_aliases(headers, mapping), "trials", request)
    present_headers = {name for name in headers if name in mapping or raw_table.find_column(name)}
    match_counts = {
        task: max((len(names) for names in sets if present_headers.issuperset(names)), default=0)
        for task, sets in header_sets.items()
    }
    best_tasks = [
        task for task in BUILT_IN_TASKS if match_counts[task] == max(match_counts.values())
    ]
    if len(best_tasks) > 1:
        raise DataError(
            f"Say which task {raw_table.name} is of, with --task: {format_list(best_tasks)}. Its "
            f"columns are {format_list(raw_table.frame, 20)}."
        )
    return best_tasks[0]
