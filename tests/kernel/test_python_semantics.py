"""A user's compiled model matches Python, or raises an error at the responsible line."""

import math
import random

import numpy as np
import pandas as pd
import pytest
from helpers import Measurement, simulate_measurements
from numpy.random import normal as draw_normal
from scipy import stats

import bayes_models as bm
from bayes_models.hierarchy.binding import bind_model
from bayes_models.kernel.numba_types.dual import get_primal
from bayes_models.kernel.validation import order_subjects

slow = pytest.mark.slow
ARRAY = np.array([0.1, 0.2, 0.3])
MATRIX = np.arange(9.0).reshape(3, 3)
TUPLE = (0.1, 0.2, 0.3)
GENERATOR = np.random.default_rng(0)
CALL_COUNT = 0


def make_model(function, task=Measurement):
    attributes = {"tasks": (task,), "parameters": (bm.Parameter("level"),), "run": function}
    return type("Probe", (bm.Model,), attributes)()


def assert_error_at_marked_line(call, expected_text):
    with pytest.raises(bm.ModelError) as error_info:
        call()
    assert "# error" in str(error_info.value), error_info.value
    assert expected_text in str(error_info.value)


@pytest.fixture(scope="module")
def data():
    """Return data in which only the last subject has y above 50."""
    return simulate_measurements([0, 0, 0, 100], 3)


def is_outlier(task):
    return task.read("y") > 50


def raise_to_negative_power(p, task):
    for _ in task:
        task.measure(p.level * 2 ** -int(is_outlier(task)))  # error


def overflow_power(p, task):
    for _ in task:
        task.measure(p.level / 10 ** (20 * is_outlier(task)))  # error


def overflow_product(p, task):
    product = 1
    for _ in task:
        product *= 1 + 10**7 * is_outlier(task)  # error
        task.measure(p.level / product)


def overflow_shift(p, task):
    for _ in task:
        task.measure(p.level / (3 << (62 * is_outlier(task))))  # error


def divide_integer_by_zero(p, task):
    for trial in task:
        task.measure(p.level + trial % (1 - is_outlier(task)))  # error


def round_nan(p, task):
    for _ in task:
        task.measure(p.level + round(task.read("y", 1) if is_outlier(task) else 0.0))  # error


def read_unassigned_variable(p, task):
    for _ in task:
        if not is_outlier(task):
            previous = p.level
        task.measure(previous)  # error


def get_item(values, index):
    return values[index]  # error


def index_array_in_helper(p, task):
    for _ in task:
        task.measure(p.level + get_item(ARRAY, 3 * is_outlier(task)))


def index_tuple(p, task):
    for _ in task:
        task.measure(p.level + TUPLE[-4 * is_outlier(task)])  # error


def index_list(p, task):
    values = [0.1, 0.2]
    for _ in task:
        task.measure(p.level + values[2 * is_outlier(task)])  # error


def assign_outside_array(p, task):
    counts = np.zeros((2, 2))
    for _ in task:
        counts[0, 2 * is_outlier(task)] += 1  # error
        task.measure(p.level + counts[0, 0])


def index_with_missed(p, task):
    for _ in task:
        previous = bm.MISSED if is_outlier(task) else 0
        task.measure(p.level + MATRIX[0, previous])  # error


def call_task_random(p, task):
    for _ in task:
        task.measure(p.level + (task.random() if is_outlier(task) else 0.0))  # error


def add_noise(value):
    return value + draw_normal()  # error


def call_numpy_random_in_helper(p, task):
    for _ in task:
        task.measure(add_noise(p.level) if is_outlier(task) else p.level)


def call_standard_random(p, task):
    for _ in task:
        task.measure(p.level + (is_outlier(task) and random.random() < 1e-9))  # error


def read_past_column_set(p, task):
    for _ in task:
        task.measure(p.level + task.read_nth("y", int(is_outlier(task))))  # error


def read_next_trial(p, task):
    for _ in task:
        task.measure(p.level + task.read("y", -int(is_outlier(task))))  # error


def assign_parameter(p, task):
    for _ in task:
        if is_outlier(task):
            p.level = 0.0  # error
        task.measure(p.level)


