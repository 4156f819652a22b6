"""Selection of the files of a directory, a pattern or a BIDS data set."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..errors import DataError
from ..utils.labels import make_natural_sort_key
from ..utils.messages import format_count, format_list
from .delimited import open_binary
from .formats import CAUSE_OF_SUFFIX, CONTROL_CHARACTER, FORMAT_OF_SUFFIX, TEXT, DataFile
from .headers import HEADER_SEARCH_LINES, count_matching_headers, iter_header_candidates
from .request import TableRequest

SAMPLE_BYTES = 2**16
SAMPLE_FILE_COUNT = 20
# These files accompany trials: documentation, code, and Inquisit's summaries.
COMPANION_NAME = re.compile(
    r"(read_?me|license|changes|changelog|codebook)(\W.*)?|.*summary.*\.iqdat|participants\.(tsv|json)"
    r"|.*\.(md|py|m|r|rmd|js|html?|xml|psyexp|iqx|ipynb|sps|do)",
    re.IGNORECASE,
)
BIDS_TABLE = re.compile(r"sub-[^_]+_(?:.*_)?task-([^_]+)_(?:.*_)?(events|beh)\.tsv(?:\.gz)?")
BIDS_SUBJECTS_NAME = "participants.tsv"


def is_visible(path: Path) -> bool:
    return not path.name.startswith((".", "~$", "__MACOSX"))


def is_ignored(path: Path, request: TableRequest) -> bool:
    return bool(request.ignored_paths) and os.path.realpath(path) in request.ignored_paths


def list_files(directory: Path, is_recursive: bool) -> list[Path]:
    """Return the files in `directory`, without hidden ones."""
    paths = []
    for parent, directory_names, file_names in directory.walk():
        paths += [parent / name for name in file_names]
        directory_names[:] = [
            name for name in directory_names if is_recursive and is_visible(Path(name))
        ]
    return sort_paths(path for path in paths if is_visible(path) and not path.is_dir())


def sort_paths(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: make_natural_sort_key(str(path)))


def list_bids_tables(root: Path) -> list[Path]:
    """Return the tables of events and behaviour of the BIDS data set at `root`, if it is one."""
    directories = [path for path in root.glob("sub-*") if path.is_dir()]
    return sort_paths(
        path
        for directory in directories
        for path in list_files(directory, is_recursive=True)
        if BIDS_TABLE.fullmatch(path.name)
    )


def find_bids_subjects(source: object) -> Path | None:
    """Return the subjects table of `source`, if that is the root of a BIDS data set."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser() / BIDS_SUBJECTS_NAME
    return path if path.is_file() and list_bids_tables(path.parent) else None


def count_requested_columns(path: Path, request: TableRequest) -> int:
    """Count the requested columns of the file at `path`, or return -1 if it is not a table."""
    has_table_suffix = path.suffix.lower() in FORMAT_OF_SUFFIX
    try:
        file = DataFile.from_path(path)
    except DataError:
        if has_table_suffix and path.stat().st_size:
            raise
        return -1
    if file.format is not TEXT:
        file.measure_size().enforce_limits(path.name)
        return count_matching_headers(list(file.read_table(request).frame), request.table_keys)
    with open_binary(path) as stream:
        head = stream.read(SAMPLE_BYTES)
    if not has_table_suffix and CONTROL_CHARACTER.search(head):
        return -1
    # Headers are compared without the bytes that depend on the encoding.
    lines = head.replace(b"\0", b"").decode(errors="ignore").splitlines()
    return max(
        (
            count_matching_headers(candidate.fields, request.table_keys)
            for candidate in iter_header_candidates(lines[:HEADER_SEARCH_LINES])
        ),
        default=0,
    )


def get_file_kind(path: Path) -> str:
    """Return the suffix of `path`, or for a BIDS table its task and its type."""
    match = BIDS_TABLE.fullmatch(path.name)
    return match.expand(r"task-\1_\2") if match else path.suffix.lower()


