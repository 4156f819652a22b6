"""Show how the CPU time and memory of `bm.read` grow with the input, in each format, on Linux.

`files` reads 150 and 1,500 files of 200 trials. `rows` reads 300,000 and 3,000,000 rows of one
file, or of workbooks of at most 1,000,000 rows. Further arguments name the formats to measure.
"""

import multiprocessing
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
from measuring import dispatch_command, measure_call

import bayes_models as bm

sys.path.append(str(Path(__file__).parents[1] / "tests"))
lab_files = import_module("lab_files")

TRIALS_PER_SUBJECT = 200
SMALL_SUBJECT_COUNTS = {"files": 150, "rows": 1_500}
GROWTH_FACTOR = 10
MAX_SHEET_ROWS = 1_000_000
SHEET_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"


def save_workbook(table, path):
    """Save `table`, whose cells are numbers, much faster than openpyxl does."""
    table.head(0).to_excel(path, index=False)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    letters = [chr(ord("A") + index) for index in range(table.shape[1])]
    header = "".join(
        f'<c r="{letter}1" t="inlineStr"><is><t>{name}</t></is></c>'
        for letter, name in zip(letters, table, strict=True)
    )
    cells = "".join(
        f'<c r="{letter}{{0}}"><v>{{{index}}}</v></c>' for index, letter in enumerate(letters, 1)
    )
    row_numbers = range(2, len(table) + 2)
    columns = [column.tolist() for _, column in table.items()]
    rows = "".join(map(f'<row r="{{0}}">{cells}</row>'.format, row_numbers, *columns, strict=True))
    members["xl/worksheets/sheet1.xml"] = (
        f'<worksheet xmlns="{SHEET_NAMESPACE}"><sheetData><row r="1">{header}</row>{rows}'
        "</sheetData></worksheet>"
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


SAVERS = {
    "csv": (".csv", partial(pd.DataFrame.to_csv, index=False)),
    "workbook": (".xlsx", save_workbook),
    "parquet": (".parquet", pd.DataFrame.to_parquet),
    "arrow": (".feather", pd.DataFrame.to_feather),
    "matlab": (".mat", lab_files.save_matlab_vectors),
    "matlab-7.3": (".mat", lab_files.save_matlab_hdf5),
    "matlab-table": (
        ".mat",
        lambda table, path: lab_files.save_with_matio({"t": table}, path, "v7"),
    ),
    "r": (".rds", lab_files.save_rds),
    "spss": (".sav", pyreadstat.write_sav),
    "stata": (".dta", pyreadstat.write_dta),
    "json": (".json", partial(pd.DataFrame.to_json, orient="records")),
    "e-prime": (".txt", lab_files.save_eprime),
}


def write_study(format_name, subject_count, rows_per_file, directory):
    """Write random trials of a timed choice to files in `directory`."""
    rng = np.random.default_rng(0)
    row_count = subject_count * TRIALS_PER_SUBJECT
    table = pd.DataFrame(
        {
            "subject": np.arange(row_count) // TRIALS_PER_SUBJECT + 1,
            "response": rng.integers(2, size=row_count),
            "rt": rng.lognormal(0, 0.4, row_count).round(4),
        }
    )
    suffix, save_table = SAVERS[format_name]
    for start in range(0, row_count, rows_per_file):
        rows = table.iloc[start : start + rows_per_file].reset_index(drop=True)
        save_table(rows, directory / f"s{start}{suffix}")


def measure_reading(directory, subject_count):
    """Return the CPU seconds and the additional peak gigabytes of reading `directory`."""
    bm.read(directory / "warm-up", "choice_rt")
    baseline_gigabytes = measure_call(lambda: None).peak_gigabytes
    start_seconds = time.process_time()
    measurement = measure_call(partial(bm.read, directory, "choice_rt"))
    seconds = time.process_time() - start_seconds
    assert len(measurement.result.rows) == subject_count * TRIALS_PER_SUBJECT
    return seconds, measurement.peak_gigabytes - baseline_gigabytes


def call_in_new_process(function, *arguments):
    """Call `function` in a forked process, whose peak memory no earlier call has raised."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        return executor.submit(function, *arguments).result()


def measure_size(series, format_name, subject_count):
    rows_per_file = TRIALS_PER_SUBJECT * (1 if series == "files" else subject_count)
    if format_name == "workbook":
        rows_per_file = min(rows_per_file, MAX_SHEET_ROWS)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "warm-up").mkdir()
        call_in_new_process(write_study, format_name, 1, TRIALS_PER_SUBJECT, directory / "warm-up")
        call_in_new_process(write_study, format_name, subject_count, rows_per_file, directory)
        return call_in_new_process(measure_reading, directory, subject_count)


def print_growth(series, *format_names):
    """Print the cost of the large input in each format, and its ratio to that of the small one."""
    import_module("bayes_models.data.read")
    subject_count = SMALL_SUBJECT_COUNTS[series]
    for name in format_names or SAVERS:
        small_seconds, small_gigabytes = measure_size(series, name, subject_count)
        seconds, gigabytes = measure_size(series, name, GROWTH_FACTOR * subject_count)
        print(
            f"{series}, {name}: {seconds:.1f} s ({seconds / small_seconds:.1f}x), "
            f"{gigabytes:.2f} GB ({gigabytes / small_gigabytes:.1f}x)",
            flush=True,
        )


if __name__ == "__main__":
    dispatch_command({series: partial(print_growth, series) for series in SMALL_SUBJECT_COUNTS})
