"""Selection of the payoff model that predicts a data set's rewards best."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from ...errors import DataError
from ...kernel.trial_matrix import TrialMatrix
from ...utils.types import FloatArray, IndexArray
from .observations import Observations, PayoffModel
from .pooled import fit_pooled_payoffs, score_decks
from .regimes import StateKind, add_change_points, fit_regimes
from .schedules import fit_schedules

CORRECT_CHOICE = "correct_choice"
INPUT_COLUMNS = ("n_options", "session", "trial", "choice", "reward", CORRECT_CHOICE)
# Payoffs count as stationary unless another model has a Bayes factor of about 150 against that.
MIN_SCORE_GAIN = 5.0
# With more distinct trial numbers, relative to one subject's, the numbering is not shared.
MAX_TIME_RATIO = 1.25


@dataclass(frozen=True, eq=False)
class PayoffEstimate:
    """The selected model for the subjects who had `option_count` options."""

    option_count: int
    model: PayoffModel
    # These hold the subject index and the time index of each trial.
    subject: IndexArray
    time: IndexArray

    def draw_payoffs(self, generator: np.random.Generator) -> FloatArray:
        """Return payoffs of shape (option_count, trial)."""
        return self.model.draw_payoffs(generator)[:, self.subject, self.time]


def align_trials(trial_matrix: TrialMatrix) -> tuple[IndexArray, IndexArray]:
    """Return each trial's time index, which subjects share, and each time index's session."""
    session = (
        trial_matrix["session"] if "session" in trial_matrix.names else np.zeros(len(trial_matrix))
    )
    index_in_session = (
        pd.Series(session).groupby([trial_matrix.subject_indices, session]).cumcount().to_numpy()
    )
    max_trial_count = np.diff(trial_matrix.starts).max()
    for trial in (trial_matrix["trial"], index_in_session):
        keys, time = np.unique(np.column_stack([session, trial]), axis=0, return_inverse=True)
        if len(keys) <= MAX_TIME_RATIO * max_trial_count:
            return time, np.unique(keys[:, 0], return_inverse=True)[1]
    return trial_matrix.position, np.zeros(max_trial_count, dtype=int)


def select_model(observations: Observations, correct_choice: IndexArray) -> PayoffModel:
    """Return the best model, given a (subject, time) code of the correct option, or zeros."""
    stationary = fit_pooled_payoffs(
        observations, np.zeros_like(correct_choice), "pooled over subjects and trials"
    )
    if observations.bin_count < 2 or observations.time_count < 2:
        return stationary
    regimes = [fit_regimes(observations, state_kind) for state_kind in StateKind]
    session = np.broadcast_to(observations.session_of_time, correct_choice.shape)
    candidates: list[PayoffModel] = [
        fit_pooled_payoffs(observations, session, "pooled within each session"),
        fit_pooled_payoffs(
            observations, correct_choice, f"from trials with the same {CORRECT_CHOICE}"
        ),
        *regimes,
        *(add_change_points(model) for model in regimes if model.score > stationary.score),
    ]
    best = max(candidates, key=lambda model: model.score)
    # Subjects choose an option while it is good, so other subjects' rewards can predict a chosen
    # option's reward and still overstate the unchosen ones. A schedule must therefore also predict
    # better when each reward is weighted by the trials since that option was last chosen.
    gaps = observations.times_by_option.diff().fillna(1).to_numpy()
    for model in fit_schedules(observations):
        if model.score > best.score and gaps @ np.log(model.probabilities / best.probabilities) > 0:
            best = model
    # The cards of a deck, as in the Iowa Gambling Task, follow the choices and not the trials.
    threshold = max(stationary.score + MIN_SCORE_GAIN, score_decks(observations) - MIN_SCORE_GAIN)
    return best if best.score > threshold else stationary


def estimate_option_payoffs(trial_matrix: TrialMatrix, option_count: int) -> PayoffEstimate:
    time, session_of_time = align_trials(trial_matrix)
    observed = np.flatnonzero(~np.isnan(trial_matrix["reward"]))
    observed = observed[np.argsort(time[observed], kind="stable")]
    option = trial_matrix["choice"][observed].astype(int)
    if len(unobserved := np.setdiff1d(np.arange(option_count), option)):
        raise DataError(
            f"Option {unobserved[0] + 1} has no observed reward, so its payoffs cannot be "
            "simulated. Read the data with payoffs=."
        )
    observations = Observations(
        trial_matrix.subject_indices[observed],
        time[observed],
        option,
        trial_matrix["reward"][observed],
        trial_matrix.subject_count,
        option_count,
        session_of_time,
    )
    correct_choice = np.zeros(observations.shape[1:], dtype=int)
    if CORRECT_CHOICE in trial_matrix.names:
        correct_choice[trial_matrix.subject_indices, time] = trial_matrix[CORRECT_CHOICE]
    model = select_model(observations, correct_choice)
    return PayoffEstimate(option_count, model, trial_matrix.subject_indices, time)


@lru_cache(maxsize=4)
def estimate_payoffs_from_bytes(
    names: tuple[str, ...], values: bytes, starts: bytes
) -> list[PayoffEstimate]:
    matrix = np.frombuffer(values).reshape(len(names), -1)
    trial_matrix = TrialMatrix(names, matrix, np.frombuffer(starts, np.int64))
    return [
        estimate_option_payoffs(
            trial_matrix.select_trials(trial_matrix["n_options"] == count), int(count)
        )
        for count in np.unique(trial_matrix["n_options"])
    ]


def estimate_payoffs(trial_matrix: TrialMatrix) -> list[PayoffEstimate]:
    """Return one estimate per number of options.

    The cache key is the content of `trial_matrix`, because each replicate unpickles a copy.
    """
    names = tuple(name for name in INPUT_COLUMNS if name in trial_matrix.names)
    values = np.array([trial_matrix[name] for name in names])
    return estimate_payoffs_from_bytes(
        names, values.tobytes(), trial_matrix.starts.astype(np.int64).tobytes()
    )
