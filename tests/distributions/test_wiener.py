import numpy as np
import pandas as pd
import pytest
import references
from helpers import simulate_measurements
from scipy import integrate, stats

import bayes_models as bm
from bayes_models.hierarchy.binding import bind_model
from bayes_models.kernel.numba_types.dual import get_primal

ARGUMENT_NAMES = ["rt", "upper", "v", "a", "z", "t", "sv", "sz", "st"]
# These upper-boundary log densities come from WienR, as published in Stan's tests.
WIENR_CASES = [
    ((2, 1, 2, 2, 0.1, 1e-9, 0, 0, 0), -4.28564747866615),
    ((3, 1, 2, 2, 0.5, 0.01, 0.2, 0, 0), -7.52379235146909),
    ((4, 1, 4, 10, 0.8, 0.01, 0, 0.1, 0), -26.1551056209248),
    ((1, 1, 3, 1.5, 0.5, 0.1, 0.5, 0.2, 0), -3.1448097740735),
    ((9, 1, 4.5, 11, 0.12, 0.01, 0.7, 0.1, 0.009), -12.5788594249676),
]
FULL_DDM = bm.models.DDM(sv=True, sz=True, st=True, contaminant=0)


class DensityModel(bm.Model):
    parameters = tuple(map(bm.Parameter, ARGUMENT_NAMES))

    def run(p, task):
        rt = get_primal(p.rt)
        upper = get_primal(p.upper)
        task.score(bm.wiener_log_density(rt, upper, p.v, p.a, p.z, p.t, p.sv, p.sz, p.st))


@pytest.fixture(scope="module")
def density():
    """Return a function from argument columns to compiled log densities and gradients."""
    data = simulate_measurements([0], 1)
    evaluator = bind_model(DensityModel, data.task, data.rows).evaluator

    def evaluate_density(*columns):
        points = np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, columns)))
        return evaluator.compute_gradient(points, data.rows, np.zeros(len(points), dtype=int))

    return evaluate_density


def draw_parameters(row_count, seed):
    """Return rows of v, a, z, t, sv, sz and st. Each variability is 0 with probability 0.5."""
    rng = np.random.default_rng(seed)
    low = [-5, 0.4, 0.1, 0.05, 0.1, 0.05, 0.02]
    high = [5, 5, 0.9, 1, 1.5, 0.8, 0.5]
    values = rng.uniform(low, high, (row_count, 7))
    values[:, 5] *= 2 * np.minimum(values[:, 2], 1 - values[:, 2])
    values[:, 4:] *= rng.random((row_count, 3)) < 0.5
    return values


@pytest.mark.parametrize(("arguments", "published"), WIENR_CASES)
def test_log_density_matches_published_values(density, arguments, published):
    assert density(*arguments)[0].item() == pytest.approx(published, abs=1e-6)
    assert bm.wiener_log_density(*arguments) == pytest.approx(published, abs=1e-6)


@pytest.mark.parametrize("rt", [0.35, 0.45, 0.69, 0.7, 0.71, 1.5])
@pytest.mark.parametrize("a", [1.0, 2.0])
def test_log_density_within_nondecision_range_matches_quad(density, rt, a):
    expected, _ = integrate.quad(
        lambda t: references.compute_wiener_density(rt - t, 1, 1.0, a, 0.5, 0) / 0.4,
        0.3,
        min(0.7, rt),
        epsrel=1e-11,
        epsabs=0,
    )
    assert density(rt, 1, 1.0, a, 0.5, 0.3, 0, 0, 0.4)[0].item() == pytest.approx(
        np.log(expected), abs=1e-6
    )


def test_log_likelihood_of_cavanagh_data_matches_reference(shared):
    path = shared / "cavanagh2011" / "cavanagh_theta_nn.csv"
    data = bm.read(path, "choice_rt", columns={"subject": "subj_idx"}, contaminant_range=5)
    actual = bm.log_likelihood(
        bm.models.DDM(contaminant=0.05), data, dict(v=0.4, a=2, z=0.5, t=0.35)
    )
    assert actual.sum() == pytest.approx(-6211.612048817, abs=1e-6)


def get_probability_tolerance(a, z, sz, st):
    """Return the absolute accuracy of a probability that is integrated from the density.

    The density peaks at a decision time of about `distance ** 2 / 3`. The quadratures over
    non-decision time lose accuracy when that is short relative to `st`.
    """
    distance = a * (min(z, 1 - z) - sz / 2)
    if distance**2 < 0.03 * st:
        return 1e-4
    if distance**2 < 0.3 * st or sz > 0:
        return 2e-6
    return 2e-8