COMPILED_CHECKS = [
    pytest.param(raise_to_negative_power, "negative integer power"),
    pytest.param(read_unassigned_variable, "'previous' is read before"),
    pytest.param(index_array_in_helper, "out of bounds"),
    pytest.param(call_numpy_random_in_helper, "random numbers"),
    pytest.param(overflow_power, "64-bit", marks=slow),
    pytest.param(overflow_product, "64-bit", marks=slow),
    pytest.param(overflow_shift, "64-bit", marks=slow),
    pytest.param(divide_integer_by_zero, "by zero", marks=slow),
    pytest.param(round_nan, "NaN", marks=slow),
    pytest.param(index_tuple, "out of range", marks=slow),
    pytest.param(index_list, "out of range", marks=slow),
    pytest.param(assign_outside_array, "out of bounds", marks=slow),
    pytest.param(index_with_missed, "MISSED", marks=slow),
    pytest.param(call_task_random, "random numbers", marks=slow),
    pytest.param(call_standard_random, "random numbers", marks=slow),
    pytest.param(read_past_column_set, "read_nth", marks=slow),
    pytest.param(read_next_trial, "lag", marks=slow),
    pytest.param(assign_parameter, "cannot be changed", marks=slow),
]


@pytest.mark.parametrize(("function", "expected_text"), COMPILED_CHECKS)
def test_compiled_check_with_uncompared_subject_names_line(data, function, expected_text):
    evaluator = bind_model(make_model(function), data.task, data.rows).evaluator
    constrained = np.ones((4, 1))
    # Only the first call is compared with Python, and it omits the last subject.
    assert np.isfinite(
        evaluator.compute_log_likelihood(constrained[:3], data.rows, [0, 1, 2])
    ).all()
    assert_error_at_marked_line(
        lambda: evaluator.compute_log_likelihood(constrained, data.rows), expected_text
    )


@slow
@pytest.mark.parametrize("function", [raise_to_negative_power, index_array_in_helper])
def test_gradient_with_failed_check_names_line(data, function):
    evaluator = bind_model(make_model(function), data.task, data.rows).evaluator
    assert_error_at_marked_line(lambda: evaluator.compute_gradient(np.ones((4, 1)), data.rows), "")


def test_compiled_check_after_function_moves_names_new_line(data):
    text = "def run(p, task):\n for trial in task:\n  task.measure(p.level * 2 ** -trial)"
    for blank_line_count in (0, 5):
        scope = {}
        exec("\n" * blank_line_count + text, scope)
        with pytest.raises(bm.ModelError, match=f"line {3 + blank_line_count}:"):
            bm.log_likelihood(make_model(scope["run"]), data, {"level": 1})


def use_generator(p, task):
    task.measure(p.level + GENERATOR.normal())  # error


def assign_global(p, task):
    global CALL_COUNT
    CALL_COUNT = 1  # error


def make_counter():
    count = 0

    def assign_nonlocal(p, task):
        nonlocal count
        count += 1  # error
        task.measure(p.level * count)

    return assign_nonlocal


def modify_global_array(p, task):
    ARRAY[0] += 1  # error
    task.measure(p.level * ARRAY[0])


@pytest.mark.parametrize(
    ("function", "expected_text"),
    [
        (use_generator, "Generator"),
        (assign_global, "one subject to the next"),
        (make_counter(), "one subject to the next"),
        (modify_global_array, "read-only"),
    ],
)
def test_log_likelihood_with_shared_state_names_line(data, function, expected_text):
    model = make_model(function)
    assert_error_at_marked_line(lambda: bm.log_likelihood(model, data, {"level": 1}), expected_text)


SMALL_INTEGERS = np.array([200, 100], dtype=np.uint8)


def add_small_integers(p, task):
    for _ in task:
        total = SMALL_INTEGERS[0] + SMALL_INTEGERS[1] if is_outlier(task) else 1
        task.measure(p.level * total)  # error


