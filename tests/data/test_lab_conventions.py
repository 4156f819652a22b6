"""Tests of the conventions of experiment software, and of the shapes of their tables."""

import pickle

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from lab_files import format_eprime_frame, make_trials, split_subjects, write_psychopy
from synthetic import assert_same_rows

import bayes_models as bm

BANDIT = make_trials("bandit")
CHOICE_RT = make_trials("choice_rt")
ITEMS = pd.DataFrame(
    {"item": ["Q1", "Q2", "Q3"], "amount_sooner": [20, 55, 31], "amount_later": [55, 60, 85]}
).assign(delay_later=[7, 117, 30])
ANSWERS = pd.DataFrame({"subject": ["R_a", "R_b"], "Q2": [0, 1], "Q1": [1, 1], "Q3": [None, 0]})
LONG_ANSWERS = pd.concat([ITEMS, ITEMS], ignore_index=True).assign(
    subject=np.repeat(["R_a", "R_b"], 3), chose_later=[1, 0, None, 1, 1, 0]
)


def write_csv(table, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False, **options)
    return path


def assert_reads_as(source, expected, task, **options):
    actual = bm.read(source, task, **options)
    assert_same_rows(actual, bm.read(expected, task))
    return actual


@pytest.mark.parametrize("template", ["[{}]", "[np.float64({})]", '["{}"]', "[u'{}']"])
def test_read_bracketed_lists_matches_plain_values(template):
    table = CHOICE_RT.assign(**CHOICE_RT[["response", "rt"]].map(template.format))
    table.loc[2, ["response", "rt"]] = "[]"
    expected = CHOICE_RT.assign(**CHOICE_RT[["response", "rt"]].drop(index=2))
    assert_reads_as(table, expected, "choice_rt")


def test_read_lists_of_several_keys_needs_confirmation():
    table = CHOICE_RT.assign(**CHOICE_RT[["response", "rt"]].map("[{}, 1]".format))
    with pytest.raises(bm.DataError, match=r"several responses.*confirm=\{'response': 'first'\}"):
        bm.read(table, "choice_rt")
    assert_reads_as(table, CHOICE_RT, "choice_rt", confirm={"response": "first"})


def test_read_psychopy_with_aborted_run_names_that_file(tmp_path):
    write_psychopy(BANDIT, tmp_path)
    (tmp_path / "s04.csv").write_text(
        "welcome.keys,participant,psychopyVersion,\nspace,s04,2024.2,\n"
    )
    data = assert_reads_as(tmp_path, BANDIT, "bandit")
    assert "1 file of PsychoPy without a trial of this task: s04.csv." in data.notes
    assert "6 rows of other screens set aside." in data.notes


def test_read_files_with_default_participant_uses_file_names(tmp_path):
    for subject_id, trials in split_subjects(BANDIT).items():
        write_csv(trials.assign(participant="001"), tmp_path / f"{subject_id}.csv")
    assert_reads_as(tmp_path, BANDIT, "bandit")


def test_read_files_with_headers_that_differ_only_in_case_keeps_both(tmp_path):
    for subject_id, trials in split_subjects(BANDIT).items():
        write_csv(trials.assign(Reward=1), tmp_path / f"{subject_id}.csv")
    assert "Reward" in assert_reads_as(tmp_path, BANDIT, "bandit").trials


def test_read_logs_with_same_id_and_no_numbers_raises_data_error(tmp_path):
    for index, trials in enumerate(split_subjects(BANDIT).values()):
        log = trials.assign(subject=min(index, 1), onset=trials.index, duration=1)
        write_csv(log, tmp_path / f"{index}.csv")
    with pytest.raises(bm.DataError, match=r"2\.csv.*an earlier file has the same subject"):
        bm.read(tmp_path, "bandit")


