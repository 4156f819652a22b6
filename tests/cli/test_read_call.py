"""Tests of the call of `bm.read` that `inspect` prints."""

import inspect

import pandas as pd
import pytest
from lab_files import make_trials
from synthetic import assert_same_rows
from typer.testing import CliRunner

import bayes_models as bm
from bayes_models.cli import commands

BANDIT = make_trials("bandit")
FLAG_OF_KEYWORD = {
    "source": "file",
    "columns": "column",
    "age_groups": "age_group",
    "settings": "setting",
}


def run_printed_call(*arguments):
    """Return the data of the call that `inspect` prints, which must be those that it describes."""
    result = CliRunner().invoke(commands.app, ["inspect", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    call, _, description = result.output.partition("\n\n")
    namespace = {"bm": bm}
    exec(call, namespace)
    assert description.startswith(repr(namespace["data"]))
    return namespace["data"]


@pytest.mark.parametrize("command", [commands.inspect_file, commands.fit_file])
def test_command_has_a_flag_for_every_argument_of_read(command):
    expected = {FLAG_OF_KEYWORD.get(name, name) for name in inspect.signature(bm.read).parameters}
    assert expected <= set(inspect.signature(command).parameters)


@pytest.mark.parametrize(("phases", "excluded"), [(["practice", "test"], "practice"), ([0, 1], 0)])
def test_inspect_with_header_and_negated_filter_prints_working_call(phases, excluded, tmp_path):
    table = BANDIT.assign(phase=[phases[trial > 3] for trial in BANDIT["trial"]])
    table.loc[5, "choice"] = -1
    table.to_csv(path := tmp_path / "it's.dat", index=False, header=False)
    flags = ["--header", ",".join(table), "--where", f"phase!={excluded}", "--missing", "-1"]
    expected = bm.read(table[table["trial"] > 3], "bandit", missing=-1)
    assert_same_rows(run_printed_call(path, *flags), expected)


def test_inspect_with_items_and_subjects_on_sheets_prints_working_call(tmp_path):
    items = dict(item=["Q1", "Q2"], amount_sooner=[5, 8], amount_later=9, delay_later=7)
    sheets = {
        "answers": dict(subject=["a", "b"], Q1=[1, 1], Q2=[0, 1]),
        "items": items,
        "wave 1": dict(subject=["a", "b"], age=[20, 70]),
        "wave 2": dict(subject=["a", "b"], age=[21, 71]),
    }
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as writer:
        for name, columns in sheets.items():
            pd.DataFrame(columns).to_excel(writer, sheet_name=name, index=False)
    data = run_printed_call(path, "--items", path, "--subjects", path, "--subjects-sheet", "wave 2")
    assert list(data.rows["chose_later"]) == [1, 0, 1, 1]
    assert list(data.subjects["age"]) == [21, 71]
