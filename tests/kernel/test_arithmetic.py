import math

import numba
import numpy as np
import pytest
from helpers import Level, Measurement, simulate_measurements
from scipy import stats

import bayes_models as bm
from bayes_models.hierarchy.binding import bind_model
from bayes_models.kernel.numba_types.math import compute_exp_nonpositive


def build_evaluator(function, parameter_count, data):
    parameters = tuple(bm.Parameter(f"x{index}") for index in range(parameter_count))
    model_class = type(
        "Probe", (bm.Model,), {"parameters": parameters, "run": staticmethod(function)}
    )
    return bind_model(model_class, Measurement(), data.rows).evaluator


def apply_all_operations(p, task):
    a = p.x0
    b = p.x1
    total = 0
    total += a * b - a / b + 2 / b - (1 - a) + (+a) * True + -b
    total *= 0.5
    total -= math.exp(a) + np.exp(-b) + math.log(b) + np.log1p(b) + math.expm1(a)
    total /= 1 + b
    total += math.sqrt(b) + math.tanh(a) + math.sin(a) * np.cos(b) + math.erf(a) * math.erfc(b)
    total += abs(a) + max(a, b) + 2 * min(a, 0.1) + max(a, 0.3, -b) + bm.logistic(3 * a)
    total += a**2 + b**a + 2.0**a + b**0.5 + 0.0**b + (0 * a) ** 2
    total += a if a > b or b <= 0.5 else b
    task.score(total)


def test_dual_operations_match_interpreter_and_finite_differences():
    data = simulate_measurements(np.zeros(40), 1)
    evaluator = build_evaluator(apply_all_operations, 2, data)
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.normal(size=40), rng.uniform(0.1, 2, 40)])

    def interpret_log_likelihood(parameters):
        return evaluator.to_interpreted().compute_log_likelihood(parameters, data.rows)

    values, gradients = evaluator.compute_gradient(points, data.rows)
    finite_differences = [
        (interpret_log_likelihood(points + step) - interpret_log_likelihood(points - step)) / 2e-6
        for step in 1e-6 * np.eye(2)
    ]
    np.testing.assert_allclose(values, interpret_log_likelihood(points), rtol=1e-12)
    np.testing.assert_allclose(gradients, np.transpose(finite_differences), rtol=1e-6, atol=1e-6)


def test_gradient_with_more_parameters_than_lanes_is_exact():
    def score_weighted_squares(p, task):
        for index in range(21):
            task.score(index * p[index] * p[index])

    data = simulate_measurements([0, 0], 1)
    points = np.random.default_rng(1).normal(size=(2, 21))
    _, gradients = build_evaluator(score_weighted_squares, 21, data).compute_gradient(
        points, data.rows
    )
    np.testing.assert_allclose(gradients, 2 * np.arange(21) * points)


def test_max_with_nan_operand_returns_nan():
    def score_maximum(p, task):
        task.score(max(p.x0, p.x1))

    data = simulate_measurements([0, 0], 1)
    values, _ = build_evaluator(score_maximum, 2, data).compute_gradient(
        np.array([[np.nan, 1], [1, np.nan]]), data.rows
    )
    assert np.isnan(values).all()


def test_inline_exp_over_its_range_matches_math_exp():
    compiled = numba.njit(lambda x: compute_exp_nonpositive(x))
    for x in -np.geomspace(1e-12, 700, 3000):
        assert compiled(x) == pytest.approx(math.exp(x), rel=2e-14, abs=0)
    assert compiled(0.0) == 1
    assert compiled(-math.inf) < 1e-300
    assert math.isnan(compiled(math.nan))