def test_read_jspsych_rows_orders_by_trial_index_and_drops_other_screens():
    trials = BANDIT.drop(columns="trial").assign(
        trial_index=2 * BANDIT["trial"], trial_type="slots"
    )
    screens = trials[["subject"]].assign(trial_index=trials["trial_index"] - 1, trial_type="text")
    assert_reads_as(pd.concat([trials, screens])[::-1], BANDIT, "bandit")
    with pytest.raises(bm.DataError, match="50% of the rows have no choice"):
        bm.read(pd.concat([trials, screens]).assign(trial_type="text"), "bandit")


def test_read_log_with_shuffled_condition_numbers_keeps_row_order():
    log = BANDIT.drop(columns="trial").assign(psychopyVersion="2024.2")
    assert_reads_as(log.assign(trial_number=25 - BANDIT["trial"]), BANDIT, "bandit")


def test_read_inquisit_with_answered_instructions_needs_filter():
    log = CHOICE_RT.rename(columns={"rt": "latency"}).assign(trialcode="dots")
    instructions = log[log["trial"] == 1].assign(trial=0, trialcode="instructions", response=1)
    log = pd.concat([instructions, log])
    with pytest.raises(bm.DataError, match=r"where=\{'trialcode': 'dots'\}"):
        bm.read(log, "choice_rt", columns={"rt": "latency"})
    assert_reads_as(
        log, CHOICE_RT, "choice_rt", columns={"rt": "latency"}, where={"trialcode": "dots"}
    )


def test_read_eprime_gives_trials_the_attributes_of_their_block(tmp_path):
    frames = ["*** Header Start ***\nLevelName: Session\nLevelName: Block\nSubject: 7\n"]
    frames.append("*** Header End ***\n")
    for procedure, rts in {"PracProc": [900], "MainProc": [510, 620]}.items():
        trials = [{"Procedure": "TrialProc", "Dots.ACC": 1, "Dots.RT": rt} for rt in rts]
        frames += [format_eprime_frame(3, trial) for trial in trials]
        frames.append(format_eprime_frame(2, {"Procedure": procedure, "Coherence": len(rts)}))
    frames.append(format_eprime_frame(1, {"Age": 71}))
    (path := tmp_path / "dots-7-1.txt").write_text("".join(frames), "utf-16")
    options = dict(columns={"response": "Dots.ACC", "rt": "Dots.RT"}, rt_unit="ms")
    with pytest.raises(bm.DataError, match=r"row 7: .*where=\{'Procedure\[Block\]': 'mainproc'\}"):
        bm.read(path, "choice_rt", **options)
    data = bm.read(path, "choice_rt", where={"Procedure[Block]": "MainProc"}, **options)
    assert list(data.rows["rt"]) == [0.51, 0.62]
    assert data.subjects.loc["7", ["age", "Coherence"]].tolist() == [71, 2]
    with pytest.raises(bm.DataError, match=r"no column 'response'.*Dots\.ACC"):
        bm.read(path, "choice_rt")
    path.write_text("".join(frames)[:-25], "utf-16")
    with pytest.raises(bm.DataError, match="cut short: the frame at line"):
        bm.read(path, "choice_rt", **options)


def test_read_bids_root_finds_task_runs_and_participants(tmp_path):
    expected = CHOICE_RT.assign(subject="sub-" + CHOICE_RT["subject"])
    for (subject_id, run), rows in expected.groupby(["subject", (expected["trial"] > 12) + 1]):
        prefix = f"{subject_id}/ses-1/func/{subject_id}_ses-1_task"
        events = rows[["response", "rt"]].assign(onset=rows["trial"], duration="n/a")
        write_csv(events, tmp_path / f"{prefix}-dots_run-{run}_events.tsv", sep="\t")
        write_csv(events[["onset"]], tmp_path / f"{prefix}-rest_run-{run}_events.tsv", sep="\t")
        (tmp_path / f"{prefix}-dots_run-{run}_bold.json").write_text('{"RepetitionTime": 2}')
    subjects = pd.DataFrame({"participant_id": expected["subject"].unique(), "age": [20, 50, 70]})
    write_csv(subjects, tmp_path / "participants.tsv", sep="\t")
    data = assert_reads_as(tmp_path, expected, "choice_rt")
    assert list(data.subjects["age"]) == [20, 50, 70]
    write_csv(events, tmp_path / f"{prefix}-stroop_events.tsv", sep="\t")
    with pytest.raises(bm.DataError, match="several tasks: dots, stroop"):
        bm.read(tmp_path, "choice_rt")


