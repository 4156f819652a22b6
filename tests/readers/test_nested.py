"""Tests of the search for trials in MATLAB, R and JSON files."""

import json
import struct
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import rdata
import scipy.io
from lab_files import (
    make_trials,
    prepare_for_r,
    save_matlab_hdf5,
    save_with_matio,
    split_subjects,
    to_cells,
    to_structures,
    to_vectors,
)
from synthetic import assert_same_rows

import bayes_models as bm
from bayes_models.readers import matlab

TRIALS = make_trials("bandit")
SUBJECTS = {name: to_vectors(table) for name, table in split_subjects(TRIALS).items()}
FIRST_SUBJECT = TRIALS[TRIALS["subject"] == "s01"]
NUMBERED_TRIALS = TRIALS.assign(subject=TRIALS["subject"].str[-1])
MATRICES = {name: TRIALS[name].to_numpy().reshape(3, -1) for name in ("choice", "reward")}


@pytest.fixture
def save_matlab(tmp_path):
    def save_variables(variables, name="s01.mat"):
        scipy.io.savemat(tmp_path / name, variables)
        return tmp_path / name

    return save_variables


@pytest.fixture
def without_matio(monkeypatch):
    monkeypatch.setattr(matlab, "find_spec", lambda name: None)


def split_blocks(vectors):
    halves = (slice(12), slice(12, None))
    return to_structures([{name: item[half] for name, item in vectors.items()} for half in halves])


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"data": SUBJECTS}, TRIALS),
        (SUBJECTS, TRIALS),
        ({"data": to_cells(SUBJECTS.values())}, NUMBERED_TRIALS),
        ({"data": to_cells(SUBJECTS.values()), "subjID": to_cells(SUBJECTS)}, TRIALS),
        ({"data": to_structures([{"id": key, **item} for key, item in SUBJECTS.items()])}, TRIALS),
        ({"subject": np.arange(1, 4), **MATRICES}, NUMBERED_TRIALS),
        ({"log": np.vstack([list(TRIALS), TRIALS.to_numpy(object)])}, TRIALS),
        ({"practice": SUBJECTS["s02"], "main": SUBJECTS["s01"]}, FIRST_SUBJECT),
        ({"results": SUBJECTS["s01"], "reward": 5, "trial": 24}, FIRST_SUBJECT),
        ({name: {name: vector} for name, vector in SUBJECTS["s01"].items()}, FIRST_SUBJECT),
    ],
    ids=[
        "field per subject",
        "variable per subject",
        "cells without IDs",
        "cells beside IDs",
        "field id",
        "subjects by trials",
        "cells with a header",
        "practice",
        "loop variables",
        "separate structures",
    ],
)
def test_read_matlab_in_each_layout_matches_dataframe(variables, expected, save_matlab):
    assert_same_rows(bm.read(save_matlab(variables), "bandit"), bm.read(expected, "bandit"))


def test_read_matlab_matrix_with_header_matches_dataframe(save_matlab):
    matrices = [np.column_stack(list(vectors.values())) for vectors in SUBJECTS.values()]
    actual = bm.read(
        save_matlab({"data": to_cells(matrices)}), "bandit", header=["choice", "reward"]
    )
    assert_same_rows(actual, bm.read(NUMBERED_TRIALS, "bandit"))


def test_read_matlab_with_empty_element_keeps_positions_as_ids(save_matlab):
    cells = to_cells([SUBJECTS["s01"], np.zeros((0, 0)), SUBJECTS["s03"]])
    data = bm.read(save_matlab({"data": cells}), "bandit")
    assert_same_rows(data, bm.read(NUMBERED_TRIALS.query("subject != '2'"), "bandit"))
    assert "In s01.mat, these elements of data have no trials: 2." in data.notes


@pytest.mark.parametrize("learning", ["restart", "carry"])
def test_read_matlab_blocks_within_subjects_needs_learning(learning, save_matlab):
    records = [{"subject": key, "block": split_blocks(item)} for key, item in SUBJECTS.items()]
    path = save_matlab({"people": to_structures(records)})
    with pytest.raises(bm.DataError, match="learning='restart' or learning='carry'"):
        bm.read(path, "bandit")
    expected = TRIALS.assign(
        session=1 + (TRIALS["trial"] > 12), trial=(TRIALS["trial"] - 1) % 12 + 1
    )
    assert_same_rows(
        bm.read(path, "bandit", learning=learning), bm.read(expected, "bandit", learning=learning)
    )


