"""The batched mode equals the scalar mode for users' models, with or without SIMD lanes."""

import math

import numpy as np
import pytest
from helpers import Level, Measurement, simulate_measurements

import bayes_models as bm
from bayes_models.hierarchy.binding import bind_model
from bayes_models.hierarchy.builder import build_hierarchy
from bayes_models.hierarchy.likelihood import MIN_LOG_LIKELIHOOD, LikelihoodTerm
from bayes_models.kernel.modes.batched import BatchedMode

ROWS = simulate_measurements([0, 1, -1], 12).rows
SUBJECT_INDICES = np.array([2, 0, 1, 2])


def make_term(function, rows=ROWS):
    class Custom(bm.Model):
        tasks = (Measurement,)
        parameters = (bm.Parameter("x"), bm.Parameter("rate", "logit"))
        run = staticmethod(function)

    bound_model = bind_model(Custom, Measurement(), rows)
    return LikelihoodTerm(bound_model, rows, slice(None), np.arange(rows.subject_count))


def draw_particles(particle_count, parameter_count=2):
    shape = (len(SUBJECT_INDICES), parameter_count, particle_count)
    return np.random.default_rng(0).normal(size=shape)


def interpret(term, particles):
    """Return the log-likelihoods of `particles` from the Python interpreter."""
    evaluator = term.bound_model.evaluator.to_interpreted()
    return np.transpose(
        [
            evaluator.compute_log_likelihood(
                evaluator.to_constrained(x), term.rows, SUBJECT_INDICES
            )
            for x in np.moveaxis(particles, 2, 0)
        ]
    )


def compute_utility(outcome, curvature):
    if outcome > 0:
        return outcome**curvature
    if outcome < -1:
        return -1.0
    return -2 * (-outcome) ** curvature


def run_with_branches(p, task):
    q = task.table(2, 0.0)
    index = 0
    gain_count = 0
    for _ in task:
        task.measure(q[index] + 0.1 * gain_count + compute_utility(p.x - q[0], p.rate))
        index = 1 - index
        error = task.read("y") - q[index] + p.x
        rate = p.rate if error > 0 else 0.5
        is_small = not (error > 1 or error < -1)
        q[0] += 0.1 * is_small + 0.05 * (p.x > 0)
        if index == 1 and p.x > 1:
            continue
        if error > 0 and p.rate < 0.7:
            q[index] += rate * error
            gain_count += 1
        elif -1 < error < 0:
            for option in range(2):
                q[option] *= rate
        else:
            q[index] = 0.3 * task.read("y")


def run_with_functions(p, task):
    for _ in task:
        task.measure(
            math.tanh(p.x) + math.erf(p.x) * math.erfc(p.x) + np.sin(p.x) * math.cos(p.x)
            + math.log1p(p.rate) * math.expm1(-p.rate) + math.sqrt(p.rate) + abs(p.x)
            + np.log(p.rate) * bm.logistic(p.x) + p.x**2 + p.x**3 + 2**p.x
            + max(p.x, 0, p.rate) + min(1, +p.x) + math.exp(-1000 * p.rate)
            + 1 / (1 + np.exp(2000 * p.x)) + 1e-3 * math.log(1e-310 + max(p.x, 0))
        )  # fmt: skip


def run_with_rare_exit(p, task):
    for trial in task:
        if p.x > 2.5 and trial > 3:
            break
        task.measure(p.x * p.rate)


def run_with_divergent_scoring(p, task):
    for _ in task:
        if p.x > 0:
            task.measure(p.rate)


def run_with_parameter_index(p, task):
    q = task.table(2, 0.0)
    for _ in task:
        q[1 if p.x > 0 else 0] += p.rate
        task.measure(q[0])


@pytest.mark.parametrize(
    "function", [run_with_branches, pytest.param(run_with_functions, marks=pytest.mark.slow)]
)
def test_driver_decides_every_lane_as_python_does(function):
    term = make_term(function)
    particles = draw_particles(32)
    actual = term.batch_evaluator.run_driver(BatchedMode(), particles, SUBJECT_INDICES)
    np.testing.assert_allclose(actual, interpret(term, particles), rtol=1e-12)
    assert term.is_batched


@pytest.mark.parametrize(
    ("function", "is_batched"),
    [
        (run_with_rare_exit, True),
        pytest.param(run_with_divergent_scoring, False, marks=pytest.mark.slow),
        (run_with_parameter_index, False),
    ],
)
def test_branch_without_lane_wise_form_falls_back_to_scalars(function, is_batched):
    term = make_term(function)
    particles = draw_particles(20)
    particles[1, 0, 3] = 3.0
    actual = term.compute_batches(particles, SUBJECT_INDICES)
    np.testing.assert_allclose(actual, interpret(term, particles), rtol=1e-12)
    assert term.is_batched == is_batched
    trials = term.batch_evaluator.evaluate_trials(particles[1], SUBJECT_INDICES[1])
    np.testing.assert_allclose(trials.sum(axis=0), actual[1])