def test_read_directory_ignores_subjects_table_and_copies_in_other_formats(tmp_path):
    for subject_id, trials in split_subjects(BANDIT).items():
        write_csv(trials, tmp_path / f"{subject_id}.csv")
        trials.to_json(tmp_path / f"{subject_id}.json", orient="records")
    subjects = write_csv(
        BANDIT[["subject"]].drop_duplicates().assign(age=30), tmp_path / "ages.csv"
    )
    data = assert_reads_as(tmp_path, BANDIT, "bandit", subjects=subjects)
    assert data.notes[0].startswith("3 files not read")


def test_read_wide_questionnaire_matches_long_table():
    data = assert_reads_as(ANSWERS.assign(age=[20, 70]), LONG_ANSWERS, "intertemporal", items=ITEMS)
    assert list(data.subjects["age"]) == [20, 70]
    without_ids = bm.read(ANSWERS.drop(columns="subject"), "intertemporal", items=ITEMS)
    assert list(without_ids.subjects.index) == ["1", "2"]


@pytest.mark.parametrize("layout", ["csv", "xlsx", "legacy"])
def test_read_qualtrics_export_with_choice_texts_matches_long_table(layout, tmp_path):
    items = ITEMS.assign(sooner=ITEMS["amount_sooner"].map("${} today".format))
    items["later"] = ITEMS["amount_later"].map("${} later".format)
    answers = ANSWERS.rename(columns={"subject": "ResponseId"}).assign(Status="IP Address")
    for item in items.itertuples():
        answers[item.item] = answers[item.item].map({0: item.sooner, 1: item.later})
    texts = dict.fromkeys(answers, "Which do\nyou prefer?") | {"ResponseId": "Response ID"}
    import_ids = [dict.fromkeys(answers, '{"ImportId":"QID1"}')] if layout == "csv" else []
    preview = answers[:1].assign(ResponseId="R_c", Status="Survey Preview")
    table = pd.concat([pd.DataFrame([texts, *import_ids]), preview, answers])
    path = tmp_path / ("t.xlsx" if layout == "xlsx" else "t.csv")
    table = table.rename(columns={"ResponseId": "V1"}) if layout == "legacy" else table
    table.to_excel(path, index=False) if layout == "xlsx" else write_csv(table, path)
    assert_reads_as(path, LONG_ANSWERS, "intertemporal", items=items)


@pytest.mark.parametrize(
    ("answers", "items", "message"),
    [
        (ANSWERS.drop(columns="Q3"), ITEMS, "no column 'Q3'"),
        (ANSWERS, ITEMS.assign(item="Q1"), "each item needs the header of its own column"),
        (ANSWERS.assign(subject="R_a"), ITEMS, "R_a has more than one row of answers"),
        (ANSWERS.assign(Q2=[0, 7]), ITEMS, r"row 1 \(Q2\): .*3 codes"),
        (ANSWERS, ITEMS.assign(sooner=0, later=2), "'1' is not one of this item's answers"),
    ],
)
def test_read_invalid_questionnaire_names_the_cause(answers, items, message):
    with pytest.raises(bm.DataError, match=message):
        bm.read(answers, "intertemporal", items=items)


@pytest.mark.parametrize(
    "texts",
    [
        ["$1,000", "-$5", "$20"],
        ["$1,000.00", "($5.00)", " $ 20.00"],
        ["1.000,00 €", "-5,00 €", "20,00\u00a0€"],
        ["CHF 1'000", "CHF -5", "20"],
    ],
)
def test_read_amounts_with_currency_gives_numbers(texts):
    table = pd.DataFrame({"subject": "a", "trial": [1, 2, 3], "choice": [1, 2, 1], "reward": texts})
    assert list(bm.read(table, "bandit").rows["reward"]) == [1000, -5, 20]