def select_trial_files(paths: list[Path], request: TableRequest) -> list[Path]:
    """Return the `paths` of each kind of file that has over half of the requested columns."""
    by_kind: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        by_kind[get_file_kind(path)].append(path)
    if len(by_kind) == 1 and paths[0].suffix.lower() in FORMAT_OF_SUFFIX:
        return paths
    scores = {
        kind: max(count_requested_columns(path, request) for path in files[:SAMPLE_FILE_COUNT])
        for kind, files in by_kind.items()
    }
    best_score = max(scores.values(), default=0)
    kinds = [kind for kind, score in scores.items() if 2 * score > best_score > 0]
    if not kinds:
        readable_kinds = [kind for kind, score in scores.items() if score >= 0]
        kinds = [kind for kind in readable_kinds if kind in FORMAT_OF_SUFFIX] or readable_kinds
    return sort_paths(path for kind in kinds for path in by_kind[kind])


def drop_other_formats(paths: list[Path]) -> list[Path]:
    """Keep one of the `paths` that differ only in format, such as s01.csv and s01.mat."""
    ranks = {suffix: rank for rank, suffix in enumerate([*FORMAT_OF_SUFFIX, ".log"])}
    preferred_paths: dict[Path, Path] = {}
    for path in sorted(paths, key=lambda path: ranks.get(path.suffix.lower(), 0)):
        preferred_paths.setdefault(
            path.with_suffix("") if path.suffix.lower() in ranks else path, path
        )
    return sort_paths(preferred_paths.values())


def drop_loop_summaries(tables: list[Path], paths: list[Path]) -> list[Path]:
    """Drop PsychoPy's summaries from `tables`. Their names are a run's name and then a loop's."""
    run_names = {path.stem for path in paths if path.suffix == ".psydat"}

    def is_summary(name: str) -> bool:
        return name not in run_names and any(
            name[:index] in run_names and name[index].isalpha() for index in range(len(name))
        )

    return [path for path in tables if not is_summary(path.stem)] if run_names else tables


def search_directory(directory: Path, request: TableRequest, notes: list[str]) -> list[Path]:
    """Return the tables in `directory`, or in its subdirectories if it has none itself."""

    def list_candidates(paths: list[Path]) -> list[Path]:
        return [
            path
            for path in paths
            if not COMPANION_NAME.fullmatch(path.name)
            and path.suffix.lower() not in CAUSE_OF_SUFFIX
            and not is_ignored(path, request)
        ]

    paths = list_bids_tables(directory) or list_files(directory, is_recursive=False)
    tables = select_trial_files(list_candidates(paths), request)
    if not tables:
        paths = list_files(directory, is_recursive=True)
        tables = select_trial_files(list_candidates(paths), request)
    if not tables and paths:
        DataFile.from_path(paths[0])  # This raises the error that names an unsupported format.
        raise DataError(
            f"There is no table of trials among the files in {directory}: "
            f"{format_list(path.name for path in paths)}. Give the path of a data file."
        )
    tables = drop_other_formats(drop_loop_summaries(tables, paths))
    if unread_paths := sort_paths(set(list_candidates(paths)) - set(tables)):
        notes.append(
            f"{format_count(len(unread_paths), 'file')} not read, as another kind of data or as a "
            f"copy in another format: {format_list((path.name for path in unread_paths), 4)}."
        )
    return tables


def find_files(source: object, request: TableRequest, notes: list[str]) -> list[Path]:
    """Return the data files of `source`, a file, directory or pattern, in natural order."""
    if not isinstance(source, str | os.PathLike):
        remedy = " Call its collect() first." if hasattr(source, "collect") else ""
        raise DataError(
            f"source must be a path or a DataFrame; got {type(source).__name__}.{remedy}"
        )
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        paths = search_directory(path, request, notes)
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        paths = sort_paths(
            match
            for match in matches
            if match.is_file() and is_visible(match) and not is_ignored(match, request)
        )
    if not paths:
        raise DataError(f"There is no data file at {source}. Check the path.")
    for path in paths:
        if not path.is_file():
            raise DataError(
                f"{path} is a link without its file. Fetch the file, as with datalad get."
            )
    return paths
