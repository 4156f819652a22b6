"""Tests that ambiguous input raises an error whose suggested keyword resolves it."""

import ast
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest
from helpers import Level, Measurement
from synthetic import (
    TRIAL_MAKERS,
    assert_same_rows,
    make_bandit_trials,
    make_choice_rt_trials,
    make_frame,
    make_intertemporal_trials,
)

import bayes_models as bm
from bayes_models.tasks.sentinels import find_sentinels


def extract_keyword(error, keyword):
    """Return the first value that `error` suggests for `keyword`, as keyword arguments."""
    literal = re.search(rf"{keyword}=(\{{.*?\}}|\w+)", str(error.value))[1]
    return {keyword: ast.literal_eval(literal)}


def make_measurements(**columns):
    trials = make_frame(12, 10).assign(y=np.random.default_rng(0).normal(size=120))
    return trials.assign(**columns)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*range(18, 66), 999], [999]),
        ([*range(18, 66), 99, -99], [-99, 99]),
        ([*range(60, 91), 99], []),
        ([*range(1, 2000)], []),
        ([*range(300, 2000), *[999] * 30], [999]),
        ([*range(-2500, 200, 50), -999], [-999]),
        ([*range(10, 31), -1], [-1]),
        ([-1, 0, 1] * 5, []),
        ([0, 99] * 20, []),
        ([0] * 40 + [999], [999]),
        ([*range(31), -9], [-9]),
        ([*range(-30, 31)], []),
    ],
)
def test_find_sentinels_with_outlying_codes_flags_only_those(values, expected):
    assert find_sentinels(np.array(values, float)) == expected


@pytest.mark.parametrize("code", [999, -99, 9999, -999])
@pytest.mark.parametrize(
    ("task", "column"),
    [
        ("bandit", "reward"),
        ("bandit", "trial"),
        ("intertemporal", "amount_later"),
        ("intertemporal", "amount_sooner"),
        ("intertemporal", "delay_later"),
        ("intertemporal", "rt"),
        ("choice_rt", "rt"),
        ("two_step", "reward"),
        ("dynamic", "reward"),
    ],
)
def test_read_with_sentinel_names_value_and_row(task, column, code):
    trials = TRIAL_MAKERS[task]()
    trials.loc[17, column] = code
    with pytest.raises(bm.DataError, match=rf"'{column}', row 17: .*{code}"):
        bm.read(trials, task)


def test_read_with_sentinel_accepts_either_suggested_keyword(tmp_path):
    trials = make_bandit_trials()
    trials.loc[17, "reward"] = -999
    with pytest.raises(bm.DataError) as error:
        bm.read(trials, "bandit")
    assert np.isnan(
        bm.read(trials, "bandit", **extract_keyword(error, "missing")).rows["reward"][17]
    )
    confirmed = bm.read(trials, "bandit", **extract_keyword(error, "confirm"))
    confirmed.write(tmp_path / "trials.csv")
    assert bm.read(tmp_path / "trials.csv", "bandit").rows["reward"][17] == -999


def test_read_with_sentinel_in_loss_names_that_column():
    trials = make_bandit_trials().rename(columns={"reward": "gain"})
    trials["loss"] = np.where(trials.index == 3, 999, 50 * (trials["trial"] % 3))
    with pytest.raises(bm.DataError, match="'loss', row 3: 999"):
        bm.read(trials, "bandit")


def test_read_with_sentinel_on_missed_trial_succeeds():
    trials = make_bandit_trials().astype({"choice": float})
    trials.loc[17, ["choice", "reward"]] = [np.nan, -999]
    assert np.isnan(bm.read(trials, "bandit").rows["reward"][17])


@pytest.mark.parametrize("value", [999, -99, 0, -1, 1985])
def test_build_with_impossible_age_requires_confirmation(value):
    trials = make_measurements()
    trials.loc[trials["subject"] == "s03", "age"] = value
    data = bm.read(trials, Measurement)
    bm.build(Level(), data)  # An unused column is not validated.
    with pytest.raises(bm.DataError, match=f"'age', for s03: {value} ") as error:
        bm.build(Level(), data, effects="age")
    confirmed = bm.read(trials, Measurement, **extract_keyword(error, "confirm"))
    assert "level ~ age" in bm.build(Level(), confirmed, effects="age").coords["term"]


