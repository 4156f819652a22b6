"""Tests of the input size limits, of file access errors and of text decoding."""

import errno
import gzip
import json
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_models as bm
from bayes_models.readers import limits, sizes, sources
from bayes_models.readers.delimited import decode_text

HEADER = b"subject,trial,choice,reward"
TRIALS = pd.DataFrame(
    {"subject": ["a"] * 50 + ["b"] * 50, "trial": [*range(1, 51)] * 2, "choice": [1, 2] * 50}
).assign(reward=[0, 1, 1, 0] * 25)
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "csv.gz": lambda table, path: table.to_csv(path, index=False),
    "txt": lambda table, path: table.to_csv(path, index=False, sep=" ", lineterminator="\r"),
    "tsv": lambda table, path: table.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "parquet": lambda table, path: table.to_parquet(path),
    "mat": lambda table, path: scipy.io.savemat(
        path,
        {"data": {name: column.to_numpy() for name, column in table.items()}},
        do_compression=True,
    ),
}
CAPPED_READER = """
import json, resource, sys
import bayes_models as bm
from bayes_models.data import read
resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9, 3 * 10**9))
messages = []
for path in sys.argv[1:]:
    try:
        bm.read(path, "bandit")
    except bm.DataError as error:
        messages.append(str(error))
print(json.dumps(messages))
"""


def write_repeated_gzip(path, header, block, block_count):
    path.write_bytes(gzip.compress(header) + gzip.compress(block) * block_count)


def write_far_xlsx(path, coordinate):
    workbook = openpyxl.Workbook()
    for row in [list(TRIALS), *TRIALS.to_numpy().tolist()]:
        workbook.active.append(row)
    workbook.active[coordinate] = "note"
    workbook.save(path)


def write_far_ods(path):
    namespace = "urn:oasis:names:tc:opendocument:xmlns"
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content xmlns:office="{namespace}:office:1.0" '
            f'xmlns:table="{namespace}:table:1.0"><table:table table:name="s">'
            f"<table:table-row>{cell}</table:table-row>"
            '<table:table-row table:number-rows-repeated="999998"/>'
            f'<table:table-row><table:table-cell table:number-columns-repeated="89"/>{cell}'
            "</table:table-row></table:table></office:document-content>",
        )


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("file_count", [1, 2])
def test_read_cells_at_limit_passes_and_above_raises(suffix, file_count, tmp_path, monkeypatch):
    for index, row_indices in enumerate(np.array_split(np.arange(len(TRIALS)), file_count)):
        WRITERS[suffix](TRIALS.iloc[row_indices], tmp_path / f"{index}.{suffix}")
    header_cell_count = file_count * TRIALS.shape[1]
    monkeypatch.setitem(limits.LIMITS, "cells", TRIALS.size + header_cell_count)
    assert len(bm.read(tmp_path, "bandit").trials) == len(TRIALS)
    monkeypatch.setitem(limits.LIMITS, "cells", TRIALS.size - 1)
    with pytest.raises(bm.DataError, match="over 399 cells"):
        bm.read(tmp_path, "bandit")


def test_read_files_with_distinct_columns_counts_joined_cells(tmp_path, monkeypatch):
    for index in range(10):
        rows = TRIALS.iloc[10 * index : 10 * index + 10].assign(**{f"extra_{index}": 1})
        rows.to_csv(tmp_path / f"{index}.csv", index=False)
    monkeypatch.setitem(limits.LIMITS, "cells", 1000)
    with pytest.raises(bm.DataError, match=r"10 files like 0\.csv has over 1,000 cells"):
        bm.read(tmp_path, "bandit")


def test_read_header_longer_than_csv_field_limit_is_complete(tmp_path):
    extra_columns = {f"{index}_{'x' * 2000}": 1 for index in range(100)}
    pd.concat([TRIALS, pd.DataFrame(extra_columns, TRIALS.index)], axis=1).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert sources.load_table(tmp_path / "t.csv", list(TRIALS), "trials").frame.shape == (100, 104)