@pytest.mark.slow
def test_sessions_and_slopes_equal_scalar_mode():
    model = bm.models.DeltaRule(initial_value=0)
    design = bm.Design(bm.tasks.Bandit(payoffs=[[0, 1], [0, 0, 1]]), 3, trials=40)
    trials = bm.simulate(model, design, {"alpha": 0.3, "beta": 2, "stickiness": 0}, seed=1).trials
    data = bm.read(trials.assign(session=1 + (trials["trial"] > 25)), "bandit", learning="restart")
    hierarchy = build_hierarchy(model, data, effects={"alpha": "session", "beta": "session"})
    term = hierarchy.components[0].terms[0]
    particles = draw_particles(16, 5)
    actual = term.batch_evaluator.run_driver(BatchedMode(), particles, SUBJECT_INDICES)
    np.testing.assert_allclose(actual, interpret(term, particles), rtol=1e-12)


@pytest.mark.slow
def test_failed_check_in_one_lane_names_the_line():
    def run(p, task):
        for trial in task:
            task.measure(p.x + (2 ** -(trial + 1) if p.x > 50 else p.rate))

    term = make_term(run)
    particles = draw_particles(16)
    assert term.is_batched
    particles[2, 0, 5] = 60.0
    with pytest.raises(bm.ModelError, match=r"(?s)test_batches.py.*negative integer power"):
        term.compute_batches(particles, SUBJECT_INDICES)


@pytest.fixture(scope="module")
def level_term():
    return LikelihoodTerm(bind_model(Level, Measurement(), ROWS), ROWS, slice(None), np.arange(3))


@pytest.mark.parametrize("particle_count", [0, 1, 15, 16, 17, 64])
def test_any_particle_count_gives_closed_form(level_term, particle_count):
    particles = draw_particles(particle_count, 1)
    residuals = ROWS["y"].reshape(3, -1, 1)[SUBJECT_INDICES] - particles
    expected = -0.5 * (residuals**2 + math.log(2 * math.pi)).sum(axis=1)
    np.testing.assert_allclose(level_term.compute_batches(particles, SUBJECT_INDICES), expected)


def test_single_precision_is_ignored_for_user_code(level_term):
    particles = draw_particles(16, 1)
    actual = level_term.compute_batches(particles, SUBJECT_INDICES, single_precision=True)
    np.testing.assert_array_equal(actual, level_term.compute_batches(particles, SUBJECT_INDICES))


def test_single_precision_gives_double_precision_far_from_the_prior(study):
    term = build_hierarchy(bm.models.TwoStepHybrid(), study).components[0].terms[0]
    particles = draw_particles(40, 6)
    is_far = np.random.default_rng(1).random((4, 40)) < [[0.0], [0.1], [0.6], [1.0]]
    particles[:, 3][is_far] += 100  # This makes beta1 overflow in single precision.
    particles[3, 3, :20] -= 80
    expected = term.compute_batches(particles, SUBJECT_INDICES)
    actual = term.compute_batches(particles, SUBJECT_INDICES, single_precision=True)
    np.testing.assert_allclose(actual[is_far], expected[is_far], rtol=1e-13)
    assert 1e-7 < np.abs(actual - expected)[~is_far].max() < 2e-4


def test_printed_fit_names_a_model_that_is_not_batched(hybrid, monkeypatch):
    assert "at once" not in " ".join(repr(hybrid).split())
    monkeypatch.setattr(LikelihoodTerm, "is_batched", False)
    assert "TwoStepHybrid() cannot be evaluated" in " ".join(repr(hybrid).split())


def test_non_finite_log_likelihood_becomes_minimum(level_term):
    particles = draw_particles(16, 1)
    particles[0, 0, :2] = np.nan, np.inf
    is_minimum = level_term.compute_batches(particles, SUBJECT_INDICES) == MIN_LOG_LIKELIHOOD
    assert np.argwhere(is_minimum).tolist() == [[0, 0], [0, 1]]


def test_threads_do_not_change_results(level_term, monkeypatch):
    particles = draw_particles(32, 1)
    expected = level_term.compute_batches(particles, SUBJECT_INDICES)
    monkeypatch.setattr("bayes_models.kernel.evaluator.MIN_TRIALS_PER_THREAD", 1)
    monkeypatch.setattr("bayes_models.kernel.evaluator.get_thread_count", lambda: 3)
    np.testing.assert_array_equal(level_term.compute_batches(particles, SUBJECT_INDICES), expected)


@pytest.mark.parametrize("shape", [(4, 1), (3, 1, 16), (4, 2, 16)])
def test_wrong_shape_raises(level_term, shape):
    with pytest.raises(ValueError, match="has shape"):
        level_term.compute_batches(np.zeros(shape), SUBJECT_INDICES)