def test_build_with_sentinel_in_trial_covariate_or_group_raises_data_error():
    trials = make_measurements(theta=np.linspace(-2, 2, 120))
    trials.loc[5, "theta"] = -999
    trials.loc[trials["subject"].isin(["s01", "s02"]), "age_group"] = "unknown"
    data = bm.read(trials, Measurement)
    with pytest.raises(bm.DataError, match="'theta', for s01: -999"):
        bm.build(Level(), data, effects="theta")
    with pytest.raises(bm.DataError, match="'age_group', for s01, s02: 'unknown'"):
        bm.build(Level(), data, "age_group")


@pytest.mark.parametrize("column", ["age", "age_group"])
def test_read_with_birthday_keeps_first_value_between_subjects(column):
    trials = make_measurements(session=lambda frame: 1 + (frame["trial"] > 5))
    expected = bm.read(trials, Measurement).subjects[column]
    is_later = (trials["subject"] == "s01") & (trials["session"] == 2)
    trials.loc[is_later, ["age", "age_group"]] = [21, "older"]
    data = bm.read(trials.sample(frac=1, random_state=0), Measurement)
    assert list(data.subjects[column]) == list(expected)


def test_read_with_crossover_in_one_group_keeps_dose_within_subjects():
    trials = make_measurements()
    trials["dose"] = 10 * ((trials["trial"] > 5) & (trials["age_group"] == "older"))
    assert "dose" not in bm.read(trials, Measurement).subjects


def test_build_with_age_mistyped_on_one_row_raises_data_error():
    trials = make_measurements()
    trials.loc[0, "age"] = 42
    with pytest.raises(bm.DataError, match="'age' has one value for each subject, except for s01"):
        bm.build(Level(), bm.read(trials, Measurement), effects="age")


@pytest.mark.parametrize(
    ("names", "label", "period"),
    [
        ("123", "timeout", 3),
        ("123", "No Response", 3),
        ("123", "44", 50),
        ("123", "4", 1000),
        ("123", "-1", 3),
        ("123", "9", 4),
        ("fjk", "space", 9),
        ("abc", "x", 15),
        (["left", "right", "centre"], "rigth", 50),
        (["left", "right", "centre"], "miss", 5),
    ],
)
def test_read_with_unexpected_label_accepts_suggested_missing(names, label, period):
    trials = make_bandit_trials()
    trials["choice"] = np.array(list(names), object)[trials["choice"] - 1]
    is_unexpected = trials.index % period == 2
    expected = bm.read(trials.assign(choice=trials["choice"].mask(is_unexpected)), "bandit")
    trials.loc[is_unexpected, "choice"] = label
    with pytest.raises(bm.DataError, match=f"(?i)'choice', rows? 2.*{label}") as error:
        bm.read(trials, "bandit")
    assert_same_rows(bm.read(trials, "bandit", **extract_keyword(error, "missing")), expected)


def test_read_with_rare_option_succeeds_with_option_count():
    trials = make_bandit_trials()
    trials.loc[2, "choice"] = 4
    assert bm.read(trials, "bandit", options=4).rows["choice"][2] == 3


def test_read_with_header_similar_to_options_names_it():
    trials = make_bandit_trials().assign(n_options=4)
    with pytest.raises(bm.DataError, match="options='n_options'"):
        bm.read(trials, "bandit")
    assert bm.read(trials, "bandit", options="n_options").rows["n_options"][0] == 4


def test_read_with_header_similar_to_custom_optional_column_raises_data_error():
    class Staked(Measurement):
        columns = (*Measurement.columns, bm.Number("stake", required=False))

    with pytest.raises(bm.DataError, match=r"columns=\{'stake': 'stakes'\}"):
        bm.read(make_measurements(stakes=5), Staked)


def test_read_with_one_subject_in_other_labels_raises_data_error():
    trials = make_bandit_trials()
    trials.loc[trials["subject"] == "s04", "choice"] += 1
    with pytest.raises(bm.DataError, match="4 "):
        bm.read(trials, "bandit")


