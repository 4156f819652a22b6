"""Tests that each file format gives the same trial matrix as a DataFrame, for every task."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_models as bm
from bayes_models.readers import limits

TASK_NAMES = ["two_step", "dynamic", "bandit", "intertemporal", "choice_rt"]
PROPERTY_SETTINGS = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def make_trials(task, seed=0, trial_count=12):
    """Return `trial_count` trials of `task` for 3 subjects, without compiling a model."""
    rng = np.random.default_rng(seed)
    row_count = 3 * trial_count
    table = pd.DataFrame(
        {
            "subject": np.repeat(["007", "Zoë", "s10"], trial_count),
            "trial": [*range(1, trial_count + 1)] * 3,
        }
    )

    def draw_bits():
        return rng.permutation(row_count) % 2

    rt = rng.uniform(0.3, 3, row_count).round(3)
    first_choices = draw_bits()
    state = (
        pd.Series(first_choices)
        .groupby(table["subject"])
        .transform(
            lambda choices: pd.Series([0, 1] * 5 + list(choices)).rolling(10).sum().to_numpy()[9:-1]
        )
    )
    columns = {
        "two_step": dict(
            choice1=first_choices + 1,
            state=(first_choices ^ (np.arange(row_count) % 3 == 0)) + 1,
            choice2=draw_bits() + 1,
            reward=draw_bits(),
        ),
        "dynamic": dict(
            choice=first_choices + 1,
            increasing=first_choices,
            reward=(40 - 10 * first_choices + 5 * state) / 4,
        ),
        "bandit": dict(
            choice=np.array(["left", "right"])[first_choices], reward=(1000 * rt - 1500.5)
        ),
        "intertemporal": dict(
            amount_sooner=10 * rt,
            amount_later=40.5,
            delay_later=30,
            chose_later=first_choices,
            rt=rt,
        ),
        "choice_rt": dict(response=first_choices, rt=rt),
    }
    return table.assign(**columns[task])


def write_workbook(table, directory):
    with pd.ExcelWriter(directory / "t.xlsx") as writer:
        pd.DataFrame({"notes": ["by subject"]}).to_excel(writer, sheet_name="about")
        table.rename(columns=str.title).to_excel(
            writer, sheet_name="data", index=False, startrow=2, startcol=1
        )
        writer.sheets["data"]["A1"] = "A study"
    return directory / "t.xlsx"


def write_matlab(table, directory, as_records=False):
    for subject_id, subject_trials in table.groupby("subject"):
        subject_trials = subject_trials.drop(columns="subject")
        fields = (
            subject_trials.to_records(index=False)
            if as_records
            else {name: column.to_numpy() for name, column in subject_trials.items()}
        )
        scipy.io.savemat(
            directory / f"{subject_id}.mat", {"data": fields, "version": 2, "screen": np.eye(3)}
        )
    return directory


def make_text_writer(name, **options):
    def write_text(table, directory):
        table.to_csv(directory / name, index=False, **options)
        return directory / name

    return write_text


def write_parquet(table, directory):
    table.set_index("subject").to_parquet(directory / "t.parquet")
    return directory / "t.parquet"


WRITERS = {
    "gzip": make_text_writer("t.csv.gz"),
    "european": make_text_writer(
        "t.csv", sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n"
    ),
    "unicode text": make_text_writer("t.txt", sep="\t", encoding="utf-16"),
    "quoted": make_text_writer("t.csv", quoting=1, decimal=",", encoding="utf-8-sig"),
    "workbook": write_workbook,
    "parquet": write_parquet,
    "matlab": write_matlab,
    "matlab rows": lambda table, path: write_matlab(table, path, as_records=True),
}


def assert_same_data(actual, expected):
    np.testing.assert_allclose(actual.rows.values, expected.rows.values, rtol=1e-12)
    assert list(actual.subjects.index) == list(expected.subjects.index)


@pytest.mark.parametrize("task", TASK_NAMES)
@pytest.mark.parametrize("file_format", WRITERS)
def test_read_trials_in_each_format_matches_dataframe(task, file_format, tmp_path):
    assert_same_data(
        bm.read(WRITERS[file_format](make_trials(task), tmp_path), task),
        bm.read(make_trials(task), task),
    )


@pytest.mark.parametrize(
    "file_format", [file_format for file_format in WRITERS if "matlab" not in file_format]
)
def test_read_subjects_in_each_format_keeps_ages(file_format, tmp_path):
    subjects = pd.DataFrame(
        {"subject": ["s10", "007", "Zoë"], "age": [59.5, 60.25, 21], "site": ["Genève", "b", "B "]}
    )
    data = bm.read(
        make_trials("bandit"),
        "bandit",
        subjects=WRITERS[file_format](subjects, tmp_path),
        age_groups={"y": 0, "o": 60},
    )
    assert data.subjects["age"].to_dict() == dict(
        zip(subjects["subject"], subjects["age"], strict=True)
    )
    assert list(data.describe()["people"]) == [2, 1]


@PROPERTY_SETTINGS
@given(
    task=st.sampled_from(TASK_NAMES),
    seed=st.integers(0, 99),
    ids=st.lists(
        st.text("aZé =+-@'\",;07", min_size=1, max_size=5).map(str.strip).filter(bool),
        min_size=3,
        max_size=3,
        unique=True,
    ),
)
def test_write_with_special_characters_in_ids_round_trips(tmp_path_factory, task, seed, ids):
    table = make_trials(task, seed)
    path = tmp_path_factory.getbasetemp() / "written.csv"
    table["subject"] = np.repeat(ids, 12)
    data = bm.read(table, task, confirm={"subject": True})
    data.write(path)
    assert_same_data(bm.read(path, task), data)


@PROPERTY_SETTINGS
@given(
    task=st.sampled_from(TASK_NAMES),
    edits=st.lists(
        st.tuples(
            st.integers(0, 35),
            st.integers(0, 9),
            st.sampled_from([None, "", "x", -1, 0, 999, 0.5, np.inf, 1e300, "1,5", True, [1]]),
        ),
        min_size=1,
        max_size=5,
    ),
    fills_column=st.booleans(),
)
def test_read_with_corrupt_cells_succeeds_or_raises_data_error(task, edits, fills_column):
    table = make_trials(task).astype(object)
    for row, column, value in edits:
        for row_index in range(len(table)) if fills_column else [row]:
            table.iat[row_index, column % table.shape[1]] = value
    try:
        data = bm.read(table, task)
    except bm.DataError:
        return
    assert len(data.quality()) == data.rows.subject_count


@pytest.mark.parametrize("file_format", ["gzip", "workbook", "parquet", "matlab"])
@pytest.mark.parametrize("proportion", [0, 0.3, 0.9])
def test_read_truncated_file_raises_data_error(file_format, proportion, tmp_path):
    source = WRITERS[file_format](make_trials("choice_rt"), tmp_path)
    path = next(tmp_path.iterdir())
    path.write_bytes(path.read_bytes()[: int(proportion * path.stat().st_size)])
    with pytest.raises(bm.DataError, match=path.name):
        bm.read(source, "choice_rt")


def test_read_workbook_with_ambiguous_sheets_requires_sheet_name(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        for seed in (0, 1):
            make_trials("bandit", seed).to_excel(writer, sheet_name=f"wave {seed}", index=False)
    with pytest.raises(bm.DataError, match="'wave 0', 'wave 1' could each"):
        bm.read(tmp_path / "t.xlsx", "bandit")
    assert_same_data(
        bm.read((tmp_path / "t.xlsx", "wave 1"), "bandit"),
        bm.read(make_trials("bandit", 1), "bandit"),
    )


def test_read_compressed_file_above_limit_raises_data_error(tmp_path, monkeypatch):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1\n" * 11_000_000))
    with pytest.raises(bm.DataError, match="over 10,000,000 rows"):
        bm.read(tmp_path / "t.csv.gz", "bandit")
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", bytes(10**6))
    monkeypatch.setitem(limits.LIMITS, "bytes", 10**5)
    with pytest.raises(bm.DataError, match=r"Unpacked, t\.xlsx has over"):
        bm.read(tmp_path / "t.xlsx", "bandit")
    with pytest.raises(bm.DataError, match="over 100,000 subjects"):
        bm.read(pd.DataFrame({"subject": range(100_001), "response": 1, "rt": 1}), "choice_rt")


def test_table_export_with_formula_text_escapes_formulas(tmp_path):
    table = make_trials("bandit").replace({"subject": {"007": "=1+1", "s10": "-1"}})
    quality = bm.read(table, "bandit").quality().assign(**{"@x": "+SUM(A1)", "n": -1.5})
    lines = quality.to_csv().splitlines()
    assert lines[0].endswith(",'@x,n")
    assert [line.split(",")[0] for line in lines[1:]] == ["-1", "'=1+1", "Zoë"]
    assert lines[1].endswith(",'+SUM(A1),-1.5")
    quality.to_excel(tmp_path / "t.xlsx")
    assert "f" not in {
        cell.data_type for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active for cell in row
    }


BANDIT_CSV = "subject;trial;choice;reward\n" + "".join(
    f"s{subject_number};{trial};{trial % 2 + 1};{50 * trial}\n"
    for subject_number in (1, 2)
    for trial in range(1, 9)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BANDIT_CSV + "Total;72;24;3600\n", "row 18: 'Total' looks like a row of totals"),
        (BANDIT_CSV.replace("reward\n", "reward\nid;;;\n"), "row 2: 'id' looks like"),
        (BANDIT_CSV.replace(";400", ";-1.140"), "'-1.140' cannot be read.*decimal="),
        (BANDIT_CSV.replace(";400", ";\uff14"), "rows 9, 17: .* cannot be read as a number"),
    ],
    ids=["totals", "units", "thousands", "full-width digits"],
)
def test_read_with_spreadsheet_artifacts_raises_data_error(text, message, tmp_path):
    (path := tmp_path / "trials.csv").write_text(text, "utf-8")
    with pytest.raises(bm.DataError, match=message):
        bm.read(path, "bandit")


@pytest.mark.parametrize(("decimal", "reward"), [(",", -1140), (".", -1.14)])
def test_read_with_explicit_decimal_mark_parses_ambiguous_number(decimal, reward, tmp_path):
    (path := tmp_path / "trials.csv").write_text(BANDIT_CSV.replace(";400", ";-1.140"))
    assert bm.read(path, "bandit", decimal=decimal).trials["reward"].min() == reward