def test_read_matlab_files_with_unnamed_elements_asks_for_their_role(save_matlab, tmp_path):
    for subject_id, vectors in SUBJECTS.items():
        save_matlab({"data": split_blocks(vectors)}, f"{subject_id}.mat")
    with pytest.raises(bm.DataError, match="'data' could be subjects or sessions"):
        bm.read(tmp_path, "bandit")
    actual = bm.read(tmp_path, "bandit", columns={"session": "data"}, learning="carry")
    np.testing.assert_array_equal(actual.rows["reward"], TRIALS["reward"])
    assert list(actual.subjects.index) == list(SUBJECTS)
    as_subjects = bm.read(tmp_path, "bandit", columns={"subject": "data"})
    assert list(as_subjects.subjects.index[:3]) == ["s01_1", "s01_2", "s02_1"]


def test_read_matlab_with_two_tables_needs_a_name(save_matlab):
    path = save_matlab({"task1": SUBJECTS["s02"], "task2": SUBJECTS["s01"]})
    with pytest.raises(bm.DataError, match=r"'task1', 'task2' could each be meant.*\(path, "):
        bm.read(path, "bandit")
    assert_same_rows(bm.read((path, "task2"), "bandit"), bm.read(FIRST_SUBJECT, "bandit"))


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (MATRICES, "'choice' is a 3 by 24 matrix whose axis of trials is unknown"),
        ({"choice": np.ones(5), "reward": np.ones(4)}, "choice has 5, reward has 4"),
        ({"choice": np.ones(5), "reward": 1, "money": np.ones(5)}, "no column 'reward'.*money"),
        (
            {"data": to_cells([SUBJECTS["s01"], {"choice": np.ones(5)}])},
            "element 2 of data has no value for each trial in reward",
        ),
    ],
)
def test_read_matlab_with_invalid_layout_names_the_cause(variables, message, save_matlab):
    with pytest.raises(bm.DataError, match=message):
        bm.read(save_matlab(variables), "bandit")


def test_read_matlab_with_small_integers_does_not_overflow(save_matlab):
    variables = {
        "choice": np.uint8([1, 2]),
        "gain": np.uint8([50, 200]),
        "loss": np.uint8([250, 0]),
    }
    assert list(bm.read(save_matlab(variables), "bandit").rows["reward"]) == [-200, 200]


@pytest.mark.parametrize("version", ["v7", "v7.3"])
@pytest.mark.parametrize("has_matio", [True, False])
def test_read_matlab_with_strings_beside_vectors_matches_dataframe(
    version, has_matio, tmp_path, request
):
    name = np.array([["k7"]], np.dtypes.StringDType())
    save_with_matio({**SUBJECTS["s01"], "name": name}, path := tmp_path / "s01.mat", version)
    if has_matio:
        assert list(bm.read(path, "bandit", columns={"subject": "name"}).subjects.index) == ["k7"]
    else:
        request.getfixturevalue("without_matio")
        with pytest.raises(
            bm.DataError, match=r"'name' is a MATLAB string.*bayes-models\[matlab\]"
        ):
            bm.read(path, "bandit", columns={"subject": "name"})
    assert_same_rows(bm.read(path, "bandit"), bm.read(FIRST_SUBJECT, "bandit"))


@pytest.mark.parametrize("version", ["v7", "v7.3"])
@pytest.mark.usefixtures("without_matio")
def test_read_matlab_table_without_extra_gives_install_command(version, tmp_path):
    variables = {"study": {"results": TRIALS}, "practice": SUBJECTS["s01"]}
    save_with_matio(variables, tmp_path / "t.mat", version)
    with pytest.raises(bm.DataError, match=r"'results' is a MATLAB table.*pip install 'bayes-mod"):
        bm.read(tmp_path / "t.mat", "bandit")


def test_read_matlab_hdf5_structures_match_dataframe(tmp_path):
    records = [{"subject": np.array([key]), **item} for key, item in SUBJECTS.items()]
    save_with_matio({"people": to_structures(records)}, tmp_path / "t.mat", "v7.3")
    assert_same_rows(bm.read(tmp_path / "t.mat", "bandit"), bm.read(TRIALS, "bandit"))


def test_read_matlab_hdf5_with_link_or_huge_array_raises_data_error(tmp_path):
    save_matlab_hdf5(NUMBERED_TRIALS[["choice", "reward"]], path := tmp_path / "t.mat")
    with h5py.File(path, "a") as file:
        file.create_dataset("unwritten", (10**5, 10**5), float, chunks=True)
    with pytest.raises(bm.DataError, match="over 500,000,000 cells"):
        bm.read(path, "bandit")
    with h5py.File(path, "a") as file:
        file["other"] = h5py.ExternalLink("other.mat", "/")
    with pytest.raises(bm.DataError, match="'other' is a link"):
        bm.read(path, "bandit")


