"""A choice step that is incompatible with its column raises an error at the user's line."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit

import bayes_models as bm
from bayes_models.hierarchy.binding import bind_model


def make_model(function, task):
    attributes = {"tasks": (task,), "parameters": (bm.Parameter("weight"),), "run": function}
    return type("Probe", (bm.Model,), attributes)()


def make_task(column):
    return type("ChoiceTask", (bm.Task,), {"ordered": False, "columns": (column,)})


def read_choices(choices, task):
    trials = pd.DataFrame({"subject": np.repeat([0, 1], len(choices) // 2), "choice": choices})
    if task is bm.tasks.Bandit:
        trials["trial"] = trials.groupby("subject").cumcount()
        trials["reward"] = np.arange(len(trials)) % 2
    return bm.read(trials, task)


def choose_binary(p, task):
    for _ in task:
        task.choose("choice", p.weight)  # error


def make_softmax(size, last_logit=0.0):
    def choose_softmax(p, task):
        logits = task.table(size, 0.0)
        logits[1] = p.weight
        logits[size - 1] += last_logit
        for _ in task:
            task.choose_among("choice", logits)  # error

    return choose_softmax


@pytest.mark.parametrize(
    ("task", "choices", "function", "expected_text"),
    [
        (make_task(bm.Choice("choice", 3)), [0, 1, 0, 2], choose_binary, "'choice' has 3"),
        (make_task(bm.Choice("choice", None)), [0, 1, 0, 2], choose_binary, "values 0, 1, 2"),
        (make_task(bm.Number("choice", outcome=True)), [1, 2, 1, 2], choose_binary, "values 1, 2"),
        (bm.tasks.Bandit, [0, 1, 2] * 2, choose_binary, "'choice' has 3"),
        (bm.tasks.Bandit, [0, 1] * 2, make_softmax(3), "3 logits, but 'choice' has 2"),
        (bm.tasks.Bandit, [0, 1, 2] * 2, make_softmax(2), "2 logits, but 'choice' has 3"),
        (make_task(bm.Choice("choice")), [0, 1] * 2, make_softmax(3), "3 logits"),
    ],
)
def test_build_with_wrong_option_count_names_line(task, choices, function, expected_text):
    with pytest.raises(bm.ModelError, match=f"(?s)# error.*{expected_text}"):
        bm.build(make_model(function, task), read_choices(choices, task))


@pytest.mark.parametrize("function", [choose_binary, make_softmax(2), make_softmax(4)])
def test_simulate_with_wrong_option_count_names_line(function):
    task = make_task(bm.Choice("choice", 3))
    with pytest.raises(bm.ModelError, match=r"(?s)# error.*'choice' has 3"):
        bm.simulate(make_model(function, task), bm.Design(task, 2, trials=5), {"weight": 0})


def test_binary_step_with_undirected_labels_names_labels():
    task = make_task(bm.Choice("choice"))
    data = read_choices([0, 1, 1, 1], task)
    trial_matrix = replace(data.rows, undirected={"choice": ("gamble", "safe")})
    evaluator = bind_model(make_model(choose_binary, task), data.task, trial_matrix).evaluator
    expected = r"(?s)# error.*gamble, safe.*bm\.Choice\('choice', labels="
    with pytest.raises(bm.ModelError, match=expected):
        evaluator.compute_log_likelihood(np.ones((2, 1)), trial_matrix)


@pytest.mark.parametrize(
    "function", [make_softmax(2), pytest.param(make_softmax(3, -math.inf), marks=pytest.mark.slow)]
)
def test_softmax_with_undirected_labels_or_masked_option_is_scored(function):
    task = make_task(bm.Choice("choice"))
    data = read_choices([0, 1, 1, 1], task)
    trial_matrix = replace(data.rows, undirected={"choice": ("left", "right")})
    evaluator = bind_model(make_model(function, task), data.task, trial_matrix).evaluator
    expected = [log_expit(-1) + log_expit(1), 2 * log_expit(1)]
    np.testing.assert_allclose(
        evaluator.compute_log_likelihood(np.ones((2, 1)), trial_matrix), expected
    )
