"""An error in a model function is reported briefly, with its source line."""

import numpy as np
import pytest
from helpers import Measurement, simulate_measurements
from scipy import stats

import bayes_models as bm

SETTINGS = {"gain": 2}


def read_unknown_parameter(p, task):
    for _ in task:
        task.measure(p.levle)  # error


def call_unknown_step(p, task):
    for _ in task:
        task.mesure(p.level)  # error


def read_unknown_column(p, task):
    for _ in task:
        task.measure(task.read("yy"))  # error


def index_with_missed(p, task):
    values = task.table(2, 0.0)
    for _ in task:
        task.measure(values[bm.MISSED])  # error


def index_out_of_bounds_for_second_subject(p, task):
    values = task.table(2, 0.0)
    for _ in task:
        task.measure(values[2 * (task.read("y") > 50)])  # error


def call_scipy(p, task):
    for _ in task:
        task.score(stats.norm.logpdf(p.level))  # error


def store_parameter_in_array(p, task):
    values = np.zeros(2)
    for _ in task:
        values[0] = p.level  # error
        task.measure(values[0])


def write_observed_column(p, task):
    for _ in task:
        task.write("y", p.level)  # error


def fit_function(function):
    attributes = {"tasks": (Measurement,), "parameters": (bm.Parameter("level"),), "run": function}
    bm.fit(
        type("UserModel", (bm.Model,), attributes)(),
        simulate_measurements([0, 100], 3),
        draws=10,
        tune=10,
    )


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (read_unknown_parameter, "Did you mean 'level'"),
        (call_unknown_step, "Did you mean 'measure'"),
        (read_unknown_column, "Did you mean 'y'"),
        (index_with_missed, "MISSED"),
        (index_out_of_bounds_for_second_subject, "index 2 is outside"),
        (call_scipy, "cannot be compiled"),
        (store_parameter_in_array, "task.table"),
        (write_observed_column, "would change the data"),
    ],
)
def test_fit_with_invalid_statement_quotes_its_line(function, expected_message):
    with pytest.raises(bm.ModelError) as error_info:
        fit_function(function)
    message = str(error_info.value)
    assert "test_error_translation.py" in message
    assert "# error" in message
    assert expected_message in message
    assert len(message.splitlines()) <= 3


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (lambda p, task: task.measure(SETTINGS["gain"]), "'SETTINGS' .* is a dict"),
        (lambda p, task: None, "scores nothing"),
        (lambda p, task: task.measure(p.level / 0.0), "nan on trial 1 of 0, .* at level = 0"),
        (lambda self, p, task: None, "without `self`"),
    ],
)
def test_error_translation_of_the_whole_function(function, expected_message):
    with pytest.raises(bm.ModelError, match=expected_message):
        fit_function(function)


def test_build_with_model_of_other_task_raises():
    with pytest.raises(bm.ModelError, match="model of the two_step task"):
        bm.build(bm.models.TwoStepHybrid(), simulate_measurements([0, 1], 2))
