"""Tests of `read` on valid and invalid text files, DataFrames and subjects tables."""

import numpy as np
import pandas as pd
import pytest
from helpers import Measurement
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_models as bm

AGE_GROUPS = {"younger": 18, "older": 60}


@pytest.fixture(scope="module")
def trials():
    return bm.examples.simulated_two_step(people=2, trials=30).trials.astype(object)


@pytest.fixture
def ages():
    return pd.DataFrame({"subject": ["s001", "s002", "s003", "s004"], "age": [20.5, 59.9, 60, 71]})


def write_text_file(tmp_path, text, encoding="utf-8", name="trials.csv"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize(
    ("transform", "encoding"),
    [
        (lambda text: text, "utf-8-sig"),
        (lambda text: text.replace(",", "\t"), "utf-16"),
        (lambda text: text.replace(",", ";").replace(".", ",").replace("\n", "\r\n"), "cp1252"),
        (lambda text: text.replace(",", "   "), "utf-8"),
        (lambda text: text.replace(",", ", "), "utf-8"),
        (lambda text: text.replace("\n", "\r"), "utf-8"),
        (lambda text: "Étude of each subject, by trial\n\n" + text, "cp1252"),
        (lambda text: text.replace("\n", "\n\n,,,,,,\n"), "utf-8"),
        (lambda text: text.replace("\n", ",,\n"), "utf-8"),
        (lambda text: text.replace("choice1", " Choice 1").replace("subject", "SUBJECT"), "utf-8"),
    ],
)
def test_read_text_in_each_dialect_matches_dataframe(trials, tmp_path, transform, encoding):
    path = write_text_file(tmp_path, transform(trials.to_csv(index=False)), encoding)
    actual = bm.read(path, "two_step")
    expected = bm.read(trials, "two_step")
    np.testing.assert_array_equal(actual.rows.values, expected.rows.values)
    assert list(actual.subjects.index) == list(expected.subjects.index)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("subject;y\na;1,5\na;1.234,5\na;−2", [1.5, 1234.5, -2]),
        ('subject,y\na,"1,234.5"\na,1e-2\na,NA', [1234.5, 0.01, np.nan]),
        ("subject;y\na;1,234\na;0,5", [1.234, 0.5]),
        ("subject,y\na,1.234\na,2.345", [1.234, 2.345]),
    ],
)
def test_read_with_localized_numbers_parses_values(tmp_path, text, expected):
    np.testing.assert_array_equal(
        bm.read(write_text_file(tmp_path, text), Measurement).rows["y"], expected
    )


def test_read_with_ambiguous_comma_requires_decimal(tmp_path):
    path = write_text_file(tmp_path, "subject;y\na;1,234\na;2,500")
    with pytest.raises(bm.DataError, match="decimal="):
        bm.read(path, Measurement)
    assert list(bm.read(path, Measurement, decimal=",").rows["y"]) == [1.234, 2.5]


def test_read_with_numeric_ids_preserves_spelling(tmp_path):
    path = write_text_file(tmp_path, "subject,y\n007,1\n7,2\nNA,3\n10,4")
    data = bm.read(path, Measurement, confirm={"subject": True})
    assert list(data.subjects.index) == ["007", "7", "10", "NA"]


def test_read_directory_with_file_per_subject_matches_dataframe(trials, tmp_path):
    for subject_id, subject_trials in trials.groupby("subject"):
        subject_trials.drop(columns="subject").to_csv(tmp_path / f"{subject_id}.csv", index=False)
    for source in (tmp_path, tmp_path / "s*.csv"):
        actual = bm.read(source, "two_step")
        np.testing.assert_array_equal(actual.rows.values, bm.read(trials, "two_step").rows.values)


def test_read_with_age_groups_uses_lower_bounds_and_keeps_order(trials, ages):
    data = bm.read(trials, "two_step", subjects=ages, age_groups={"older": 60, "younger": 18})
    assert list(data.subjects["age_group"]) == ["younger", "younger", "older", "older"]
    assert list(data.subjects["age_group"].cat.categories) == ["older", "younger"]


def test_read_dataframe_leaves_source_unchanged(trials):
    original = trials.copy()
    bm.read(trials, "two_step", missing=0)
    pd.testing.assert_frame_equal(trials, original)