@pytest.mark.parametrize(
    "header", ["sooner_delay", "delay_soner", "SS_delay", "delay_sooner_days", "t1", "time_early"]
)
def test_read_with_header_similar_to_delay_sooner_accepts_suggested_columns(header):
    trials = make_intertemporal_trials()
    renamed = trials.rename(columns={"delay_sooner": header})
    with pytest.raises(bm.DataError, match=header) as error:
        bm.read(renamed, "intertemporal")
    actual = bm.read(renamed, "intertemporal", **extract_keyword(error, "columns"))
    assert_same_rows(actual, bm.read(trials, "intertemporal"))
    confirmed = bm.read(renamed, "intertemporal", **extract_keyword(error, "confirm"))
    assert not confirmed.rows["delay_sooner"].any()


@pytest.mark.parametrize("sign", [1, -1])
def test_read_with_reversed_choice_code_accepts_suggested_later(sign):
    trials = make_intertemporal_trials()
    trials[["amount_later", "amount_sooner"]] *= sign
    trials["chose_later"] ^= sign < 0
    reversed_trials = trials.assign(chose_later=1 - trials["chose_later"])
    with pytest.raises(bm.DataError) as error:
        bm.read(reversed_trials, "intertemporal")
    actual = bm.read(reversed_trials, "intertemporal", **extract_keyword(error, "later"))
    assert_same_rows(actual, bm.read(trials, "intertemporal"))


def test_read_with_counterbalanced_choice_code_names_the_subjects():
    trials = make_intertemporal_trials(trial_count=100)
    trials["chose_later"] ^= trials["subject"].isin(["s02", "s05"])
    with pytest.raises(bm.DataError, match="for s02, s05, the option labelled 1"):
        bm.read(trials, "intertemporal")


@pytest.mark.parametrize("variant", ["S01", "s1", "s_01", "ｓ01", "NA", "nan", "None"])  # noqa: RUF001
def test_read_with_ambiguous_id_requires_confirmation(variant):
    trials = make_bandit_trials()
    trials.loc[30:59, "subject"] = variant
    with pytest.raises(bm.DataError, match=variant) as error:
        bm.read(trials, "bandit")
    assert len(bm.read(trials, "bandit", **extract_keyword(error, "confirm")).subjects) == 9


def test_read_with_two_spellings_of_a_number_raises_data_error():
    trials = pd.DataFrame({"subject": ["7", "7", "7.0", "7.0"], "y": [0.1, 0.2, 0.3, 0.4]})
    with pytest.raises(bm.DataError, match=r"'7' and '7\.0'"):
        bm.read(trials, Measurement)


def test_read_with_two_unicode_forms_gives_one_subject():
    forms = [unicodedata.normalize(form, "José") for form in ("NFC", "NFD")]
    data = bm.read(pd.DataFrame({"subject": forms * 2, "y": [0.1, 0.2, 0.3, 0.4]}), Measurement)
    assert list(data.subjects.index) == forms[:1]


def test_fit_joint_with_ids_in_other_case_raises_data_error():
    trials = make_measurements()
    other = trials.assign(y=-trials["y"], subject=trials["subject"].replace("s02", "S02"))
    pairs = {
        name: (Level(), bm.read(table, Measurement))
        for name, table in [("a", trials), ("b", other)]
    }
    with pytest.raises(bm.DataError, match="'S02' and 's02'"):
        bm.fit_joint(pairs)


@pytest.mark.parametrize("dropped", [[], ["trial"], ["rt"], ["trial", "rt"]])
@pytest.mark.parametrize("row_count", [60, 480])
def test_read_with_repeated_rows_requires_confirmation(dropped, row_count):
    trials = make_intertemporal_trials().drop(columns=dropped)
    doubled = pd.concat([trials, trials[:row_count]]).sample(frac=1, random_state=0)
    with pytest.raises(bm.DataError, match=r"duplicate trials: .* s01") as error:
        bm.read(doubled, "intertemporal")
    confirmed = bm.read(doubled, "intertemporal", **extract_keyword(error, "confirm"))
    assert len(confirmed.rows) == 480 + row_count


def test_read_with_repeated_block_raises_data_error():
    trials = make_choice_rt_trials().drop(columns="trial")
    with pytest.raises(bm.DataError, match=r"duplicate trials: .* s01"):
        bm.read(pd.concat([trials, trials[10:25]]), "choice_rt")


def test_read_with_coarse_rts_finds_no_duplicates():
    trials = make_choice_rt_trials(subject_count=20, trial_count=1000).drop(columns="trial")
    assert len(bm.read(trials.round({"rt": 1}), "choice_rt").rows) == 20_000