def test_measure_workbook_formatted_empty_cell_is_not_counted(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["AB3"] = 1
    workbook.active["XFD1048576"].number_format = "0.00"
    workbook.save(tmp_path / "t.xlsx")
    assert sizes.measure_workbook(tmp_path / "t.xlsx").cell_count == 28 * 3


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_read_oversized_files_under_memory_cap_raises_data_error(tmp_path):
    wide_header = HEADER + b"".join(b",c%d" % index for index in range(996)) + b"\n"
    wide_rows = (b"," * 999 + b"\n") * 1000
    write_repeated_gzip(tmp_path / "wide.csv.gz", wide_header, wide_rows, 600)
    write_repeated_gzip(tmp_path / "one_line.csv.gz", HEADER + b"\n", b"a" * 10**6, 1900)
    write_repeated_gzip(tmp_path / "cr.csv.gz", HEADER + b"\r", b"1,1,1,1\r" * 10**5, 2000)
    write_repeated_gzip(tmp_path / "long.csv.gz", HEADER + b"\n", b"a" * 10**6 + b"\n", 5000)
    (tmp_path / "blank.csv").write_bytes(wide_header + b"\n" * 10**6 + wide_rows)
    (tmp_path / "columns.csv").write_bytes((HEADER + b",1" * 10**6 + b"\n") * 3)
    (tmp_path / "many").mkdir()
    for index in range(30):
        write_repeated_gzip(tmp_path / "many" / f"{index}.csv.gz", wide_header, wide_rows, 20)
    write_far_xlsx(tmp_path / "far.xlsx", "CL1000000")
    write_far_xlsx(tmp_path / "last.xlsx", "XFD1048576")
    write_far_ods(tmp_path / "far.ods")
    text = pyarrow.DictionaryArray.from_arrays(np.zeros(10**6, np.int32), ["a" * 10**4])
    pyarrow.parquet.write_table(
        pyarrow.table({"subject": text}), tmp_path / "text.parquet", store_schema=False
    )
    scipy.io.savemat(
        tmp_path / "broadcast.mat",
        {"choice": np.ones(10**6), **{f"x{index}": 1.0 for index in range(1000)}},
        do_compression=True,
    )
    scipy.io.savemat(tmp_path / "large.mat", {})
    variable = zlib.compress(
        struct.pack("=II", 14, 3 * 10**9)
    )  # This is the tag of a 3 GB variable.
    with (tmp_path / "large.mat").open("ab") as file:
        file.write(struct.pack("=II", 15, len(variable)) + variable)
    expected_messages = {
        "wide.csv.gz": "over 500,000,000 cells",
        "one_line.csv.gz": "bytes in one row",
        "cr.csv.gz": "over 10,000,000 rows",
        "long.csv.gz": "over 2,000,000,000 bytes",
        "blank.csv": "over 500,000,000 cells",
        "columns.csv": "over 50,000 columns",
        "many": "30 files like 0.csv.gz has over 500,000,000 cells",
        "far.xlsx": "row 1,000,000 and column 90",
        "last.xlsx": "row 1,048,576 and column 16,384",
        "far.ods": "row 1,000,000 and column 90",
        "text.parquet": "over 2,000,000,000 bytes",
        "broadcast.mat": "over 500,000,000 cells",
        "large.mat": "over 2,000,000,000 bytes",
    }
    command = [
        sys.executable,
        "-c",
        CAPPED_READER,
        *(tmp_path / name for name in expected_messages),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for expected, actual in zip(expected_messages.values(), json.loads(result.stdout), strict=True):
        assert expected in actual


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "xlsx", "parquet", "mat"])
@pytest.mark.parametrize("error_number", [errno.EACCES, errno.EAGAIN])
def test_read_locked_file_raises_os_error(suffix, error_number, tmp_path, monkeypatch):
    def deny_access(*arguments):
        raise OSError(error_number, "denied")

    WRITERS[suffix](TRIALS, tmp_path / f"t.{suffix}")
    monkeypatch.setattr(Path, "open", deny_access)
    with pytest.raises(OSError, match=f"locked.*t.{suffix}") as raised:
        bm.read(tmp_path / f"t.{suffix}", "bandit")
    assert "damaged" not in str(raised.value)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\ufeff"), min_size=1))
def test_decode_text_unicode_encodings_round_trip(text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert decode_text(text.encode(encoding), "t.csv") == text


@pytest.mark.parametrize("label", ["é", "Zoë", "Größe", "€", "°", "½ ± µ", "ÉÉ’"])
@pytest.mark.parametrize("preceding_row_count", [0, 5000])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_decode_text_one_non_ascii_label_round_trips(label, preceding_row_count, encoding):
    text = "s1,1\n" * preceding_row_count + f"{label},2\n"
    assert decode_text(text.encode(encoding), "t.csv") == text
