"""Run each call in the manual's table of software, on simulated files of that software."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
from lab_files import (
    make_trials,
    prepare_for_r,
    save_matlab_vectors,
    write_eprime,
    write_psychopy,
    write_subject_files,
)
from synthetic import assert_same_rows

import bayes_models as bm

PAGE = (Path(__file__).parents[2] / "docs" / "data.md").read_text("utf-8")
CALLS = dict(re.findall(r"^\| ([\w -]+) \| `(bm\.read\(.*\))` \|$", PAGE, re.MULTILINE))
BANDIT = make_trials("bandit")
CHOICE_RT = make_trials("choice_rt")
MILLISECONDS = CHOICE_RT.assign(rt=(1000 * CHOICE_RT["rt"]).round().astype(int))
SUBJECTS = pd.DataFrame({"subject": BANDIT["subject"].unique(), "age": [20.0, 45.0, 70.0]})


def make_directory(name):
    Path(name).mkdir(parents=True, exist_ok=True)
    return Path(name)


def prepare_psychopy():
    table = CHOICE_RT.assign(response=np.where(CHOICE_RT["response"], "j", "f"))
    headers = {"response": "key_resp.keys", "rt": "key_resp.rt"}
    write_psychopy(table.rename(columns=headers), make_directory("psychopy/data"))
    return CHOICE_RT.assign(trial=CHOICE_RT["trial"] - 1)


def prepare_jspsych():
    def save_log(trials, path):
        trials = trials.assign(task="dots", correct=trials["response"] == 1, response="j")
        path.write_text(json.dumps([{"rt": 4100, "response": " "}, *trials.to_dict("records")]))

    write_subject_files(".json", save_log, MILLISECONDS, make_directory("jspsych"))
    return CHOICE_RT


def prepare_eprime():
    table = MILLISECONDS.rename(columns={"response": "Dots.ACC", "rt": "Dots.RT"})
    write_eprime(table, make_directory("eprime"))
    return CHOICE_RT


def prepare_inquisit():
    log = MILLISECONDS.rename(columns={"response": "correct", "rt": "latency", "trial": "trialnum"})
    log = pd.concat([log[:4].assign(blockcode="practice"), log.assign(blockcode="test")])
    path = make_directory("inquisit") / "dots_raw.iqdat"
    log.assign(response=18).to_csv(path, sep="\t", index=False)
    path.with_name("dots_summary.iqdat").write_text("subjectid\tcompleted\ns01\t1\n")
    return CHOICE_RT


def prepare_bids():
    expected = CHOICE_RT.assign(subject="sub-" + CHOICE_RT["subject"])
    for subject_id, trials in expected.groupby("subject"):
        path = make_directory(f"bids/{subject_id}/beh") / f"{subject_id}_task-dots_beh.tsv"
        columns = trials[["response", "rt"]].set_axis(["accuracy", "response_time"], axis=1)
        columns.to_csv(path, sep="\t", index=False)
    return expected


def prepare_qualtrics():
    items = pd.DataFrame(dict(item=["Q1", "Q2"], amount_sooner=[20, 54], amount_later=55))
    items = items.assign(delay_later=[7, 117])
    items.to_csv("items.csv", index=False)
    import_ids = ",".join(['"{""ImportId"":""QID""}"'] * 3)
    rows = ["ResponseId,Q1,Q2", "Response ID,Prefer?,Prefer?", import_ids, "R_1,2,1"]
    Path("survey.csv").write_text("\n".join(rows))
    return items.assign(subject="R_1", chose_later=[1, 0])


def prepare_matlab():
    expected = BANDIT.assign(choice=BANDIT["choice"].mask(BANDIT["trial"] == 5))
    table = expected.fillna(0).rename(columns={"reward": "money"})
    write_subject_files(".mat", save_matlab_vectors, table, make_directory("matlab"))
    return expected


def prepare_r():
    rdata.write_rda(
        "study.RData", dict(trials=prepare_for_r(BANDIT), people=prepare_for_r(SUBJECTS))
    )
    return BANDIT


def prepare_labelled_files(suffix):
    for name, table in {"trials": BANDIT, "people": SUBJECTS}.items():
        getattr(pyreadstat, f"write_{suffix}")(table, f"{name}.{suffix}")
    return BANDIT


def prepare_excel():
    with pd.ExcelWriter("study.xlsx") as writer:
        BANDIT[:24].to_excel(writer, sheet_name="wave 1", index=False)
        BANDIT.to_excel(writer, sheet_name="wave 2", index=False)
    return BANDIT


def prepare_script_logs():
    for subject_id, trials in BANDIT.groupby("subject"):
        np.savetxt(
            make_directory("logs") / f"{subject_id}.dat",
            trials[["trial", "choice", "reward"]],
            "%6d",
        )
    return BANDIT


PREPARERS = {
    "PsychoPy": prepare_psychopy,
    "jsPsych": prepare_jspsych,
    "E-Prime": prepare_eprime,
    "Inquisit": prepare_inquisit,
    "BIDS": prepare_bids,
    "Qualtrics": prepare_qualtrics,
    "MATLAB": prepare_matlab,
    "R": prepare_r,
    "SPSS": lambda: prepare_labelled_files("sav"),
    "Stata": lambda: prepare_labelled_files("dta"),
    "Excel": prepare_excel,
    "your own script": prepare_script_logs,
}


@pytest.mark.parametrize("software", CALLS | PREPARERS)
def test_documented_call_gives_the_trials_that_were_written(software, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = PREPARERS[software]()
    actual = eval(CALLS[software], {"bm": bm})
    assert_same_rows(actual, bm.read(expected, actual.task.name))
