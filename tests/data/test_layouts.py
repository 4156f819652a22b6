"""Tests of `read` on other packages' column presets, event logs and response codes."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayes_models as bm
from bayes_models.cli.commands import app

RT = np.array([0.5, 0.7, 1.2, 0.9])
UPPER = np.array([1, 0, 0, 1])
OFFERS = dict(amount_sooner=5, amount_later=9, delay_sooner=0, delay_later=7)
HBAYESDM_TWO_STEP = pd.DataFrame(
    {
        "subjID": 1,
        "level1_choice": [1, 2, 1, 2],
        "level2_choice": [2, 3, 4, 1],
        "reward": [1, 0, 0, 1],
    }
)


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        (dict(subj_idx=0, rt=RT, response=UPPER * 1.0), {}),
        (dict(participant_id=0, rt=RT, response=2 * UPPER - 1), {}),
        (dict(subj_idx=0, rt=RT * (2 * UPPER - 1)), {}),
        (dict(subj_idx=0, rt=RT * (2 * UPPER - 1), response=UPPER), {}),
        (dict(subjID=0, RT=RT, choice=UPPER + 1), {}),
        (dict(subject=0, rt=RT, response=np.where(UPPER, "Correct", "error ")), {}),
        (dict(subject=0, rt=RT, response=np.where(UPPER, "f", "j")), {"upper": "F"}),
        (dict(subject=0, rt=RT, response=1 - UPPER), {"upper": 0}),
    ],
)
def test_read_choice_rt_in_each_coding_gives_same_rows(columns, settings):
    rows = bm.read(pd.DataFrame(columns), "choice_rt", **settings).rows
    np.testing.assert_array_equal([rows["response"], rows["rt"]], [UPPER, RT])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (dict(response=UPPER + 1), "which one means upper with upper="),
        (dict(response=[1, 0, 0, 999]), r"missing=\{'response': (1|999)\}"),
        (dict(response=[1, 0, -1, 1]), r"missing=\{'response'"),
        (dict(rt=[0.5, -1, -1, 0.9]), r"missing=\{'rt'"),
        (dict(rt=[0.5, 999, 1, 0.9]), r"missing=\{'rt'"),
    ],
)
def test_read_choice_rt_with_ambiguous_codes_raises_data_error(columns, message):
    with pytest.raises(bm.DataError, match=message):
        bm.read(pd.DataFrame(dict(subject=0, rt=RT, response=UPPER) | columns), "choice_rt")


def test_read_hbayesdm_discounting_and_bandit_presets_maps_columns():
    table = pd.DataFrame(dict(subjID=1, choice=UPPER, **OFFERS))
    np.testing.assert_array_equal(bm.read(table, "intertemporal").rows["chose_later"], UPPER)
    # Without the preset's subject header, the meaning of `choice` is undefined.
    with pytest.raises(bm.DataError, match="chose_later"):
        bm.read(table.rename(columns={"subjID": "subject"}), "intertemporal")
    table = pd.DataFrame(dict(subjID=1, choice=[1, 2, 3, 4], gain=100, loss=[0, -250, 50, 0]))
    assert list(bm.read(table, "bandit").rows["reward"]) == [100, -150, 50, 100]


def test_read_hbayesdm_two_step_derives_state_from_second_choice():
    rows = bm.read(HBAYESDM_TWO_STEP, "two_step").rows
    assert (list(rows["state"]), list(rows["choice2"])) == ([0, 1, 1, 0], [1, 0, 1, 0])
    with pytest.raises(bm.DataError, match=r"'level2_choice', row 0: .*missing=\{'choice2': 0\}"):
        bm.read(HBAYESDM_TWO_STEP.assign(level2_choice=[0, 3, 4, 1]), "two_step")


def test_read_jspsych_logs_matches_tidy_file(shared):
    directory = shared / "nussenbaum2020"
    raw = bm.read(
        directory / "jspsych", "two_step", where={"practice_trial": "real"}, stage="trial_stage"
    )
    tidy = bm.datasets.nussenbaum2020(directory)
    tidy = tidy.without(tidy.subjects.index.difference(["sub5", "sub100", "sub116"]))
    assert list(raw.subjects.index) == list(tidy.subjects.index)
    np.testing.assert_array_equal(raw.rows.values, tidy.rows.values)
    np.testing.assert_allclose(
        raw.trials["rt1"].iloc[raw.order], tidy.trials["rt_1"].iloc[tidy.order], atol=1e-3
    )


def test_read_event_log_pairs_stages_and_rejects_unpaired_rows():
    log = pd.DataFrame(
        {
            "subject_id": "a",
            "trial_index": range(7),
            "phase": ["intro"] + ["test"] * 6,
            "stage": [None, 1, 2, 1, 2, 1, 2],
            "choice": [None, 1, 2, 2, 2, 1, 1],
            "transition": [None, None, "common", None, "common", None, "rare"],
            "reward": [None, None, 1, None, 0, None, 1],
        }
    )
    options = dict(where={"phase": "Test"}, stage="stage")
    rows = bm.read(log[::-1], "two_step", **options).rows
    np.testing.assert_array_equal(
        rows.values[:5].T, [[1, 0, 0, 1, 1], [2, 1, 1, 1, 0], [3, 0, 1, 0, 1]]
    )
    with pytest.raises(bm.DataError, match="row 4: a stage without its partner"):
        bm.read(log.drop(index=3), "two_step", **options)
    with pytest.raises(bm.DataError, match=r"row 0: .* where="):
        bm.read(log, "two_step", stage="stage")
    with pytest.raises(bm.DataError, match="never holds 'real'"):
        bm.read(log, "two_step", where={"phase": "real"}, stage="stage")


def test_read_with_several_errors_reports_all():
    table = pd.DataFrame(
        {"subject": "a", "trial": range(20), "choice1": [1, 2] * 10, "choice2": [1, 2] * 10}
    )
    table = table.assign(state=table["choice1"], reward=[0, 1] * 10).astype(object)
    for row, (name, value) in enumerate(
        dict(subject="", choice1=0, choice2=-1, reward=999, trial=5).items()
    ):
        table.loc[row, name] = value
    table.loc[9, "reward"] = "lots"
    subjects = pd.DataFrame({"subject": ["a"], "age": [None]})
    with pytest.raises(bm.DataError) as error:
        bm.read(table, "two_step", subjects=subjects, age_groups={"all": 0})
    for location in [
        "'subject', row 0",
        "'choice1', row 1",
        "'choice2', row 2",
        "'reward', row 3",
        "'trial', rows 4, 5",
        "'reward', row 9",
        "no age for a",
    ]:
        assert location in str(error.value)


def test_quality_with_outlying_subjects_matches_inspect_output(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "subject": np.repeat([f"s{index}" for index in range(20)], 200),
            "trial": [*range(200)] * 20,
        }
    )
    for name in ("choice1", "choice2", "reward"):
        table[name] = rng.integers(2, size=len(table))
    table["choice1"] *= table["subject"] != "s1"
    table["rt_1"] = np.where(table["subject"] == "s2", 90, 600)
    table["state"] = table["choice1"] ^ (
        rng.random(len(table)) < np.where(table["subject"] == "s3", 0.02, 0.3)
    )
    data = bm.read(table, "two_step")
    flags = data.quality()["flags"]
    assert flags[flags != ""].to_dict() == {"s1": "one_sided", "s2": "fast", "s3": "common"}
    assert "<td>one_sided</td>" in data._repr_html_()
    table.to_csv(tmp_path / "t.csv", index=False)
    output = CliRunner().invoke(app, ["inspect", str(tmp_path / "t.csv")]).output
    assert all(note in output for note in data.describe().notes[1:])
    assert "one_sided" in output


def test_datasets_with_public_files_give_subject_count_and_citation(shared):
    for data, subject_count, author in [
        (bm.datasets.cavanagh2011(shared / "cavanagh2011"), 14, "Cavanagh"),
        (bm.datasets.wood2005(shared / "wood2005"), 153, "Wood"),
        (bm.datasets.sro_retest(shared / "sro_retest"), 151, "Eisenberg"),
        (bm.datasets.sro_retest(shared / "sro_retest", "two_step"), 151, "Enkavi"),
    ]:
        assert len(data.subjects) == subject_count
        assert author in repr(data)