def test_log_likelihood_with_many_extreme_logits_does_not_overflow():
    data = bm.examples.simulated_two_step(people=1, trials=3000)
    params = dict(alpha=0.5, lam=0.5, omega=0.5, beta1=0, beta2=0, stickiness=0)
    model = bm.models.TwoStepHybrid()
    np.testing.assert_allclose(bm.log_likelihood(model, data, params), 6000 * np.log(0.5))
    switches = data.rows.sum_by_subject(
        np.nan_to_num(np.abs(data.rows["choice1"] - data.rows.lag_values(data.rows["choice1"])))
    )
    actual = bm.log_likelihood(model, data, params | {"stickiness": 1e4})
    np.testing.assert_allclose(actual, 3001 * np.log(0.5) - 1e4 * switches)


@pytest.mark.parametrize("magnitude", [1e-250, 1e-60, 0.3, 1e60, 1e250])
def test_score_density_with_any_magnitude_adds_its_log(magnitude):
    def score_densities(p, task):
        for _ in task:
            task.score_density(p.x0 * p.x1)

    data = simulate_measurements([0, 0], 40)
    points = np.array([[magnitude, 2.0], [magnitude, 0.5]])
    evaluator = build_evaluator(score_densities, 2, data)
    values, gradients = evaluator.compute_gradient(points, data.rows)
    np.testing.assert_allclose(values, 40 * np.log(points).sum(axis=1), rtol=1e-12)
    np.testing.assert_allclose(gradients, 40 / points, rtol=1e-12)
    pointwise = evaluator.evaluate_pointwise(points, data.rows).log_likelihood
    np.testing.assert_allclose(pointwise, np.log(points).sum(axis=1).repeat(40), rtol=1e-12)


def make_learner(is_narrow):
    def learn_with_table(p, task):
        update_values(p, task, task.table(2, p.x1))

    def learn_with_narrow_table(p, task):
        update_values(p, task, task.narrow_table(2, p.x1))

    return learn_with_narrow_table if is_narrow else learn_with_table


def update_values(p, task, values):
    for trial in task:
        selected = p.x0 if trial % 3 else p.x5
        task.measure(max(values[0], p.x4) + selected / p.x4 - min(p.x5, values[1]))
        values[trial % 2] += p.x0 * p.x3 * (task.read("y") - max(values[0], values[1]) + p.x2)


@pytest.mark.parametrize("parameter_count", [6, 11, 20])
def test_narrow_table_gradient_equals_table_gradient(parameter_count):
    data = simulate_measurements(np.arange(30) / 10, 9)
    points = np.random.default_rng(2).uniform(0.1, 0.9, (30, parameter_count))
    actual = [
        build_evaluator(make_learner(is_narrow), parameter_count, data).compute_gradient(
            points, data.rows
        )
        for is_narrow in (False, True)
    ]
    for wide, narrow in zip(*actual, strict=True):
        np.testing.assert_allclose(narrow, wide, rtol=1e-11)
    assert actual[1][1][:, :6].any(axis=0).all()


def test_narrow_table_with_fifth_parameter_raises():
    def store_fifth_parameter(p, task):
        values = task.narrow_table(1, 0.0)
        for _ in task:
            values[0] += p.x4
            task.measure(values[0])

    data = simulate_measurements([0], 2)
    with pytest.raises(bm.ModelError, match="first four parameters"):
        build_evaluator(store_fifth_parameter, 5, data).compute_gradient(
            np.zeros((1, 5)), data.rows
        )


def test_evaluator_with_several_threads_preserves_row_order():
    data = simulate_measurements([0, 1, 2], 500)
    evaluator = bind_model(Level, Measurement(), data.rows).evaluator
    subject_indices = np.arange(901) % 3
    points = np.random.default_rng(0).normal(size=(901, 1))
    residuals = data.rows["y"].reshape(3, -1)[subject_indices] - points
    values, gradients = evaluator.compute_gradient(points, data.rows, subject_indices)
    np.testing.assert_allclose(gradients[:, 0], residuals.sum(axis=1), atol=1e-9)
    np.testing.assert_allclose(values, stats.norm.logpdf(residuals).sum(axis=1))
    np.testing.assert_allclose(
        evaluator.compute_log_likelihood(points, data.rows, subject_indices), values
    )
