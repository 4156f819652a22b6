"""A user-defined task and models with closed-form posteriors, and short fits."""

import math
import warnings

import numpy as np
import pandas as pd

import bayes_models as bm

# These replace the constants of `sampling.driver`.
SHORT_SAMPLING = dict(DRAW_STAGES=(25,), TUNE=25)
# These are keyword arguments of the study functions.
SHORT_STUDY = {"draws": 40, "tune": 40, "chains": 1, "target_accept": 0.8}


class Measurement(bm.Task):
    """Each trial is one number, with standard normal noise."""

    ordered = False
    columns = (bm.Number("y", outcome=True), bm.Hidden("noise"))

    @bm.step
    def measure(task, expected):
        if task.simulating:
            task.write("y", expected + task.read("noise"))
        task.score(-0.5 * (task.read("y") - expected) ** 2 - 0.5 * math.log(2 * math.pi))

    def environment(self, rows, generator):
        return {"noise": generator.normal(size=len(rows))}


class Level(bm.Model):
    tasks = (Measurement,)
    parameters = (bm.Parameter("level", prior=bm.Prior(0, 2, 1)),)
    derived = (bm.Derived("size", lambda p: np.exp(p.level)),)

    def run(p, task):
        for _ in task:
            task.measure(p.level)


class Magnitude(bm.Model):
    """The likelihood is symmetric in `level`, so each subject's posterior has two modes."""

    tasks = (Measurement,)
    parameters = (bm.Parameter("level", prior=bm.Prior(1, 0.5, 2)),)

    def run(p, task):
        for _ in task:
            task.measure(p.level * p.level)


def simulate_measurements(means, trials, seed=0, **columns):
    """Simulate `trials` measurements of each subject, whose expected values are `means`."""
    noise = np.random.default_rng(seed).normal(size=(len(means), trials))
    subjects = pd.DataFrame({"subject": range(len(means)), **columns})
    frame = subjects.loc[np.repeat(range(len(means)), trials)]
    frame["y"] = (np.asarray(means)[:, None] + noise).ravel()
    return bm.read(frame.reset_index(drop=True), Measurement)


def run_short_fit(model, data, group=None, **settings):
    """Fit `model` with short chains, and ignore the convergence warning."""
    settings = {"draws": 30, "tune": 30, "chains": 2, "target_accept": 0.8, "seed": 1} | settings
    with warnings.catch_warnings(action="ignore", category=bm.ConvergenceWarning):
        return bm.fit(model, data, group, **settings)


def read_published_trials(directory):
    """Read complete trials from trial 10, preceded by the last earlier first-stage choice."""
    trials = pd.read_csv(directory / "online_data_for_matlab.txt")
    early_trials = trials[(trials["trial"] < 10) & (trials["choice_1"] > 0)]
    initial_trials = early_trials.groupby("subject_id").tail(1).assign(choice_2=0)
    is_complete = (trials[["choice_1", "choice_2", "state"]] > 0).all(axis=1)
    analysed_trials = pd.concat([initial_trials, trials[is_complete & (trials["trial"] >= 10)]])
    return bm.read(analysed_trials, "two_step", columns={"subject": "subject_id"}, missing=0)