@pytest.mark.parametrize(
    ("text", "message"), [("€5", "several currencies"), ("50¢", "'50¢' cannot")]
)
def test_read_amounts_in_two_units_raises_data_error(text, message):
    table = pd.DataFrame(
        {"subject": "a", "trial": [1, 2], "choice": [1, 2], "reward": ["$1", text]}
    )
    with pytest.raises(bm.DataError, match=message):
        bm.read(table, "bandit")


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_read_labelled_file_uses_labels_and_declared_missing_values(suffix, tmp_path):
    expected = CHOICE_RT.assign(**CHOICE_RT[["response", "rt"]].drop(index=2))
    missing_code = 9 if suffix == "sav" else "a"
    table = expected.assign(response=1 - expected["response"]).astype({"response": object})
    table.loc[2, "response"] = missing_code
    table = table.infer_objects()
    subjects = pd.DataFrame({"subject": table["subject"].unique(), "arm": [2, 1, 2]})
    subjects = subjects.assign(mood=[1, 3, 5], score=[12, missing_code, 15])
    labels = {
        "response": {0: "Correct", 1: "Error"},
        "arm": {1: "younger", 2: "older"},
        "mood": {1: "low", 5: "high"},
    }
    write_file = getattr(pyreadstat, f"write_{suffix}")
    keyword = "missing_ranges" if suffix == "sav" else "missing_user_values"
    for name, frame in {"trials": table, "subjects": subjects}.items():
        codes = {column: [missing_code] for column in ("response", "score") if column in frame}
        path = tmp_path / f"{name}.{suffix}"
        write_file(frame, path, variable_value_labels=labels, **{keyword: codes})
    data = assert_reads_as(tmp_path / f"trials.{suffix}", expected, "choice_rt", subjects=path)
    assert list(data.subjects["arm"]) == ["older", "younger", "older"]
    assert list(data.subjects["arm"].cat.categories) == ["younger", "older"]
    assert list(data.subjects["mood"]) == [1, 3, 5]
    np.testing.assert_array_equal(data.subjects["score"], [12, np.nan, 15])


def test_read_spss_with_labelled_miss_code_needs_declaration(tmp_path):
    table = BANDIT.assign(choice=BANDIT["choice"].mask(BANDIT.index % 4 == 0, 4))
    labels = {"choice": {1: "A", 2: "B", 3: "C", 4: "No response"}}
    pyreadstat.write_sav(table, tmp_path / "t.sav", variable_value_labels=labels)
    with pytest.raises(bm.DataError, match="no response"):
        bm.read(tmp_path / "t.sav", "bandit")
    for code in (4, "no response"):
        actual = bm.read(tmp_path / "t.sav", "bandit", missing={"choice": code})
        assert_same_rows(actual, bm.read(table, "bandit", missing=4))


def test_read_one_subject_without_id_and_fit_names_fit_each(tmp_path):
    expected = BANDIT[BANDIT["subject"] == "s01"]
    table = expected.drop(columns="subject").assign(block=expected["trial"] // 13)
    data = assert_reads_as(write_csv(table, tmp_path / "s01.csv"), expected, "bandit")
    with pytest.raises(bm.DataError, match=r"one person \(s01\).*bm\.fit_each"):
        bm.fit(bm.models.DeltaRule(), data)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CHOICE_RT.rename(columns={"subject": "ID"}).sort_values("trial"), "'ID' may distinguish"),
        (CHOICE_RT.rename(columns={"subject": "sujet"}).drop(columns="trial"), "'sujet' may"),
        (CHOICE_RT.drop(columns="subject"), "these numbers repeat"),
    ],
)
def test_read_several_subjects_without_subject_column_raises_data_error(table, message, tmp_path):
    path = write_csv(table, tmp_path / "t.csv")
    with pytest.raises(bm.DataError, match=message):
        bm.read(path, "choice_rt")
    assert len(bm.read(path, "choice_rt", confirm={"subject": True}).subjects) == 1


