"""NUTS leaves known distributions invariant, also where its steps are subdivided."""

import numpy as np
import pytest
from scipy import stats

from bayes_models.sampling.nuts import Evaluation, Trajectory


def evaluate_funnel(point):
    """Neal's funnel: v is standard normal, and x is normal with a log SD of 1.5 v."""
    v, x = point
    precision = np.exp(-3 * v)
    log_density = -0.5 * v**2 - 1.5 * v - 0.5 * precision * x**2
    gradient = np.array([-v - 1.5 + 1.5 * precision * x**2, -precision * x])
    return Evaluation(log_density, gradient, point)


def run_transition(evaluate, point, generator, step_size, max_halvings):
    trajectory = Trajectory(lambda shift: evaluate(point + shift), generator, max_halvings)
    with np.errstate(all="ignore"):
        return trajectory.sample_point(evaluate(point), step_size, 3).payload, trajectory


@pytest.mark.parametrize("max_halvings", [1, 6])
def test_transitions_preserve_funnel(max_halvings):
    generator = np.random.default_rng(1)
    v, z = stats.norm.ppf(stats.qmc.Sobol(2, rng=generator).random(1024).T)
    starts = np.column_stack([v, z * np.exp(1.5 * v)])
    ends = starts
    for _ in range(3):
        results = [run_transition(evaluate_funnel, x, generator, 0.9, max_halvings) for x in ends]
        ends = np.array([point for point, _ in results])
    assert np.mean((ends != starts).all(axis=1)) > 0.7
    assert stats.kstest(ends[:, 0], "norm").pvalue > 0.01
    assert stats.kstest(ends[:, 1] * np.exp(-1.5 * ends[:, 0]), "norm").pvalue > 0.01
    # Without the reversibility check, points drift out of the funnel's neck.
    drift = ends[:, 0] - starts[:, 0]
    assert abs(drift.mean()) < 3 * stats.sem(drift)


def test_subdivision_resolves_divergence_in_narrow_region():
    def evaluate_narrow(point):
        return Evaluation(-200 * point @ point, -400 * point, point)

    def count_divergences(max_halvings):
        generator = np.random.default_rng(0)
        points = generator.normal(0, 0.05, (50, 1))
        results = [run_transition(evaluate_narrow, x, generator, 1.0, max_halvings) for x in points]
        return sum(trajectory.is_divergent for _, trajectory in results)

    assert count_divergences(0) > 45
    assert count_divergences(6) == 0
