"""Properties of every file format, for every built-in task."""

import re

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from lab_files import (
    TASK_NAMES,
    TRIAL_COUNT,
    WRITERS,
    choose_parameters,
    find_model,
    make_trials,
)
from synthetic import assert_same_rows

import bayes_models as bm
from bayes_models.readers import limits
from bayes_models.tasks import BUILT_IN_TASKS

# These formats have a checksum or a recorded length, which reveals any truncation.
SELF_DELIMITED_FORMATS = [
    name
    for name in WRITERS
    if re.match("gzip|workbook|parquet|arrow|matlab|rds|r work|spss|jspsych", name)
]
EDIT_COUNT = 4
DECIMAL_POINT = re.compile(r"(?<=\d)\.(?=\d)")
RESAVED_TEXTS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "european": lambda text: DECIMAL_POINT.sub(",", text.replace(",", ";")).encode("cp1252"),
    "title": lambda text: f"Étude 2, by subject and trial\n\n{text}".encode(),
    "trailing separators": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1).encode(),
    "appended": lambda text: (text + text.partition("\n")[0]).encode(),
}


def write_source(format_name, table, directory):
    directory.mkdir()
    return WRITERS[format_name](table, directory)


def blank_one_trial(table, task_name):
    """Return `table` with the first choice of one subject's last trial missed."""
    columns = BUILT_IN_TASKS[task_name]().file_columns
    name = next(column.name for column in columns if column.is_choice and column.name in table)
    return table.assign(**{name: table[name].mask(table.index == TRIAL_COUNT - 1)})


def find_largest_file(directory):
    paths = [path for path in sorted(directory.rglob("*")) if path.is_file()]
    return max(paths, key=lambda path: path.stat().st_size)


@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_read_in_each_format_gives_same_trial_matrix(task_name, tmp_path, subtests):
    seed = TASK_NAMES.index(task_name)
    table = make_trials(task_name, seed)
    expected = bm.read(table, task_name)
    for format_name in WRITERS:
        with subtests.test(format_name):
            source, options = write_source(format_name, table, tmp_path / format_name)
            actual = bm.read(source, task_name, **options)
            if not actual.task.ordered:  # Its numbers come from any counter, which may start at 0.
                actual.rows["trial"][:] += 1 - actual.rows["trial"][0]
            assert_same_rows(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_read_in_each_format_with_missed_trial_gives_same_likelihood(task_name, tmp_path, subtests):
    table = blank_one_trial(make_trials(task_name, seed=11), task_name)
    model = find_model(task_name)
    expected_data = bm.read(table, task_name)
    parameters = choose_parameters(model, expected_data)
    expected = bm.log_likelihood(model, expected_data, parameters)
    assert expected.nunique() == len(expected)
    for format_name in WRITERS:
        with subtests.test(format_name):
            source, options = write_source(format_name, table, tmp_path / format_name)
            actual = bm.log_likelihood(model, bm.read(source, task_name, **options), parameters)
            pd.testing.assert_series_equal(actual, expected, rtol=1e-9)


@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_read_polars_and_arrow_tables_gives_same_trial_matrix(task_name):
    table = make_trials(task_name)
    expected = bm.read(table, task_name)
    frame = polars.from_pandas(table).with_columns(polars.col("subject").cast(polars.Categorical))
    for source in (frame, pyarrow.Table.from_pandas(table)):
        assert_same_rows(bm.read(source, task_name), expected)
    with pytest.raises(bm.DataError, match=r"got LazyFrame\. Call its collect"):
        bm.read(frame.lazy(), task_name)


@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_read_resaved_text_gives_same_trial_matrix(task_name, tmp_path, subtests):
    table = make_trials(task_name)
    expected = bm.read(table, task_name)
    for name, resave_text in RESAVED_TEXTS.items():
        with subtests.test(name):
            text = table.to_csv(index=False, lineterminator="\n")
            (tmp_path / "t.csv").write_bytes(resave_text(text))
            assert_same_rows(bm.read(tmp_path / "t.csv", task_name), expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning")  # A damaged double can be 1e300.
@pytest.mark.parametrize("format_name", WRITERS)
@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_read_damaged_file_succeeds_or_raises_data_error(format_name, task_name, tmp_path):
    rng = np.random.default_rng(list(task_name.encode()))
    source, options = write_source(format_name, make_trials(task_name), tmp_path / "study")
    path = find_largest_file(tmp_path / "study")
    content = path.read_bytes()
    for start in rng.integers(len(content), size=EDIT_COUNT):
        replacement = rng.bytes(rng.integers(1, 5))
        path.write_bytes(content[:start] + replacement + content[start + len(replacement) :])
        try:
            data = bm.read(source, task_name, **options)
        except bm.DataError:
            continue
        assert len(data.quality()) == data.rows.subject_count


@pytest.mark.slow
@pytest.mark.parametrize("format_name", [*SELF_DELIMITED_FORMATS, "stata"])
def test_read_truncated_file_raises_data_error_that_names_it(format_name, tmp_path):
    source, options = write_source(format_name, make_trials("choice_rt"), tmp_path / "study")
    path = find_largest_file(tmp_path / "study")
    content = path.read_bytes()
    for proportion in (0, 0.02, 0.45, 0.9):
        path.write_bytes(content[: int(proportion * len(content))])
        with pytest.raises(bm.DataError, match=path.name):
            bm.read(source, "choice_rt", **options)


@pytest.mark.slow
@pytest.mark.parametrize("format_name", WRITERS)
def test_read_above_each_limit_raises_data_error(format_name, tmp_path, monkeypatch):
    source, options = write_source(format_name, make_trials("bandit"), tmp_path / "study")
    for quantity, limit in {"rows": 60, "cells": 100, "bytes": 200, "subjects": 2}.items():
        with monkeypatch.context() as patch:
            patch.setitem(limits.LIMITS, quantity, limit)
            with pytest.raises(bm.DataError, match=f"over {limit} {quantity}"):
                bm.read(source, "bandit", **options)
