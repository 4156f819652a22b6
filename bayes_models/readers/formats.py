"""Detection of a file's format, and the reader of each format."""

import errno
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import DataError
from ..utils.atomic_write import describe_access_error
from . import eprime
from .binary import read_arrow, read_parquet, read_workbook
from .delimited import open_binary, read_text
from .frames import normalize_frame
from .json_text import measure_json, read_json
from .labelled import SPSS_SIGNATURES, measure_labelled_file, read_labelled_file
from .limits import TableSize
from .matlab import read_matlab
from .matlab_sizes import measure_matlab
from .r_data import measure_r_file, read_r_file
from .request import FileTable, TableRequest
from .sizes import measure_arrow, measure_parquet, measure_text, measure_workbook

SIGNATURE_BYTES = 256
JSON_START = re.compile(rb'\[\s*(\[\s*)*(\{|\]|$)|\{\s*"')
CONTROL_CHARACTER = re.compile(rb"[\x01-\x08\x0e-\x1a]")
# UTF-16 text has a zero in every other byte, and either UTF may start with a byte order mark.
TEXT_PREFIX_BYTES = b"\xef\xbb\xbf\xff\xfe \t\r\n"


@dataclass(frozen=True)
class Format:
    name: str
    measure: Callable[[Path], TableSize]
    read: Callable[[Path, TableRequest], FileTable]
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...] = ()


TEXT = Format(
    "a text file", measure_text, read_text, (".csv", ".tsv", ".txt", ".dat", ".iqdat", ".gz")
)
JSON = Format("JSON", measure_json, read_json, (".json", ".jsonl", ".ndjson"))
EPRIME = Format("an E-Prime log", eprime.measure_eprime, eprime.read_eprime, ())
WORKBOOK = Format(
    "a workbook", measure_workbook, read_workbook, (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
)
MATLAB = Format(
    "a MATLAB file", measure_matlab, read_matlab, (".mat",), (b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT")
)
FORMATS = (
    TEXT,
    WORKBOOK,
    Format("a Parquet file", measure_parquet, read_parquet, (".parquet", ".pq"), (b"PAR1\x15",)),
    MATLAB,
    JSON,
    Format(
        "an Arrow file", measure_arrow, read_arrow, (".feather", ".arrow", ".ipc"), (b"ARROW1\0",)
    ),
    Format("an R file", measure_r_file, read_r_file, (".rds", ".rda", ".rdata")),
    Format(
        "an SPSS file",
        measure_labelled_file,
        read_labelled_file,
        (".sav", ".zsav"),
        SPSS_SIGNATURES,
    ),
    Format("a Stata file", measure_labelled_file, read_labelled_file, (".dta",)),
)
FORMAT_OF_SUFFIX = {suffix: item for item in FORMATS for suffix in item.suffixes}

EDAT_CAUSE = "is in E-Prime's closed format. Read the run's .txt log, or a text export of E-DataAid"
PICKLE_CAUSE = "is a Python pickle, which can run code when it is opened. Save the table as CSV"
CAUSE_OF_SUFFIX = {
    **dict.fromkeys((".edat", ".edat2", ".edat3", ".emrg", ".emrg2", ".emrg3"), EDAT_CAUSE),
    **dict.fromkeys((".pkl", ".pickle"), PICKLE_CAUSE),
    ".psydat": "is a pickle of PsychoPy, which can run code. Read the .csv file beside it",
    ".zip": "is a ZIP archive. Unpack it, and read the directory",
}
CAUSE_OF_SIGNATURE = {
    b"version https://git-lfs": "is a pointer of Git LFS, without the data. Run git lfs pull",
    b"# Created by Octave": "is in Octave's text format. Save it with save('-v7', ...)",
    b"<!doctype html": "is a web page, not a table. Download the raw file",
    b"<html": "is a web page, not a table. Download the raw file",
}


def detect_format(path: Path) -> Format:
    """Return the format of the file at `path`, from its first bytes or else from its suffix."""
    suffix = path.suffix.lower()
    if suffix in CAUSE_OF_SUFFIX:
        raise DataError(f"{path.name} {CAUSE_OF_SUFFIX[suffix]}.")
    with open_binary(path) as stream:
        head = stream.read(SIGNATURE_BYTES)
    if not head:
        raise DataError(f"{path.name} is empty. Remove it, or copy it again.")
    text = head.replace(b"\0", b"").lstrip(TEXT_PREFIX_BYTES)
    for signature, cause in CAUSE_OF_SIGNATURE.items():
        if text.lower().startswith(signature.lower()):
            raise DataError(f"{path.name} {cause}.")
    named_format = FORMAT_OF_SUFFIX.get(suffix, TEXT)
    for item in FORMATS:
        if head.startswith(item.signatures):
            if suffix == ".gz":
                raise DataError(f"{path.name} is {item.name} inside gzip. Decompress it first.")
            return item
    if text.startswith(eprime.SIGNATURE):
        return EPRIME
    if JSON_START.match(text):
        return JSON
    if head.startswith(b"PK\x03\x04") and named_format is TEXT:
        raise DataError(
            f"{path.name} is a workbook or a ZIP archive, not text. Rename it to .xlsx, or "
            "unpack it."
        )
    # Experiment scripts write text under these suffixes.
    if suffix in (".xls", ".mat") and not CONTROL_CHARACTER.search(head) and b"\n" in head:
        return TEXT
    return named_format


@contextmanager
def translate_errors(path: Path, format_name: str) -> Iterator[None]:
    """Translate the errors in reading `path` as `format_name`, and silence library warnings."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except DataError:
        raise
    except MemoryError:
        raise DataError(
            f"Reading {path.name} needs more memory than this process may use. Keep only the rows "
            "and columns that you need, or allow more memory."
        ) from None
    except Exception as error:  # Each library raises different types for a corrupt file.
        # Decoders raise OSError without an errno, or with EINVAL after a seek to a wrong offset.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise describe_access_error(path, error) from None
        if isinstance(error, EOFError):
            cause = "It is cut short or damaged: copy it again."
        elif isinstance(error, zlib.error):
            cause = "Its compressed data are damaged: copy it again."
        else:
            cause = (
                "The cause is not known. If the program that wrote it still opens it, save the "
                "table from there as CSV."
            )
        detail = str(error) or type(error).__name__
        raise DataError(
            f"{path.name} cannot be read as {format_name} ({detail:.100}). {cause}"
        ) from None


@dataclass(frozen=True)
class DataFile:
    """A file and its format."""

    path: Path
    format: Format

    @classmethod
    def from_path(cls, path: Path) -> DataFile:
        with translate_errors(path, "a data file"):
            # Python opens it first, because not every library reports the operating system's errno.
            path.open("rb").close()
            return cls(path, detect_format(path))

    def measure_size(self) -> TableSize:
        with translate_errors(self.path, self.format.name):
            return self.format.measure(self.path)

    def read_table(self, request: TableRequest) -> FileTable:
        name = self.path.name
        if request.header is not None and self.format not in (TEXT, WORKBOOK, MATLAB, JSON):
            raise DataError(
                f"{name} is {self.format.name}, which has its own column names. Use columns= in "
                "place of header=."
            )
        with translate_errors(self.path, self.format.name):
            table = self.format.read(self.path, request)
            if self.format in (TEXT, WORKBOOK):
                return table
            return replace(table, frame=normalize_frame(table.frame, name))