def test_read_matlab_with_invalid_element_type_raises_data_error(save_matlab):
    """SciPy would end the process with a segmentation fault."""
    path = save_matlab({"choice": np.ones(5)})
    path.write_bytes(
        path.read_bytes().replace(struct.pack("=II", 9, 40), struct.pack("=II", 14, 40))
    )
    with pytest.raises(bm.DataError, match="invalid type 14"):
        bm.read(path, "bandit")


def test_read_matlab_files_of_nussenbaum_matches_text_file(shared, tmp_path):
    """The study saves four vectors and a string for each person, and no trial numbers."""
    path = shared / "nussenbaum2020" / "online_data_for_matlab.txt"
    headers = {"choice_1": "choice1", "choice_2": "choice2", "reward": "money", "state": "state"}
    table = pd.read_csv(path).query("subject_id in ['sub5', 'sub100', 'sub116']")
    for subject_id, trials in table.groupby("subject_id"):
        variables = to_vectors(trials[list(headers)].rename(columns=headers))
        variables["name"] = np.array([[subject_id]], np.dtypes.StringDType())
        save_with_matio(variables, tmp_path / f"{subject_id}_onsets.mat", "v7")
    actual = bm.read(
        tmp_path, "two_step", columns={"subject": "name", "reward": "money"}, missing=0
    )
    assert_same_rows(actual, bm.read(table, "two_step", missing=0))


def test_read_r_workspace_finds_trials_and_subjects(tmp_path):
    subjects = pd.DataFrame({"subject": list(SUBJECTS), "age": [20.0, 40.0, 60.0]})
    variables = {"d": prepare_for_r(TRIALS), "people": prepare_for_r(subjects), "age": np.ones(1)}
    rdata.write_rda(path := tmp_path / "study.rda", variables)
    data = bm.read(path, "bandit", subjects=path)
    assert_same_rows(data, bm.read(TRIALS, "bandit"))
    assert list(data.subjects["age"]) == [20, 40, 60]


def test_read_r_workspace_with_two_versions_needs_a_name(tmp_path):
    variables = {"raw": prepare_for_r(TRIALS), "clean": prepare_for_r(FIRST_SUBJECT)}
    rdata.write_rda(path := tmp_path / "study.RData", variables)
    with pytest.raises(bm.DataError, match="'raw', 'clean' could each be meant"):
        bm.read(path, "bandit")
    assert_same_rows(bm.read((path, "clean"), "bandit"), bm.read(FIRST_SUBJECT, "bandit"))
    with pytest.raises(bm.DataError, match="Did you mean 'clean'"):
        bm.read((path, "claen"), "bandit")


def test_read_r_factor_and_integer_with_missing_values_matches_dataframe(tmp_path):
    table = TRIALS.astype({"reward": "Int32"})
    table["choice"] = pd.Categorical(table["choice"].map({1: "c", 2: "a", 3: "b"}), ["c", "a", "b"])
    table.loc[3, ["choice", "reward"]] = None
    rdata.write_rds(tmp_path / "t.rds", prepare_for_r(table))
    assert_same_rows(bm.read(tmp_path / "t.rds", "bandit"), bm.read(table, "bandit"))


@pytest.mark.parametrize(
    "format_json",
    [
        lambda records: "\n".join(map(json.dumps, records)),
        lambda records: json.dumps(
            {"workerId": "w", "data": [{"trialdata": item} for item in records]}
        ),
        lambda records: json.dumps(pd.DataFrame(records).to_dict("list"), indent=1),
        lambda records: json.dumps([{"consent": True}, {"consent": False}]) + json.dumps(records),
    ],
    ids=["lines", "psiturk", "columns", "components"],
)
def test_read_json_in_each_layout_matches_dataframe(format_json, tmp_path):
    (tmp_path / "t.json").write_text(format_json(TRIALS.to_dict("records")))
    assert_same_rows(bm.read(tmp_path / "t.json", "bandit"), bm.read(TRIALS, "bandit"))


def test_read_invalid_json_names_the_line(tmp_path):
    (tmp_path / "t.json").write_text('[{"rt": 1},\n{"rt": undefined}]')
    with pytest.raises(bm.DataError, match="line 2, character 8: this is not valid JSON") as error:
        bm.read(tmp_path / "t.json", "choice_rt")
    assert "cut short" not in str(error.value)


@pytest.mark.slow
def test_read_csv_imports_no_other_reader(tmp_path):
    TRIALS.to_csv(tmp_path / "t.csv", index=False)
    code = "import sys, bayes_models as bm; bm.read(sys.argv[1], 'bandit'); print(*sys.modules)"
    command = [sys.executable, "-c", code, tmp_path / "t.csv"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    readers = {"matio", "pymatreader", "pyreadstat", "rdata", "python_calamine", "h5py", "scipy.io"}
    assert readers.isdisjoint(modules)
