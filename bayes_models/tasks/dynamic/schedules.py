"""The dynamic task's reward schedules, and their match to recorded rewards."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...kernel.trial_matrix import TrialMatrix
from ...utils.types import BoolArray, FloatArray, IndexArray

# This holds (intercept, slope) of the increasing option, and then of the decreasing option.
type Lines = tuple[tuple[float, float], tuple[float, float]]

SCHEDULES: dict[str, Lines] = {
    "increasing-optimal": ((30, 5), (40, 5)),
    "decreasing-optimal": ((5, 5), (65, 5)),
}
# Residuals are systematic if the state and the option explain this many times their variance.
MIN_SYSTEMATIC_RATIO = 40


def compute_rewards(lines: FloatArray, increasing: FloatArray, state: FloatArray) -> FloatArray:
    """Return the rewards of shape (trial_count,), for `lines` of shape (trial_count or 1, 2, 2)."""
    intercept, slope = np.where(increasing[:, None] == 1, lines[:, 0], lines[:, 1]).T
    return intercept + slope * state


def compute_state_slope(trial_matrix: TrialMatrix) -> float:
    """Return the mean gain in reward per state, in the unit of the rewards.

    For an unknown schedule, it is the least-squares slope within each subject and option type.
    """
    if not np.isnan(trial_matrix["noise_sd"]).any():
        return float(np.mean([trial_matrix["lines[1]"], trial_matrix["lines[3]"]]))
    trials = pd.DataFrame({name: trial_matrix[name] for name in ("increasing", "state", "reward")})
    trials = trials.assign(subject=trial_matrix.subject_indices).dropna()
    state = trials["state"] - trials.groupby(["subject", "increasing"])["state"].transform("mean")
    return float(np.linalg.lstsq(state.to_numpy()[:, None], trials["reward"])[0][0])


@dataclass(frozen=True, eq=False)
class ScheduleMatch:
    """The schedules that fit the rewards best, with the rewards' unit and noise SD."""

    schedule: IndexArray  # This holds each subject's schedule index.
    unit: float
    noise_sd: float
    is_mismatch: BoolArray  # This masks the trials whose reward contradicts the schedule.


def match_rewards(
    trial_matrix: TrialMatrix, candidates: FloatArray, declared_indices: IndexArray | None
) -> ScheduleMatch:
    """Fit `candidates`, of shape (schedule, 2, 2), to the recorded rewards.

    `declared_indices` holds each subject's schedule index, or is None if it must be inferred.
    """
    has_reward = ~np.isnan(trial_matrix["reward"])
    reward, increasing, state = (
        np.where(has_reward, trial_matrix[name], 0) for name in ("reward", "increasing", "state")
    )
    expected = np.array(
        [has_reward * compute_rewards(lines[None], increasing, state) for lines in candidates]
    )
    subject_indices = np.arange(trial_matrix.subject_count)
    trial_indices = np.arange(len(trial_matrix))

    def select_schedules(units: FloatArray | np.floating) -> IndexArray:
        squared_errors = (reward - units * expected) ** 2
        return (
            np.argmin(list(map(trial_matrix.sum_by_subject, squared_errors)), axis=0)
            if declared_indices is None
            else declared_indices
        )

    subject_units = np.array(
        [
            trial_matrix.sum_by_subject(values * reward)
            / (trial_matrix.sum_by_subject(values * values) + 1e-300)
            for values in expected
        ]
    )
    initial_units = subject_units[
        select_schedules(subject_units[:, trial_matrix.subject_indices]), subject_indices
    ]
    schedule = select_schedules(
        np.median(initial_units[trial_matrix.sum_by_subject(has_reward) > 0])
    )
    predicted = expected[schedule[trial_matrix.subject_indices], trial_indices]

    unit = (
        float(np.median(reward[predicted != 0] / predicted[predicted != 0]))
        if predicted.any()
        else 1.0
    )
    is_exact = np.isclose(reward, unit * predicted, rtol=1e-4, atol=0)
    if unit > 0 and is_exact[has_reward].mean() > 0.6:
        return ScheduleMatch(schedule, unit, 0.0, ~is_exact)

    unit = float(predicted @ reward / (predicted @ predicted + 1e-300))
    residual = (reward - unit * predicted)[has_reward]
    indicators = np.eye(2 * len(candidates))[
        (2 * schedule[trial_matrix.subject_indices] + increasing)[has_reward].astype(int)
    ]
    design = np.hstack([indicators, indicators * state[has_reward, None]])
    fitted = design @ np.linalg.lstsq(design, residual)[0]
    is_systematic = fitted @ fitted > max(MIN_SYSTEMATIC_RATIO, 0.01 * len(residual)) * np.var(
        residual - fitted
    )
    noise_sd = float(np.sqrt(np.mean(residual**2)))
    return ScheduleMatch(
        schedule, unit, noise_sd, has_reward & ~is_exact & (is_systematic or unit <= 0)
    )