@pytest.mark.parametrize("options", [dict(sep=" "), dict(sep=";", decimal=","), dict(sep=",")])
@pytest.mark.parametrize("first_line", ["", "Dots study\n"])
def test_read_file_without_header_needs_header(options, first_line, tmp_path):
    path = tmp_path / "t.txt"
    path.write_text(first_line + CHOICE_RT.to_csv(index=False, header=False, **options))
    with pytest.raises(bm.DataError, match=r"no header.*its 4 columns in order with header="):
        bm.read(path, "choice_rt")
    assert_reads_as(path, CHOICE_RT, "choice_rt", header=list(CHOICE_RT))
    with pytest.raises(bm.DataError, match=r"header= has 6 names, but the rows of t\.txt have 4"):
        bm.read(path, "choice_rt", header=list("abcdef"))


def test_read_workbook_without_header_matches_dataframe(tmp_path):
    CHOICE_RT.to_excel(tmp_path / "t.xlsx", index=False, header=False)
    assert_reads_as(tmp_path / "t.xlsx", CHOICE_RT, "choice_rt", header=list(CHOICE_RT))


@pytest.mark.parametrize(
    "where",
    [
        {"phase": lambda phase: "prac" not in phase},
        {"number": lambda number: number > 3},
        lambda rows: rows["phase"] != "practice",
        lambda rows: (rows["number"] > 3) & (rows["trial"] > 3),
    ],
)
def test_read_with_filter_function_keeps_matching_rows(where, tmp_path):
    phases = np.select([BANDIT["trial"] <= 3, BANDIT["trial"] > 20], ["practice", ""], "test")
    table = BANDIT.assign(phase=phases).rename(columns={"trial": "number"})
    options = dict(columns={"trial": "number"}, where=where)
    path = write_csv(table, tmp_path / "t.csv")
    data = assert_reads_as(path, BANDIT[BANDIT["trial"] > 3], "bandit", **options)
    assert "0x" not in data.notes[0]
    assert pickle.loads(pickle.dumps(data)).notes == data.notes


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (lambda rows: rows["phase"] != "practice", "KeyError: 'phase'"),
        (lambda rows: rows[rows["trial"] > 3], "True or False for each row"),
        (lambda rows: rows["trial"], "True or False for each row"),
        ({"trial": lambda number: number < 0}, "No row"),
    ],
)
def test_read_with_invalid_filter_function_raises_data_error(where, message):
    with pytest.raises(bm.DataError, match=message):
        bm.read(BANDIT, "bandit", where=where)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"version https://git-lfs.github.com/spec/v1\n", "pointer of Git LFS"),
        ("t.csv", b"\n<!DOCTYPE html>\n<html>", "web page"),
        ("t.csv", b"PK\x03\x04\x14", "workbook or a ZIP archive"),
        ("t.csv", b"", "is empty"),
        ("t.csv", b"subject,rt,response\na,1,1\na,1,5,0\n", "row 3: .*cause is not known"),
        ("t.csv", b"subject,rt,response\na,1\na,1,0\n", "row 2: .*Complete those rows"),
        ("t.edat2", b"\xd0\xcf\x11\xe0", r"E-Prime's closed format.*\.txt log"),
        ("t.psydat", b"\x80\x04", "can run code"),
        ("t.mat", b"# Created by Octave 9", "Octave's text format"),
        ("t.rds", b"not serialised", "cause is not known"),
    ],
)
def test_read_unreadable_file_states_cause_without_guessing(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(bm.DataError, match=f"{name}.*{message}") as error:
        bm.read(tmp_path / name, "choice_rt")
    assert "cut short" not in str(error.value)
    assert "damaged" not in str(error.value)


def test_read_text_with_workbook_suffix_and_repeated_headers_matches_dataframe(tmp_path):
    notes = pd.DataFrame([["a", "b"]] * len(BANDIT), columns=["note", "note"])
    table = pd.concat([BANDIT, BANDIT["subject"], notes], axis=1)
    data = assert_reads_as(write_csv(table, tmp_path / "t.xls", sep="\t"), BANDIT, "bandit")
    assert list(data.subjects) == ["note (column 6)", "note (column 7)"]
