"""Reader of SPSS and Stata files, in which declared missing values become NaN."""

from pathlib import Path
from typing import Any

import pandas as pd

from .limits import LIMITS, TableSize, validate_shape
from .request import FileTable, TableRequest, number_rows

SPSS_SIGNATURES = (b"$FL2", b"$FL3")
STATA_SUFFIX = ".dta"


def load_labelled_file(path: Path, **options: object) -> tuple[pd.DataFrame, Any]:
    """Return the table and the metadata that pyreadstat reads from `path` with `options`."""
    import pyreadstat

    with path.open("rb") as file:
        is_spss = file.read(4) in SPSS_SIGNATURES or path.suffix.lower() != STATA_SUFFIX
    load_file: Any = pyreadstat.read_sav if is_spss else pyreadstat.read_dta
    return load_file(str(path), **options)


def measure_labelled_file(path: Path) -> TableSize:
    _, metadata = load_labelled_file(path, metadataonly=True)
    row_count = metadata.number_rows or 0  # Some programs do not record it.
    validate_shape(row_count, metadata.number_columns, path.name)
    return TableSize(path.stat().st_size, row_count, row_count * metadata.number_columns)


def read_labelled_file(path: Path, request: TableRequest) -> FileTable:
    frame, metadata = load_labelled_file(path, row_limit=LIMITS["rows"] + 1)
    return FileTable(number_rows(frame), value_labels=metadata.variable_value_labels)
