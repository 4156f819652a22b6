"""Tests of the report's statements on lapses and on a model's alternatives."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import Level, run_short_fit, simulate_measurements

import bayes_models as bm
from bayes_models.reporting.robustness import describe_preference, describe_survival
from bayes_models.utils.notes import is_warning


def build_table(original_intervals, lapse_intervals):
    frames = {}
    for label, intervals in {"as fitted": original_intervals, "lapses": lapse_intervals}.items():
        frame = pd.DataFrame(intervals, list("abcde")[: len(intervals)], ["lower", "upper"])
        frames[label] = frame.assign(mean=frame.mean(axis=1))
    return pd.concat(frames)


@pytest.mark.parametrize(
    ("original", "with_lapses", "expected"),
    [
        ((1, 3), (2, 4), "a survives lapses: it becomes 3.00 [2.00, 4.00]."),
        ((-3, -1), (-3, 1), "a does not survive lapses"),
        ((1, 3), (-3, -1), "a does not survive lapses"),
        ((-1, 3), (1, 3), "a excludes 0 only with lapses"),
        ((-1, 3), (-2, 3), "a still includes 0 with lapses"),
    ],
)
def test_describe_survival_compares_intervals_with_zero(original, with_lapses, expected):
    (sentence,) = describe_survival(build_table([original], [with_lapses]), "lapses")
    assert sentence.startswith(expected)
    assert is_warning(sentence) == ("does not" in expected)


def test_describe_survival_many_contrasts_gives_counts():
    table = build_table(
        [(1, 2), (1, 2), (-2, -1), (-1, 1), (np.nan, np.nan)],
        [(1, 2), (-1, 2), (-2, -1), (1, 2), (1, 2)],
    )
    (sentence,) = describe_survival(table, "lapses")
    assert "2 of 3 survive lapses" in sentence
    assert "3 of all 4 intervals" in sentence


@pytest.mark.parametrize(
    ("difference", "expected"),
    [(9, "prefers the model with lapses"), (-9, "prefers the model as fitted"), (7, "cannot tell")],
)
def test_describe_preference_requires_two_standard_errors(difference, expected):
    assert expected in describe_preference(
        "lapses", pd.Series({"elpd_diff": difference, "se_diff": 4})
    )


@pytest.mark.slow
def test_report_of_model_with_alternatives_names_best_and_gives_each_contrast(tmp_path):
    class Scaled(Level):
        noise_sd: float = 3.0

        @property
        def alternatives(self):
            return {f"<SD {sd}>": replace(self, noise_sd=sd) for sd in (1, 6)}

        def constants(self, rows):
            return {"noise_sd": self.noise_sd}

        def run(p, task):
            for _ in task:
                task.measure(p.level)
                error = task.read("y") - p.level
                task.score(0.5 * error**2 * (1 - p.noise_sd**-2) - math.log(p.noise_sd), 0)

    data = simulate_measurements(np.repeat([0, 4], 6), 20, site=np.repeat(["a", "b"], 6))
    fit = bm.fit(Scaled(), data, "site", seed=1)
    page = fit.report(tmp_path / "report.html").read_text("utf-8")
    assert "the variant “&lt;SD 1&gt;” has the best LOO score" in page
    assert "prefers the model as fitted to the variant “&lt;SD 6&gt;”" in page
    assert "b - a survives the variant “&lt;SD 1&gt;”" in page
    assert "task has no choice column" in page

    short_fit = run_short_fit(Scaled(), data, "site", draws=40)
    page = short_fit.report(tmp_path / "short.html").read_text("utf-8")
    assert "NOT CONVERGED (&lt;SD 1&gt;)" in page
    assert "survives the variant" not in page
