"""Simulated trials of every built-in task, and writers of the files of laboratory software.

A writer takes a table with the columns `subject` and `trial` and a directory. It returns the source
for `bm.read`, and the keywords that the call needs.
"""

import json
import warnings
from functools import cache, partial

import matio
import numpy as np
import pandas as pd
import pyreadstat
import rdata
import scipy.io
from synthetic import TRIAL_MAKERS

import bayes_models as bm
from bayes_models.hierarchy.binding import bind_model
from bayes_models.models.parameter_set import to_constrained
from bayes_models.tasks import BUILT_IN_TASKS

TASK_NAMES = list(BUILT_IN_TASKS)
SUBJECT_COUNT = 3
TRIAL_COUNT = 24
KEY_COLUMNS = ["subject", "trial"]


def find_model(task_name):
    """Return the first built-in model that is written for the task `task_name`."""
    classes = [getattr(bm.models, name) for name in bm.models.__all__ if name != "Mixture"]
    models = [item for item in classes if BUILT_IN_TASKS[task_name] in item.tasks]
    return min(models, key=lambda item: (len(item.tasks), len(item().parameters) < 2))()


def choose_parameters(model, data):
    """Return values a little above the prior medians, where some models would only guess."""
    bound_model = bind_model(model, data.task, data.rows)
    values = np.array([[item.prior.mean + 0.3 * item.prior.sd for item in bound_model.free]])
    return dict(zip(bound_model.names, to_constrained(bound_model.free, values)[0], strict=True))


def simulate_trials(task_name, seed):
    design = bm.Design(BUILT_IN_TASKS[task_name](), SUBJECT_COUNT, trials=TRIAL_COUNT)
    template = design.build_template(np.random.default_rng(seed))
    model = find_model(task_name)
    return bm.simulate(model, design, choose_parameters(model, template), seed=seed).trials


def select_task_columns(trials, task_name):
    """Return the IDs, trial numbers and task's columns of `trials`, without categoricals."""
    names = [column.name for column in BUILT_IN_TASKS[task_name]().file_columns]
    trials = trials.filter(dict.fromkeys([*KEY_COLUMNS, *names])).reset_index(drop=True)
    labels = trials.select_dtypes("category")
    return trials.astype(dict.fromkeys(labels, object)).infer_objects()


@cache
def make_trials(task_name, seed=0):
    """Return trials with the task's columns only. A task without a trial maker is simulated."""
    if task_name not in TRIAL_MAKERS:
        return select_task_columns(simulate_trials(task_name, seed), task_name)
    return select_task_columns(TRIAL_MAKERS[task_name](seed, SUBJECT_COUNT, TRIAL_COUNT), task_name)


def split_subjects(table):
    """Return each subject's trials, without the IDs and the trial numbers."""
    return {
        str(subject_id): trials.drop(columns=KEY_COLUMNS).reset_index(drop=True)
        for subject_id, trials in table.groupby("subject", observed=True)
    }


def to_vectors(table):
    """Return the columns of `table` as arrays, with small integers stored as MATLAB does."""
    return {
        name: (
            pd.to_numeric(column, downcast="unsigned") if column.dtype.kind == "i" else column
        ).to_numpy()
        for name, column in table.items()
    }


def to_structures(records):
    """Return the dicts `records` as an array that SciPy saves as an array of structures."""
    array = np.empty(len(records), [(name, object) for name in records[0]])
    for index, record in enumerate(records):
        array[index] = tuple(record.values())
    return array


def to_cells(values):
    return np.fromiter(values, object)


def write_file(name, save_table, table, directory):
    save_table(table, directory / name)
    return directory / name, {}


def write_subject_files(suffix, save_table, table, directory):
    for subject_id, trials in split_subjects(table).items():
        save_table(trials, directory / f"{subject_id}{suffix}")
    return directory, {}


def save_matlab_vectors(table, path):
    variables = {"results": to_vectors(table), "screen": np.eye(3), "trial": len(table)}
    scipy.io.savemat(path, variables, do_compression=True)


