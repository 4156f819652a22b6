"""Tests that exported tables and the methods paragraph retain warnings and exclusions."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import Level, run_short_fit, simulate_measurements

import bayes_models as bm
from bayes_models.posterior.metadata import Extension, Restart
from bayes_models.table import Table
from bayes_models.utils.notes import NoteKind, make_warning

TRANSFORMATIONS = {
    "none": lambda table: table,
    "round": lambda table: table.round(2),
    "loc": lambda table: table.loc["level"],
    "columns": lambda table: table[["median"]],
    "reset_index": lambda table: table.reset_index(),
    "sort": lambda table: table.sort_values("median").head(2),
    "query": lambda table: table.query("median > 0"),
    "transpose": lambda table: table.T,
    "unstack": lambda table: table[["median"]].unstack(),
    "arithmetic": lambda table: 100 * table[["median"]],
    "melt": lambda table: table.melt(),
    "pivot": lambda table: table.reset_index().pivot(index="group", columns="parameter"),
    "pivot_table": lambda table: table.pivot_table("median", "group"),
    "groupby": lambda table: table.groupby("group").mean(),
    "apply": lambda table: table[["median"]].apply(np.abs).map(str),
    "concat": lambda table: pd.concat([Table(table).add_notes("Converged."), table]),
    "join": lambda table: table.join(pd.DataFrame({"other": 1}, table.index)),
    "merge": lambda table: table.reset_index().merge(pd.DataFrame({"group": ["a"]})),
}


@pytest.fixture(scope="module")
def fit():
    data = simulate_measurements(range(8), 4, group=list("aaaabbbb"))
    data = data.without(pd.DataFrame({"reason": "asleep"}, [0])).without(["7"])
    return run_short_fit(Level(), data, "group")


@pytest.fixture(scope="module")
def summary(fit):
    return fit.summary()


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_to_csv_after_transformation_keeps_not_converged(summary, name):
    assert "NOT CONVERGED" in TRANSFORMATIONS[name](summary).to_csv()


def test_to_csv_with_warning_is_readable_by_pandas(summary):
    actual = pd.read_csv(io.StringIO(summary.to_csv()))
    assert list(actual) == ["parameter", "group", *summary, "warning"]
    assert set(actual["warning"]) == {"NOT CONVERGED"}
    np.testing.assert_allclose(actual["median"], summary["median"])
    text = summary.to_csv(columns=["median"], header=["estimate"], index=False)
    assert list(pd.read_csv(io.StringIO(text))) == ["estimate", "warning"]
    assert "warning" not in summary


@pytest.mark.filterwarnings("ignore:The default engine")
def test_export_in_every_format_keeps_not_converged(summary, tmp_path):
    texts = [summary.to_html(), summary.to_latex()]
    texts += [summary.to_string(), summary.to_json(), summary.style.to_html()]
    assert all("NOT CONVERGED" in text for text in texts)
    for extension, name in [("xlsx", "excel"), ("parquet", "parquet"), ("feather", "feather")]:
        path = tmp_path / f"table.{extension}"
        getattr(summary, f"to_{name}")(path)
        assert set(getattr(pd, f"read_{name}")(path)["warning"]) == {"NOT CONVERGED"}


def test_to_markdown_keeps_not_converged(summary):
    pytest.importorskip("tabulate")
    assert "NOT CONVERGED" in summary.to_markdown()


def test_to_csv_without_convergence_warning_adds_no_column(fit, tmp_path):
    table = Table({"warning": [1]}).add_notes(
        make_warning("the data hardly moved k from the prior.")
    )
    assert table.to_csv(index=False).split() == ["warning", "1"]
    table.add_notes(make_warning("2 of 9 replicates did not converge.", NoteKind.NOT_CONVERGED))
    assert pd.read_csv(io.StringIO(table.to_csv()))["warning_"].item().startswith("WARNING: 2 of")
    fit.data.write(tmp_path / "trials.csv")
    assert "warning" not in pd.read_csv(tmp_path / "trials.csv")


def test_derived_results_keep_not_converged(fit):
    comparison = bm.compare({"Level:a=0": fit, "other": fit}, "waic")
    assert "NOT CONVERGED (Level:a=0); NOT CONVERGED (other)" in comparison.to_csv()
    tables = [comparison.by_group, comparison.by_person, fit.waic().pointwise, fit.diagnostics]
    tables += [bm.select_models(comparison.by_person[["Level:a=0", "other"]]), fit.latents()]
    tables += [bm.by_group(fit.subjects(), fit.data, "group")]
    assert all("NOT CONVERGED" in table.to_csv() for table in tables)


@pytest.mark.slow
def test_report_csv_downloads_keep_not_converged(fit, tmp_path):
    page = fit.report(tmp_path / "report.html").read_text("utf-8")
    downloads = dict(re.findall(r'download="(\w+)\.csv" href="[^,]+,([^"]+)"', page))
    for name in ("contrasts", "medians", "summary", "diagnostics", "sensitivity"):
        table = pd.read_csv(io.BytesIO(base64.b64decode(downloads[name])))
        assert set(table["warning"]) == {"NOT CONVERGED"}


def test_methods_with_exclusions_lists_reasons(fit):
    assert "we excluded 1 person (asleep): 0." in fit.methods()
    assert "we excluded 1 person: 7." in fit.methods()
    assert "restart" not in fit.methods()


@pytest.mark.parametrize(("r_hat", "expected"), [(1.2, "2 people (2, 5)"), (1, "at most 1.05")])
def test_methods_with_high_subject_r_hat_lists_subjects(fit, r_hat, expected):
    values = np.array([[1], [r_hat], [1], [1], [r_hat], [1]])
    internals = fit.posterior.internals.assign(r_hat=(("subject", "parameter"), values))
    assert expected in bm.Fit(replace(fit.posterior, internals=internals)).methods()


def test_methods_of_saved_fit_with_restart_and_extension_reports_both(fit):
    history = {"restarts": (Restart(0.9, 3),), "extensions": (Extension(1, 1500),)}
    sampling = replace(fit.posterior.sampling, target_accept=0.9, **history)
    text = bm.Fit(replace(fit.posterior, sampling=sampling)).methods()
    assert re.search(r"A run with 3 divergences was discarded.* acceptance of 0\.9\.", text)
    assert "The chains were extended" in text


def test_correlate_dataframe_argument_requires_one_numeric_column():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["x", "y"])
    actual = bm.correlate(table[["x"]], table[["y"]].iloc[1:], resamples=10)
    assert actual.loc["x with y", "r"] == pytest.approx(table.iloc[1:].corr().loc["x", "y"])
    assert "Left out for a missing value: 0." in actual.notes
    with pytest.raises(bm.DataError, match=r"x must be one column.*\(x, y\)"):
        bm.correlate(table, table["y"])
    with pytest.raises(bm.DataError, match="y must be numeric"):
        bm.correlate(table["x"], table["y"].astype(object).mask(table.index == 3, "n/a"))