@pytest.mark.parametrize(
    "call",
    [
        lambda model, data: bm.log_likelihood(model, data, {"level": 1}),
        bm.build,
        bm.fit,
        bm.fit_each,
        bm.prior_check,
        lambda model, data: bm.build(bm.models.Mixture({"a": model, "b": model}), data),
        lambda model, data: bm.recover_parameters(model, data, {"level": (99, 1)}, replicates=2),
    ],
)
def test_entry_point_with_difference_from_python_names_line(data, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = make_model(add_small_integers)
    assert_error_at_marked_line(lambda: call(model, data), "when compiled")


def add_small_integers_in_simulation(p, task):
    for _ in task:
        total = SMALL_INTEGERS[0] + SMALL_INTEGERS[1] if task.simulating else 0
        task.measure(p.level * total)  # error


@slow
def test_simulate_with_difference_from_python_names_line(data):
    model = make_model(add_small_integers_in_simulation)
    assert_error_at_marked_line(lambda: bm.simulate(model, data, {"level": 1}), "simulated y")


def drop_derivative(p, task):
    for _ in task:
        task.measure(get_primal(p.level))  # error


def take_maximum_of_nan(p, task):
    for _ in task:
        task.measure(max(p.level, task.read("y", 1)))  # error


def read_environment(p, task):
    for _ in task:
        task.measure(p.level * (task.read("noise") > 0))  # error


@slow
@pytest.mark.parametrize(
    ("function", "expected_text"),
    [
        (drop_derivative, "finite differences"),
        (take_maximum_of_nan, "min or max"),
        (read_environment, "only in a simulation"),
    ],
)
def test_build_with_wrong_gradient_or_hidden_input_names_line(data, function, expected_text):
    assert_error_at_marked_line(lambda: bm.build(make_model(function), data), expected_text)


def use_valid_constructs(p, task):
    history = [0.0]
    for trial in task:
        y = task.read("y")
        if trial == 0:
            first = y
        true_count = (y > first) + (y > 0) + (p.level > -9)
        integers = (-trial) // 2 + (-trial) % 3 + 2**trial + (-1) ** -trial + round(trial + 0.5)
        indexed = ARRAY[-1] + TUPLE[-trial] + ARRAY[trial - 1] + history[-1]
        probability = 1 / (1 + math.exp(-y))
        task.measure(
            p.level * true_count + integers + indexed + probability + sum([2 * x for x in TUPLE])
        )
        history.append(y)


def test_log_likelihood_with_valid_constructs_equals_python(data):
    class PlainTask:
        def __init__(self, values):
            self.values = values
            self.total = 0.0

        def __iter__(self):
            for trial, value in enumerate(self.values):
                self.value = value
                yield trial

        def read(self, name):
            return self.value

        def measure(self, mean):
            self.total += stats.norm.logpdf(self.value, mean)

    tasks = [PlainTask(values) for values in data.rows["y"].reshape(4, -1).tolist()]
    for task in tasks:
        use_valid_constructs(pd.Series({"level": 0.7}, dtype=object), task)
    actual = bm.log_likelihood(make_model(use_valid_constructs), data, {"level": 0.7})
    np.testing.assert_allclose(actual, [task.total for task in tasks])


def draw_library_noise(p, task):
    for _ in task:
        noise = np.random.normal(0, 3) + random.gauss(0, 4) if task.simulating else 0.0
        task.measure(p.level + noise)


@slow
def test_simulate_with_library_random_is_reproducible_and_independent(data):
    model = make_model(draw_library_noise)
    design = bm.Design(Measurement, 4, trials=1000)
    first, second = (bm.simulate(model, design, {"level": 0}, seed=1).trials.y for _ in range(2))
    assert first.equals(second)
    assert first.var() == pytest.approx(1 + 3**2 + 4**2, rel=0.1)
    expected = stats.norm.logpdf(data.rows["y"]).sum()
    assert bm.log_likelihood(model, data, {"level": 0}).sum() == pytest.approx(expected)


def test_order_subjects_with_unusual_subjects_puts_them_first():
    rng = np.random.default_rng(0)
    trials = pd.DataFrame({"subject": np.repeat(range(200), 5), "y": rng.uniform(size=1000)})
    trials.loc[5 * 50, "y"] = np.nan
    trials.loc[5 * 60 + 2, "y"] = 1.1
    trials.loc[5 * 70 + 2, "y"] = -0.1
    trials.loc[5 * 81, "subject"] = 80
    order = order_subjects(bm.read(trials, Measurement).rows)
    assert {50, 60, 70, 80, 81} <= set(order[:6])
    assert sorted(order) == list(range(200))
