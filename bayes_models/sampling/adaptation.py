"""The choice of a `Tuning` from the states and statistics of all chains."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from scipy.special import ndtri

from ..utils.types import BoolArray, FloatArray
from .ensemble import Proposals
from .joint import JointDensity
from .subject_adaptation import STATE_COUNT, adapt_subjects
from .target import State, Target
from .trace import MOVES, Trace
from .transition import Kernel, Metric, Tuning

MIN_GRADIENT_COUNT = 30  # With fewer gradients, curvature is estimated by finite differences.
MIN_CORRELATION_Z = 3.5
JOINT_PERIODS = (1, 2, 4, 8, 16)
MAX_WARM_UP_PERIOD = 4  # The joint move must run often enough to be adapted.
PARTICLE_COUNTS = (16, 32, 64)
# These are the costs of the ensemble move and of each of its particles, in joint gradients.
ENSEMBLE_COST = 1.5
PARTICLE_COST = 0.2
# This is the mean squared jump, in posterior variances, of NUTS on a normal posterior.
IDEAL_SQUARED_JUMP = 2.8
# A subject who keeps their particle more often than this gets extra rounds.
MAX_SUBJECT_RETENTION = 0.7
MAX_MEDIAN_RETENTION = 0.5


def estimate_curvature(
    compute_gradient: Callable[[FloatArray], FloatArray], position: FloatArray
) -> FloatArray:
    """Return the size of the Hessian's diagonal at `position`, as a diagonal matrix."""
    gradient = compute_gradient(position)
    curvatures = np.empty(len(position))
    for index in range(len(position)):
        shifted = position.copy()
        shifted[index] += (step := 1e-4 * abs(position[index]) + 1e-8)
        curvatures[index] = abs(compute_gradient(shifted)[index] - gradient[index]) / step
    return np.diag(np.where((curvatures > 0) & (curvatures < np.inf), curvatures, 1.0))


def compute_scale(target: Target, precision: FloatArray, is_free: BoolArray) -> FloatArray:
    """Return a square root of the inverse of `precision`, in the coordinates `is_free`."""
    sds = np.sqrt(np.diag(precision))
    correlation = precision / np.outer(sds, sds)
    # The joint density is symmetric in the sign of a spread, so the mass matrix must be too.
    correlation[target.spreads] = correlation[:, target.spreads] = 0
    np.fill_diagonal(correlation, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation[np.ix_(is_free, is_free)])
    scale = np.zeros((len(sds), len(eigenvalues)))
    scale[is_free] = eigenvectors / np.sqrt(eigenvalues.clip(0.02)) / sds[is_free, None]
    return scale


def estimate_precision(gradients: FloatArray) -> FloatArray:
    """Return the covariance of `gradients`, without the entries that may be noise.

    It equals the mean curvature of the conditional posteriors that a move samples.
    """
    # Clipping keeps one visit to a funnel from setting the scale of all steps.
    limits = 3 * np.quantile(abs(gradients), 0.9, axis=0) + 1e-100
    gradients = np.nan_to_num(gradients).clip(-limits, limits)
    covariance = gradients.T @ gradients / len(gradients) + 1e-100 * np.eye(len(limits))
    variances = np.diag(covariance)
    is_clear = covariance**2 * len(gradients) > MIN_CORRELATION_Z**2 * np.outer(
        variances, variances
    )
    return covariance * is_clear


def update_step_size(step_size: float, accept: FloatArray, target_accept: float) -> float:
    """Return the step size for `target_accept`, given the acceptance rates of `step_size`.

    For a normal density, the rate is 2 Φ(-c step_size²) for some c (Beskos et al., 2013).
    """
    if not len(accept):
        return step_size
    ratio = ndtri(target_accept / 2) / ndtri(np.clip(accept.mean(), 0.01, 0.999) / 2)
    return min(1.5, step_size * float(np.clip(np.sqrt(ratio), 0.3, 1.5)))