def test_read_hbayesdm_layout_with_every_row_twice_raises_data_error():
    trials = make_bandit_trials().rename(columns={"subject": "subjID", "reward": "outcome"})
    with pytest.raises(bm.DataError, match="duplicate trials"):
        bm.read(pd.concat([trials, trials]).drop(columns="trial"), "bandit")


@pytest.mark.parametrize("pattern", ["sub-{}_task-cards_run-{}_events.tsv", "{}_session{}.tsv"])
def test_read_with_a_file_for_each_run_joins_a_subjects_runs(tmp_path, pattern):
    trials = make_bandit_trials().assign(session=lambda frame: 1 + (frame["trial"] > 30))
    trials["trial"] = (trials["trial"] - 1) % 30 + 1
    for (subject, session), run in trials.groupby(["subject", "session"]):
        run = run.drop(columns=["subject", "session"])
        run.to_csv(tmp_path / pattern.format(subject, session), sep="\t", index=False)
    trials["subject"] = [
        pattern.format(subject_id, 1).partition("_")[0] for subject_id in trials["subject"]
    ]
    assert_same_rows(bm.read(tmp_path, "bandit"), bm.read(trials, "bandit"))


def test_read_with_a_copied_file_raises_data_error(tmp_path):
    trials = make_bandit_trials().drop(columns="subject")
    for name, rows in [("ann", trials[:60]), ("ann_copy", trials[:60]), ("bo", trials[60:120])]:
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    with pytest.raises(bm.DataError, match=r"ann_copy\.csv.*same trials as another"):
        bm.read(tmp_path, "bandit")


@pytest.mark.parametrize("row_count", [60, 30])
@pytest.mark.parametrize(("unit", "factor"), [("s", 1000), ("ms", 0.001)])
def test_read_with_one_subject_in_another_rt_unit_raises_data_error(unit, factor, row_count):
    trials = make_choice_rt_trials()
    trials["rt"] *= {"s": 1, "ms": 1000}[unit] * np.where(trials.index < row_count, factor, 1)
    with pytest.raises(bm.DataError, match=r"rows 0, 1, .*one unit for everyone"):
        bm.read(trials, "choice_rt", rt_unit=unit)


@pytest.mark.parametrize(
    ("column", "practice", "real"),
    [
        ("phase", "Practice", "test"),
        ("block_name", "prac_1", "main"),
        ("is_practice", True, False),
        ("practice", 1, 0),
        ("practice", "yes", None),
        ("part", "training", "task"),
    ],
)
def test_read_with_practice_trials_accepts_either_suggested_keyword(column, practice, real):
    trials = make_choice_rt_trials()
    is_practice = trials["trial"] <= 5
    trials[column] = np.where(is_practice, practice, real)
    with pytest.raises(bm.DataError, match=f"'{column}', rows 0, 1") as error:
        bm.read(trials, "choice_rt")
    actual = bm.read(trials, "choice_rt", **extract_keyword(error, "where"))
    assert_same_rows(actual, bm.read(trials[~is_practice], "choice_rt"))
    assert len(bm.read(trials, "choice_rt", **extract_keyword(error, "confirm")).rows) == 480


def test_read_with_group_called_training_succeeds():
    trials = make_choice_rt_trials()
    trials["arm"] = np.where(trials["age_group"] == "older", "training", "control")
    assert set(bm.read(trials, "choice_rt").subjects["arm"]) == {"training", "control"}


@pytest.mark.parametrize(
    ("labels", "declared", "expected"),
    [
        (["yes", "no"], None, [1, 0]),
        (["yes", "yes"], None, [1, 1]),
        ([True, False], None, [1, 0]),
        ([2, 1], None, [1, 0]),
        (["accept", "reject"], ("reject", "Accept"), [1, 0]),
        (["accept", "reject"], None, None),
        ([1, 1], None, None),
    ],
)
def test_choice_codes_labels_by_direction_or_marks_them_undirected(labels, declared, expected):
    class Gamble(bm.Task):
        ordered = False
        columns = (bm.Choice("accepted", labels=declared),)

    rows = bm.read(pd.DataFrame({"subject": "s1", "accepted": labels}), Gamble).rows
    assert ("accepted" in rows.undirected) == (expected is None)
    assert expected is None or list(rows["accepted"]) == expected