def save_matlab_trial_structures(table, path):
    records = [{"event": record, "onset": 0.5} for record in table.to_dict("records")]
    scipy.io.savemat(path, {"log": to_structures(records)})


def save_matlab_subject_structures(table, path):
    records = [
        {"info": {"subject": subject_id}, "task": to_vectors(trials)}
        for subject_id, trials in split_subjects(table).items()
    ]
    scipy.io.savemat(path, {"study": {"data": to_structures(records)}}, do_compression=True)


def save_matlab_cells(table, path):
    subjects = split_subjects(table)
    variables = {
        name: to_cells(trials[name].to_numpy() for trials in subjects.values())
        for name in table.columns.drop(KEY_COLUMNS)
    }
    scipy.io.savemat(path, variables | {"subject": to_cells(subjects)})


def save_with_matio(variables, path, version):
    with warnings.catch_warnings(action="ignore"):
        matio.save_to_mat(path, variables, version=version)


def save_matlab_hdf5(table, path):
    save_with_matio(to_vectors(table), path, "v7.3")


def save_matlab_table(version, table, path):
    save_with_matio({"results": table.astype({"subject": "category"})}, path, version)


def prepare_for_r(table):
    """Return `table` with factors for text, and a default index."""
    texts = table.select_dtypes(["str", "object"])
    table = table.astype(dict.fromkeys(texts, "category"))
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


def save_rds(table, path):
    rdata.write_rds(path, prepare_for_r(table))


def save_r_workspace(table, path):
    variables = {"trials": prepare_for_r(table), "seed": np.array([1.0, 2.0])}
    rdata.write_rda(path, variables, compression="xz")


def save_r_text(table, path):
    """Save as R's write.table does by default: the header lacks a field for the row names."""
    rows = table.set_axis([str(index + 1) for index in range(len(table))])
    rows.to_csv(path, sep=" ", quoting=2, index_label=False)


def save_jspsych(table, path):
    screens = [{"trial_type": "instructions", "rt": 4100, "view_history": [{"page_index": 0}]}]
    for record in table.astype(object).where(table.notna(), None).to_dict("records"):
        screens += [{"trial_type": "choice-task", "task": "main", **record}]
    screens += [{"trial_type": "survey-text", "rt": 900, "response": {"Q0": "none"}}]
    rows = [screen | {"trial_index": index} for index, screen in enumerate(screens)]
    path.write_text(json.dumps(rows))


def write_jspsych(table, directory):
    write_subject_files(".json", save_jspsych, table, directory)
    return directory, {"where": {"task": "main"}}


def write_jatos(table, directory):
    lines = [
        trials.assign(subject=subject_id).to_json(orient="records", double_precision=15)
        for subject_id, trials in split_subjects(table).items()
    ]
    (directory / "results.txt").write_text("\n".join(lines))
    return directory / "results.txt", {}


def format_eprime_frame(level, attributes):
    lines = [
        f"Level: {level}",
        "*** LogFrame Start ***",
        *(f"{name}: {value}" for name, value in attributes.items()),
        "*** LogFrame End ***",
    ]
    indentation = "\t" * (level - 1)
    return "".join(f"{indentation}{line}\r\n" for line in lines)


def save_eprime(table, path):
    header = ["*** Header Start ***", "VersionPersist: 1"]
    header += [f"LevelName: {name}" for name in ("Session", "Block", "Trial")]
    header += [f"Subject: {path.stem}", "Session: 1", "*** Header End ***", ""]
    frames = [format_eprime_frame(2, {"Procedure": "Welcome", "Intro.RESP": "{SPACE}"})]
    frames += [
        format_eprime_frame(3, {"Procedure": "TrialProc", **record})
        for record in table.astype(object).fillna("").to_dict("records")
    ]
    frames += [format_eprime_frame(2, {"Procedure": "BlockProc", "Running": "BlockList"})]
    frames += [format_eprime_frame(1, {"SessionTime": "09:00:00"})]
    path.write_bytes(("\r\n".join(header) + "".join(frames)).encode("utf-16"))