def choose_schedule(kernel: Kernel, trace: Trace, start: int, max_period: int) -> Tuning:
    """Choose the particle count and the joint period that mix the slowest coordinate cheapest."""
    tuning = kernel.tuning
    variances = trace["position"][:, trace.length // 4 :].var(axis=(0, 1))
    ensemble_jumps = trace.get_records("ensemble", start).jump
    ensemble_jumps *= find_free_coordinates(kernel.target, tuning.proposals)
    joint = trace.get_records("joint", trace.length // 4)
    # A rate approximates one minus the autocorrelation.
    ensemble_rates, joint_rates = (
        np.clip(
            np.sum(jumps**2, axis=0) / max(len(jumps), 1) / (IDEAL_SQUARED_JUMP * variances),
            1e-6,
            1,
        )
        for jumps in (ensemble_jumps, joint.jump)
    )

    def compute_efficiency(schedule: tuple[int, int]) -> float:
        particle_count, period = schedule
        # The variance that the particles add to the gradient falls with their number.
        noise = (1 / ensemble_rates - 1) * tuning.particle_count / particle_count
        correlation = noise / (1 + noise) * (1 - joint_rates) ** (1 / period)
        effective_draws = np.min((1 - correlation) / (1 + correlation))
        joint_cost = (1 + joint.gradient_count.mean()) / period
        return effective_draws / (ENSEMBLE_COST + PARTICLE_COST * particle_count + joint_cost)

    schedules = product(PARTICLE_COUNTS, [x for x in JOINT_PERIODS if x <= max_period])
    particle_count, period = max(schedules, key=compute_efficiency)
    return tuning._replace(particle_count=particle_count, joint_period=period)


def fit_metrics(kernel: Kernel, state: State, gradients: Sequence[FloatArray]) -> list[FloatArray]:
    """Return the scales of the two moves, from their `gradients` or the curvature at `state`."""
    target = kernel.target
    ensemble = kernel.draw_particles(state, target.compute_population(state.position))
    density = JointDensity(target, kernel.tuning.transform, state)
    gradient_functions = [
        (lambda x: ensemble.evaluate_position(x).gradient, state.position),
        (lambda x: density.evaluate_position(x, density.offsets).gradient, density.linear),
    ]
    precisions = [
        estimate_precision(samples)
        if len(samples) >= MIN_GRADIENT_COUNT
        else estimate_curvature(*function)
        for function, samples in zip(gradient_functions, gradients, strict=True)
    ]
    is_free = find_free_coordinates(target, kernel.tuning.proposals)
    return [
        compute_scale(target, precisions[0], is_free),
        compute_scale(target, precisions[1], np.ones_like(is_free)),
    ]


def find_free_coordinates(target: Target, proposals: Proposals) -> BoolArray:
    """Return which coordinates of a position the ensemble move updates."""
    return ~np.isin(target.find_coordinate_columns(), np.flatnonzero(proposals.is_noncentred))


def create_tuning(
    target: Target, proposals: Proposals, states: Sequence[State], generator: np.random.Generator
) -> Tuning:
    """Return the first tuning, from the pilot's `proposals` and its overdispersed `states`."""
    proposals, transform = adapt_subjects(target, proposals, states, generator)
    metric = Metric(np.empty(0), 1.2 * target.hyperparameters.size**-0.25)
    no_rounds = np.zeros_like(target.subject_indices)
    tuning = Tuning(
        proposals, transform, metric, metric, PARTICLE_COUNTS[0], 2, False, no_rounds, 1
    )
    scales = fit_metrics(Kernel(target, tuning, generator), states[0], [np.empty(0)] * 2)
    return tuning._replace(
        ensemble_metric=metric._replace(scale=scales[0]),
        joint_metric=metric._replace(scale=scales[1]),
    )


def update_tuning(
    kernel: Kernel, trace: Trace, start: int, target_accept: float, is_warm: bool
) -> Tuning:
    """Adapt the tuning of `kernel` to the iterations of `trace` from `start`.

    Until `is_warm`, the joint period is limited and no subject gets extra rounds.
    """
    target, tuning, generator = kernel
    chain_count = len(trace["position"])
    iterations = np.linspace(trace.length // 4, trace.length, STATE_COUNT + 2)[1:-1].astype(int)
    states = [trace.get_state(i % chain_count, x) for i, x in enumerate(iterations)]
    proposals, transform = adapt_subjects(target, tuning.proposals, states, generator)
    tuning = tuning._replace(proposals=proposals, transform=transform)

    kernel = kernel._replace(tuning=tuning)
    tuning = choose_schedule(
        kernel, trace, start, JOINT_PERIODS[-1] if is_warm else MAX_WARM_UP_PERIOD
    )
    records = [trace.get_records(move, start) for move in MOVES]
    gradients = [trace.get_records(move, trace.length // 4).gradient for move in MOVES]
    scales = fit_metrics(kernel, states[-1], gradients)
    metrics = [
        Metric(scale, update_step_size(metric.step_size, record.accept, target_accept))
        for scale, metric, record in zip(
            scales, (tuning.ensemble_metric, tuning.joint_metric), records, strict=True
        )
    ]
    tuning = tuning._replace(ensemble_metric=metrics[0], joint_metric=metrics[1])

    retention = 1 - trace["has_moved"][:, start:].mean(axis=1)
    moves_offsets = bool(np.median(retention) > MAX_MEDIAN_RETENTION)
    if moves_offsets != tuning.moves_offsets:
        # The step size of a given acceptance rate falls with the fourth root of the dimension.
        ratio = (1 + states[0].subjects.size / len(states[0].position)) ** 0.25
        step_size = metrics[1].step_size * (1 / ratio if moves_offsets else ratio)
        tuning = tuning._replace(
            moves_offsets=moves_offsets, joint_metric=metrics[1]._replace(step_size=step_size)
        )
    if is_warm:
        is_slow = retention.max(axis=0) > MAX_SUBJECT_RETENTION
        tuning = tuning._replace(extra_rounds=np.maximum(tuning.extra_rounds, is_slow))
    return tuning