def test_nondecision_quadrature_meets_stated_accuracy(density):
    nodes, weights = np.polynomial.legendre.leggauss(150)
    rng = np.random.default_rng(1)
    parameter_rows = draw_parameters(2000, 7)
    for v, a, z, t, sv, sz, st in parameter_rows[parameter_rows[:, 6] > 0]:
        upper = rng.integers(2)
        time = rng.uniform(0, st) if rng.random() < 0.5 else st + np.exp(rng.uniform(-6, 0.7))
        min_time = max(time - st, 1e-8)
        half_width = np.log(time / min_time) / 2
        times = min_time * np.exp(half_width * (nodes + 1))
        densities = np.exp(density(t + times, upper, v, a, z, t, sv, sz, 0)[0])
        expected = half_width * weights @ (times * densities) / st
        if expected < 1e-4:
            continue
        # This is the distance from the nearest start to the boundary that was reached.
        distance = a * ((1 - z if upper else z) - sz / 2)
        if time > 1.1 * st:
            tolerance = 1e-11
        elif distance**2 >= 0.5 * st:
            tolerance = 1e-6
        elif distance**2 >= 0.1 * st:
            tolerance = 2e-5
        else:
            tolerance = 2e-3
        actual = density(t + time, upper, v, a, z, t, sv, sz, st)[0].item()
        assert actual == pytest.approx(np.log(expected), abs=tolerance)


def test_density_integral_matches_choice_probability_and_survival(density):
    nodes, weights = np.polynomial.legendre.leggauss(400)

    def integrate_density(upper, parameters, start_time, stop_time):
        """Integrate over decision time, using its logarithm as the integration variable."""
        half_width = np.log(stop_time / start_time) / 2
        times = start_time * np.exp(half_width * (nodes + 1))
        return (
            half_width
            * weights
            @ (times * np.exp(density(parameters[3] + times, upper, *parameters)[0]))
        )

    for parameters in draw_parameters(40, 0):
        v, a, z, t, sv, sz, st = parameters
        tolerance = get_probability_tolerance(a, z, sz, st)
        upper = integrate_density(1, parameters, 1e-7, st + 1e-7) + integrate_density(
            1, parameters, st + 1e-7, 300
        )
        assert upper == pytest.approx(bm.wiener_choice_probability(v, a, z, sv, sz), abs=tolerance)
        for time in (st + 0.1 * a * a, st + 0.7 * a * a):
            survival = sum(integrate_density(side, parameters, time, 300) for side in (0, 1))
            assert bm.wiener_survival(t + time, *parameters) == pytest.approx(
                survival, abs=tolerance
            )


@pytest.mark.slow
def test_simulated_trials_follow_density(density):
    values = draw_parameters(30, 1)
    subject_parameters = pd.DataFrame(
        values, [f"s{n + 1:03}" for n in range(30)], ARGUMENT_NAMES[2:]
    )
    subject_parameters["sz"] /= 2 * np.minimum(subject_parameters["z"], 1 - subject_parameters["z"])
    data = bm.simulate(
        FULL_DDM, bm.Design("choice_rt", 30, trials=4000), subject_parameters, seed=1
    )
    times = np.geomspace(1e-6, 200, 3000)
    p_values = []
    for parameters, (_, subject_trials) in zip(values, data.trials.groupby("subject"), strict=True):
        rts = parameters[3] + times
        lower, upper = (
            integrate.cumulative_trapezoid(
                np.exp(density(rts, side, *parameters)[0]), rts, initial=0
            )
            for side in (0, 1)
        )
        cdf_values = np.where(
            subject_trials["response"],
            lower[-1] + np.interp(subject_trials["rt"], rts, upper),
            np.interp(subject_trials["rt"], rts, lower),
        )
        p_values.append(stats.kstest(cdf_values, "uniform").pvalue)
    assert min(p_values) > 0.0005
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_log_density_gradient_matches_finite_differences(density):
    rng = np.random.default_rng(2)
    values = draw_parameters(300, 2)
    rt = values[:, 3] + values[:, 1] ** 2 * np.exp(rng.uniform(-4, 1, 300))
    points = np.column_stack([rt, rng.integers(2, size=300), values])
    _, gradients = density(*points.T)
    for column in range(2, 9):
        step = 1e-6 * np.eye(9)[column]
        is_enabled = points[:, column] != 0
        finite_differences = (
            density(*(points + step).T)[0] - density(*(points - step).T)[0]
        ) / 2e-6
        np.testing.assert_allclose(
            gradients[is_enabled, column], finite_differences[is_enabled], rtol=1e-5, atol=1e-5
        )


def test_log_density_with_extreme_arguments_is_finite(density):
    axes = [
        [1e-6, 1e-3, 60, 1e4],
        [0, 1],
        [-50, 0, 50],
        [0.01, 1, 50],
        [0, 1e-6, 0.5, 1],
        [0],
        [0, 10],
        [0, 1e-7],
        [0, 1],
    ]
    values, gradients = density(*(axis.ravel() for axis in np.meshgrid(*axes)))
    assert np.isfinite(values).all()
    assert np.isfinite(gradients).all()
    assert density(0.2, 1, 1, 1, 0.5, 0.3, 0, 0, 0)[0] == -np.inf


def test_log_density_at_series_switch_is_continuous(density):
    v, a, z, t, sv, _, _ = draw_parameters(100, 3).T
    below, above = (
        density(t + 0.5 * a * a + step, 1, v, a, z, t, sv, 0, 0) for step in (-1e-12, 1e-12)
    )
    np.testing.assert_allclose(below[0], above[0], atol=1e-9)
    np.testing.assert_allclose(below[1], above[1], atol=1e-8)