def write_eprime(table, directory):
    (directory / "s01.edat3").write_bytes(bytes(range(64)))
    (directory / "s01-ExperimentAdvisorReport.xml").write_text("<report/>")
    return write_subject_files(".txt", save_eprime, table, directory)


def write_psychopy(table, directory):
    for subject_id, trials in split_subjects(table).items():
        rows = trials.map(lambda value: "None" if pd.isna(value) else str([value]))
        rows.insert(0, "trials.thisN", trials.index.astype("str"))
        rows["blocks.thisN"] = "0"
        screens = [pd.DataFrame({"welcome.keys": ["space"]}), rows]
        screens += [pd.DataFrame({"blocks.thisN": ["0"], "rest.keys": ["space"]})]
        log = pd.concat(screens).assign(participant=subject_id, session="001")
        stem = f"{subject_id}_study_2024-05-01_09h00"
        log.assign(psychopyVersion="2024.2", **{"": ""}).to_csv(
            directory / f"{stem}.csv", index=False, encoding="utf-8-sig"
        )
        (directory / f"{stem}.log").write_text("0.51 \tEXP \tresponse: autoDraw = True\n")
        (directory / f"{stem}trials.csv").write_text("n,order\n2,0,1\n\nextraInfo\nsession,001\n")
        (directory / f"{stem}.psydat").write_bytes(b"\x80\x04\x95")
    return directory, {}


def write_inquisit(table, directory):
    for subject_id, trials in split_subjects(table).items():
        log = trials.assign(subject=subject_id, blockcode="test", trialcode="trial", latency=500)
        log.to_csv(directory / f"study_raw_{subject_id}.iqdat", sep="\t", index=False)
        summary = f"subjectid\tcompleted\n{subject_id}\t1\n"
        (directory / f"study_summary_{subject_id}.iqdat").write_text(summary)
    return directory, {}


def write_headerless(table, directory):
    table.to_csv(directory / "trials.dat", sep="\t", index=False, header=False)
    return directory / "trials.dat", {"header": list(table)}


def write_subdirectories(table, directory):
    (directory / "README.txt").write_text("One directory for each subject, with its trials.\n")
    for subject_id, trials in split_subjects(table).items():
        (directory / subject_id).mkdir()
        trials.to_csv(directory / subject_id / "results.out", index=False)
    return directory, {}


WRITERS = {
    "csv": partial(write_file, "t.csv", lambda table, path: table.to_csv(path, index=False)),
    "gzip": partial(write_file, "t.csv.gz", lambda table, path: table.to_csv(path, index=False)),
    "workbook": partial(
        write_file, "t.xlsx", lambda table, path: table.to_excel(path, index=False)
    ),
    "parquet": partial(write_file, "t.parquet", pd.DataFrame.to_parquet),
    "arrow": partial(write_file, "t.feather", pd.DataFrame.to_feather),
    "matlab vectors": partial(write_subject_files, ".mat", save_matlab_vectors),
    "matlab trial structures": partial(write_subject_files, ".mat", save_matlab_trial_structures),
    "matlab subject structures": partial(write_file, "t.mat", save_matlab_subject_structures),
    "matlab cells": partial(write_file, "t.mat", save_matlab_cells),
    "matlab 7.3": partial(write_subject_files, ".mat", save_matlab_hdf5),
    "matlab table": partial(write_file, "t.mat", partial(save_matlab_table, "v7")),
    "matlab 7.3 table": partial(write_file, "t.mat", partial(save_matlab_table, "v7.3")),
    "rds": partial(write_file, "t.rds", save_rds),
    "r workspace": partial(write_file, "t.RData", save_r_workspace),
    "write.table": partial(write_file, "t.txt", save_r_text),
    "spss": partial(write_file, "t.sav", pyreadstat.write_sav),
    "stata": partial(write_file, "t.dta", pyreadstat.write_dta),
    "jspsych": write_jspsych,
    "jatos": write_jatos,
    "eprime": write_eprime,
    "psychopy": write_psychopy,
    "inquisit": write_inquisit,
    "no header": write_headerless,
    "subdirectories": write_subdirectories,
}
