"""Payoffs that follow one of a few time courses, each of which several subjects share.

A schedule's payoff distribution is that of its subjects' rewards in a window of trials. The score
predicts each subject's rewards from the other subjects' alone.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from ...utils.types import FloatArray, IndexArray
from .observations import PRIOR_COUNT, DonorPools, Observations, draw_categories

MAX_SCHEDULE_COUNT = 8
ITERATION_COUNT = 12
RESTART_COUNT = 3
MIN_WINDOW_WEIGHT = 1.0  # A window with less donor weight is widened.


def compute_window_bounds(session_of_time: IndexArray, half_width: int) -> IndexArray:
    """Return the (start, stop) time indices of each window, which stays within its session."""
    times = np.arange(len(session_of_time))
    start = np.searchsorted(session_of_time, session_of_time, side="left")
    stop = np.searchsorted(session_of_time, session_of_time, side="right")
    return np.array(
        [np.maximum(times - half_width, start), np.minimum(times + half_width + 1, stop)]
    )


class WindowSums:
    """Sums weights over the other subjects' observations with the same key in each window."""

    def __init__(self, observations: Observations, key: IndexArray, bounds: IndexArray) -> None:
        stride = observations.time_count + 1
        windows = bounds[:, observations.time]

        def locate_windows(keys: IndexArray) -> tuple[IndexArray, IndexArray]:
            positions = keys * stride + observations.time
            order = np.argsort(positions, kind="stable")
            return order, np.searchsorted(positions[order], keys * stride + windows)

        order, (self.start, self.stop) = locate_windows(key)
        _, (start, stop) = locate_windows(key * observations.subject_count + observations.subject)
        self.same_subject_count = stop - start
        self.subject = observations.subject
        self.sorted_subject = observations.subject[order]

    def sum_weights(self, weights: FloatArray) -> FloatArray:
        """Return one sum per observation, given one weight per subject."""
        cumulative = np.append(0, weights[self.sorted_subject].cumsum())
        totals = cumulative[self.stop] - cumulative[self.start]
        return np.maximum(totals - self.same_subject_count * weights[self.subject], 0)


class WindowPredictor:
    """Predicts each subject's rewards from other subjects' rewards within `half_width` trials."""

    def __init__(self, observations: Observations, half_width: int) -> None:
        self.observations = observations
        self.half_width = half_width
        self.bounds = compute_window_bounds(observations.session_of_time, half_width)
        option_bin = observations.option * observations.bin_count + observations.bin
        self.same_bin = WindowSums(observations, option_bin, self.bounds)
        self.same_option = WindowSums(observations, observations.option, self.bounds)

    def update_memberships(self, memberships: FloatArray) -> ScheduledPayoffs:
        """Take one step of expectation-maximization from `memberships` (schedule, subject)."""
        other_members = memberships.sum(axis=1, keepdims=True) - memberships + 0.5
        log_joint = np.log(other_members / other_members.sum(axis=0))
        probabilities = np.empty((len(memberships), len(self.observations.reward)))
        for schedule, weights in enumerate(memberships):
            matches = self.same_bin.sum_weights(weights) + self.observations.prior_counts
            probabilities[schedule] = matches / (
                self.same_option.sum_weights(weights) + PRIOR_COUNT
            )
            log_joint[schedule] += np.bincount(
                self.observations.subject, np.log(probabilities[schedule]), len(weights)
            )
        log_marginal = logsumexp(log_joint, axis=0)
        penalty = self.observations.compute_penalty(
            self.observations.prior_parameter_count + len(memberships)
        )
        updated = np.exp(log_joint - log_marginal)
        predicted = (updated[:, self.observations.subject] * probabilities).sum(axis=0)
        return ScheduledPayoffs(log_marginal.sum() - penalty, predicted, updated, self)

    def fit_memberships(self, memberships: FloatArray) -> ScheduledPayoffs:
        for _ in range(ITERATION_COUNT):
            model = self.update_memberships(memberships)
            # Undamped simultaneous updates can oscillate between two assignments.
            memberships = 0.25 * memberships + 0.75 * model.memberships
        return model


@dataclass(frozen=True, eq=False)
class ScheduledPayoffs:
    """Payoffs on shared schedules, with `memberships` of shape (schedule, subject)."""

    score: float
    probabilities: FloatArray
    memberships: FloatArray
    predictor: WindowPredictor

    @property
    def description(self) -> str:
        window = f"from nearby trials (within {self.predictor.half_width})"
        if len(self.memberships) == 1:
            return f"{window}, pooled over subjects"
        return f"{window} of subjects on the same one of {len(self.memberships)} inferred schedules"

    @cached_property
    def pools(self) -> DonorPools:
        observations = self.predictor.observations
        return DonorPools.from_weights(observations, self.memberships.T[observations.subject])

    @cached_property
    def windows(self) -> FloatArray:
        """The bounds in `pools` of each window, of shape (2, option, schedule, time)."""
        offsets = self.pools.offsets.swapaxes(0, 1)
        time_count = self.predictor.observations.time_count
        start, stop = self.predictor.bounds
        windows = np.array([offsets[..., start], offsets[..., stop]])
        for margin in 2 ** np.arange(time_count.bit_length() + 1):
            is_sparse = windows[1] - windows[0] < MIN_WINDOW_WEIGHT
            wider = np.clip([start - margin, stop + margin], 0, time_count)
            windows = np.where(is_sparse, np.moveaxis(offsets[..., wider], 2, 0), windows)
        return windows

    def draw_payoffs(self, generator: np.random.Generator) -> FloatArray:
        lower, upper = self.windows[:, :, draw_categories(self.memberships.T, generator)]
        return self.pools.draw_rewards(lower, upper, generator)


def fit_schedules(observations: Observations) -> list[ScheduledPayoffs]:
    """Return the best model for each number of schedules, while the score improves."""
    half_widths = [0, *2 ** np.arange(observations.time_count.bit_length())]
    predictors = [WindowPredictor(observations, int(half_width)) for half_width in half_widths]
    generator = np.random.default_rng(0)

    def select_window(memberships: FloatArray) -> ScheduledPayoffs:
        models = (predictor.update_memberships(memberships) for predictor in predictors)
        return max(models, key=lambda model: model.score)

    selected = [select_window(np.ones((1, observations.subject_count)))]
    initial_predictor = predictors[len(predictors) // 2]
    for schedule_count in range(2, min(MAX_SCHEDULE_COUNT, observations.subject_count // 2) + 1):
        starts = generator.dirichlet(
            np.full(schedule_count, 0.3), (RESTART_COUNT, observations.subject_count)
        )
        models = (initial_predictor.fit_memberships(start.T) for start in starts)
        model = select_window(max(models, key=lambda model: model.score).memberships)
        model = select_window(model.predictor.fit_memberships(model.memberships).memberships)
        if model.score <= selected[-1].score:
            break
        selected.append(model)
    return selected