def test_read_with_invalid_code_reports_location_and_remedy(trials, tmp_path):
    invalid_trials = trials.rename(columns={"choice1": "key"})
    invalid_trials.loc[[3, 10], "key"] = 0
    path = write_text_file(tmp_path, "A title\n" + invalid_trials.to_csv(index=False))
    with pytest.raises(
        bm.DataError, match=r"trials.csv, column 'key', rows 6, 13: .*missing=\{'choice1': 0\}"
    ):
        bm.read(path, "two_step", columns={"choice1": "key"})
    data = bm.read(path, "two_step", columns={"choice1": "key"}, missing={"key": 0})
    assert list(np.flatnonzero(np.isnan(data.rows["choice1"]))) == [3, 10]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("trial", 5, "rows 4, 5: duplicate trials: s001 has trial 5"),
        ("trial", None, "'trial', row 5: no value"),
        ("reward", 7, "'reward', row 5: found 0, 1, 7"),
        ("reward", "yes please", "'yes please' cannot be read as a number"),
        ("choice2", 3, "'choice2', row 5: there are 2 options but 3 codes"),
        ("subject", " ", "row 5: no subject ID"),
    ],
)
def test_read_with_invalid_cell_raises_data_error(trials, column, value, message):
    invalid_trials = trials.copy()
    invalid_trials.loc[5, column] = value
    with pytest.raises(bm.DataError, match=message):
        bm.read(invalid_trials, "two_step")


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda table: table.assign(age=[20, None, 60, 70]), "'age', row 1: no age for s002"),
        (lambda table: table.assign(age=[20, 999, 60, 70]), "age of s002 is impossible"),
        (lambda table: table.assign(age=[20, 12, 60, 70]), "s002 is younger than any age group"),
        (lambda table: table.assign(age=[20, "old", 60, 70]), "age of s002 is not a number"),
        (lambda table: table.iloc[1:], "no age or group, for s001"),
        (lambda table: table.replace("s001", "S1"), "It has 'S1' for 's001'"),
        (lambda table: table.iloc[[0, 0, 1, 2, 3]], "s001 appears more than once"),
        (lambda table: table.drop(columns="age"), "needs one age per subject"),
    ],
)
def test_read_with_invalid_subjects_table_raises_data_error(trials, ages, transform, message):
    with pytest.raises(bm.DataError, match=message):
        bm.read(trials, "two_step", subjects=transform(ages), age_groups=AGE_GROUPS)


def test_read_with_missing_column_file_or_setting_raises_data_error(trials, tmp_path):
    with pytest.raises(bm.DataError, match=r"columns=\{'state': ...\}"):
        bm.read(trials.drop(columns="state"), "two_step")
    with pytest.raises(bm.DataError, match="no data file"):
        bm.read(tmp_path / "absent.csv", "two_step")
    with pytest.raises(bm.DataError, match="Did you mean 'transitions'"):
        bm.read(trials, "two_step", transition={1: 1, 2: 2})
    with pytest.raises(bm.DataError, match=r"row 121: found .* cut short"):
        bm.read(write_text_file(tmp_path, trials.to_csv(index=False)[:-12]), "two_step")


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 3000), st.integers(0, 30), st.binary(max_size=4)), max_size=4
    )
)
def test_read_corrupt_file_succeeds_or_raises_data_error(trials, tmp_path_factory, edits):
    content = trials.to_csv(index=False).encode()
    for start, length, replacement in edits:
        content = content[:start] + replacement + content[start + length :]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(content)
    try:
        data = bm.read(path, "two_step")
    except bm.DataError as error:
        assert "damaged.csv" in str(error)
    else:
        assert set(np.unique(np.nan_to_num(data.rows["choice1"]))) <= {0, 1}


def test_read_with_unparsable_number_omits_missing_value_error():
    trials = pd.DataFrame(
        {"subject": "a1", "trial": ["1", "about 2"], "choice": [1, 2], "reward": 1}
    )
    with pytest.raises(bm.DataError, match="'about 2' cannot be read") as error:
        bm.read(trials, "bandit")
    assert "no value. Fill" not in str(error.value)


def test_read_in_any_row_order_finds_subject_columns():
    trials = bm.examples.simulated_two_step(people=3, trials=150).trials
    subject_codes = trials["subject"].cat.codes
    trials = trials.assign(
        site=np.where(subject_codes % 2, "north", "South "), late=subject_codes.astype(str)
    )
    trials.loc[trials.index[-1], "late"] = "0x10"  # It varies only within the last subject.
    trials.loc[::7, "site"] = None
    for source in (trials, trials.sample(frac=1, random_state=0)):
        subjects = bm.read(source, "two_step").subjects
        assert list(subjects["site"].str.strip()) == ["South", "north"] * 3
        assert "late" not in subjects


def test_read_dataframe_uses_generic_source_in_heading(trials):
    data = bm.read(trials, "two_step")
    assert data.describe().notes[0].startswith("Trial data: the two_step task")


def test_read_with_infinite_covariate_keeps_column_numeric(tmp_path):
    path = write_text_file(tmp_path, "subject,y,ratio\na,0.5,1.5\na,0.7,Inf\na,0.2,09.5")
    assert list(bm.read(path, Measurement).trials["ratio"]) == [1.5, np.inf, 9.5]


def test_quality_with_unparsable_rt_cell_still_flags_fast_subject(trials):
    rts = np.where(trials["subject"] == "s002", "0.05", "0.65").astype(object)
    rts[0] = "#DIV/0!"
    data = bm.read(trials.filter(regex="^(?!rt)").assign(rt1=rts), "two_step")
    assert list(data.quality()["fast"]) == [0, 1, 0, 0]
