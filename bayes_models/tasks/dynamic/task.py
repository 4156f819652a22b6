"""The dynamic task of Worthy et al. (2014), in which choices change what later choices pay."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...errors import DataError
from ...kernel.context import MISSED
from ...kernel.trial_matrix import TrialMatrix
from ...utils.labels import normalize_label
from ...utils.messages import format_list
from ...utils.types import BoolArray, FloatArray, IndexArray
from ..base import Signatures
from ..builder import DataBuilder
from ..built_in_contexts import DynamicContext
from ..columns import Hidden, Number
from ..context import StateTable
from ..multi_option import (
    CHOICE,
    COLUMNS,
    MultiOptionTask,
    compute_reward_scale,
    compute_stay_probabilities,
    find_subject_column,
)
from ..steps import step
from .schedules import SCHEDULES, Lines, match_rewards
from .states import find_increasing_options, find_states

BLOCK_LENGTH = 50
MAX_WINDOW_LENGTH = 50
LINES = Hidden("lines", 4)


def is_win[Reward: (float, FloatArray)](reward: Reward, previous_reward: Reward) -> Reward:
    """Return 1 if `reward` is at least `previous_reward`, 0 if not, or NaN if one is missing."""
    return (reward >= previous_reward) + 0 * (reward - previous_reward)


class Dynamic(MultiOptionTask):
    """The dynamic decision task, in which choices change later rewards.

    The state is the number of the last `window` choices that were of an increasing option. Every
    option pays more in a higher state, and a decreasing option pays more on the current trial.

    Parameters
    ----------
    schedule : str, optional
        "increasing-optimal", "decreasing-optimal", or the column that holds one of them. By
        default, the column ``schedule``, or else the schedule that each subject's rewards follow.
    options : int or str, optional
        The number of options, or the column that gives it. By default, the column ``options``, or
        else the number of labels.
    increasing : sequence, optional
        The labels of the increasing options, if there is no column ``increasing``.
    lines : pair of (float, float), optional
        The (intercept, slope) of an increasing and of a decreasing option, which replace the
        paper's schedules.
    window : int, default 10
        The number of past choices that determine the state.
    start : sequence of int, optional
        The window before the first trial, oldest first. By default, 0, 1, 0, 1, ...
    noise : float, optional
        The standard deviation of simulated rewards about their line. By default it is estimated
        from the data, or is 0 without data.

    Raises
    ------
    DataError
        If `window`, `start`, `lines` or `noise` is invalid.

    Examples
    --------
    >>> task = bm.tasks.Dynamic(schedule="increasing-optimal", options=4)
    """

    schedule: str | None = None
    increasing: Sequence[int] | Sequence[str] | None = None
    lines: Lines | None = None
    window: int = 10
    start: Sequence[int] | None = None
    noise: float | None = None

    name = "dynamic"
    file_settings = ("increasing",)
    identifying_columns = ("choice", "reward", "increasing")
    default_trial_count = 250
    win = "a reward at least as large as the one before it"
    columns = (
        *COLUMNS,
        Number("increasing", outcome=True, whole=True, required=False, minimum=0, maximum=1),
        Number("state", outcome=True, whole=True, required=False, minimum=0),
        Hidden("next_state", whole=True, outcome=True),
        # This is the window as a bit field, with the newest choice in the lowest bit.
        Hidden("history", whole=True, outcome=True),
        *(Hidden(name, whole=True) for name in ("window", "first_history", "first_state")),
        Hidden("increasing_options", whole=True),  # This is a bit mask.
        *(Hidden(name) for name in ("largest_reward", "noise_sd", "noise")),
        LINES,
    )

    def __post_init__(self) -> None:
        if self.window not in range(1, MAX_WINDOW_LENGTH + 1):
            raise DataError(f"window= is from 1 to {MAX_WINDOW_LENGTH}, not {self.window}.")
        if len(self.first_window) != self.window or not set(self.first_window) <= {0, 1}:
            raise DataError(
                f"start= is a list of {self.window} zeros and ones, the oldest first; "
                f"got {self.start!r}."
            )
        if self.lines is not None and np.shape(np.array(self.lines, dtype=object)) != (2, 2):
            raise DataError(
                "lines= is two pairs of intercept and slope, as in ((30, 5), (40, 5)); "
                f"got {self.lines!r}."
            )
        if not (self.noise or 0) >= 0:
            raise DataError(f"noise= is a standard deviation, so it cannot be {self.noise}.")

    @property
    def first_window(self) -> tuple[int, ...]:
        """The window before the first trial, oldest choice first."""
        return tuple(np.arange(self.window) % 2 if self.start is None else self.start)

    @property
    def schedules(self) -> dict[str, Lines]:
        """The candidate reward schedules, by name."""
        return SCHEDULES if self.lines is None else {"the given lines": self.lines}

    @step
    def n_states(task: DynamicContext) -> int:
        return task.read("window") + 1

    @step
    def is_increasing(task: DynamicContext, option: int) -> int:
        """Return 1 if the zero-based `option` is an increasing option, and otherwise 0."""
        return (task.read("increasing_options") >> option) & 1

    @step
    def state(task: DynamicContext) -> int:
        """Return the state in which the current choice is made."""
        if not task.simulating:
            return task.read("state")
        carried_state = task.read("next_state", 1)
        return task.read("first_state") if carried_state == MISSED else carried_state

    @step
    def choice(task: DynamicContext, logits: StateTable) -> int:
        choice = task.choose_among("choice", logits)
        if task.simulating:
            state = task.state()
            history = task.read("history", 1)
            history = task.read("first_history") if history == MISSED else history
            task.write("state", state)
            if choice != MISSED:
                increasing = task.is_increasing(choice)
                task.write("increasing", increasing)
                line_index = 2 - 2 * increasing
                reward = (
                    task.read_nth("lines", line_index)
                    + task.read_nth("lines", line_index + 1) * state
                )
                if not task.missed("reward"):
                    task.write("reward", reward + task.read("noise"))
                history = 2 * history + increasing
                oldest_bit = history >> task.read("window")
                history -= oldest_bit << task.read("window")
                state += increasing - oldest_bit
            task.write("history", history)
            task.write("next_state", state)
        return choice

    @step
    def next_state(task: DynamicContext) -> int:
        """Return the state that the current choice led to, or MISSED if it is not recorded."""
        return task.read("next_state")

    @step
    def won(task: DynamicContext, reward: float, previous_reward: float) -> float:
        """Return 1 for a win, 0 for a loss, or NaN if either reward is missing."""
        return is_win(reward, previous_reward)

    def _resolve_schedules(
        self, subjects: pd.DataFrame, builder: DataBuilder | None
    ) -> IndexArray | None:
        """Return each subject's index in `schedules`, or None if it is not declared."""
        if self.lines is not None:
            return np.zeros(len(subjects), dtype=int)
        column = find_subject_column(subjects, self.schedule or "schedule", builder)
        if column is None and self.schedule is None:
            return None
        labels = pd.Series(self.schedule if column is None else column, subjects.index, object)
        index_of_prefix = {name[:3]: index for index, name in enumerate(SCHEDULES)}
        indices = labels.map(normalize_label).str[:3].map(index_of_prefix)
        if indices.isna().any():
            raise DataError(
                f"The schedule is one of {format_list(SCHEDULES)}, not "
                f"{format_list(labels[indices.isna()].unique())}. Recode it, or give lines=."
            )
        return indices.to_numpy(int)

    def _build_hidden_columns(
        self, trial_matrix: TrialMatrix, lines: FloatArray, increasing: BoolArray
    ) -> dict[str, ArrayLike]:
        """Return the hidden columns that are constant within a subject.

        `lines` has shape (subject_count, 2, 2), and the mask `increasing` has shape
        (subject_count, max_option_count).
        """
        return {
            "window": self.window,
            "first_state": sum(self.first_window),
            "first_history": int("".join(str(int(bit)) for bit in self.first_window), 2),
            "increasing_options": (increasing @ 2 ** np.arange(increasing.shape[1]))[
                trial_matrix.subject_indices
            ],
            "largest_reward": self._compute_state_rewards(lines).max(),
            **dict(
                zip(LINES.names, lines.reshape(-1, 4)[trial_matrix.subject_indices].T, strict=True)
            ),
        }

    def _compute_state_rewards(self, lines: ArrayLike) -> FloatArray:
        """Map `lines`, of shape (..., 2), to rewards of shape (..., state_count)."""
        pairs = np.asarray(lines, dtype=float)
        return pairs[..., :1] + pairs[..., 1:] * np.arange(self.window + 1)

    def prepare(self, draft: DataBuilder) -> None:
        counts = self.resolve_option_counts(draft.subjects, draft)
        if counts is None and len(draft.labels["choice"]) in (3, 5):
            CHOICE.report_surplus_labels(
                draft, draft.rows["choice"], len(draft.labels["choice"]) - 1
            )
        self._encode_options(draft, counts)
        declared_labels = (
            None if self.increasing is None else np.atleast_1d(self.increasing).tolist()
        )
        increasing = find_increasing_options(draft, declared_labels)
        choice = draft.rows["choice"]
        is_increasing = increasing[draft.rows.subject_indices, np.nan_to_num(choice).astype(int)]
        draft.set({"increasing": np.where(np.isnan(choice), np.nan, is_increasing)})
        state, next_state = find_states(draft, self.first_window)
        draft.raise_errors()
        draft.set({"state": state, "next_state": next_state})

        candidates = np.array(list(self.schedules.values()), dtype=float)
        match = match_rewards(
            draft.rows, candidates, self._resolve_schedules(draft.subjects, draft)
        )
        draft.set(
            self._build_hidden_columns(
                draft.rows, match.unit * candidates[match.schedule], increasing
            )
        )
        draft.set({"noise_sd": match.noise_sd if self.noise is None else self.noise})
        if not match.is_mismatch.any():
            subject_counts = pd.Series(list(self.schedules))[match.schedule].value_counts(
                sort=False
            )
            origin = "is recorded" if "state" in draft.trials else "was rebuilt from the choices"
            schedules = format_list(
                f"{name} ({count} people)" for name, count in subject_counts.items()
            )
            draft.notes.append(
                f"The state {origin}. Rewards follow {schedules}, times {match.unit:.4g}, "
                f"with noise of SD {match.noise_sd:.3g}."
            )
        elif "state" in draft.trials:
            draft.set({"noise_sd": np.nan, "largest_reward": np.nanmax(draft.rows["reward"])})
            draft.notes.append(UNKNOWN_SCHEDULE_MESSAGE)
        else:
            draft.refuse(
                "reward",
                match.is_mismatch,
                "the state rebuilt from the choices would not pay this. Check 'increasing', "
                "give your task's schedule=, lines=, window= and start=, or add a column 'state'.",
            )

    def design(
        self, rows: TrialMatrix, people: pd.DataFrame, generator: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        counts = self.resolve_option_counts(people)
        schedule = self._resolve_schedules(people, None)
        counts = np.full(len(people), 2) if counts is None else counts
        schedule = np.zeros(len(people), dtype=int) if schedule is None else schedule
        lines = np.array(list(self.schedules.values()), dtype=float)[schedule]
        return self._build_hidden_columns(
            rows, lines, np.arange(counts.max()) < counts[:, None] // 2
        ) | {
            "n_options": counts[rows.subject_indices],
            "reward_scale": compute_reward_scale(self._compute_state_rewards(lines)),
            "noise_sd": self.noise or 0,
        }

    def environment(
        self, rows: TrialMatrix, generator: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        if np.isnan(rows["noise_sd"]).any():
            raise DataError(UNKNOWN_SCHEDULE_MESSAGE)
        return {"noise": generator.normal(0, rows["noise_sd"])}

    def compute_trial_measures(self, rows: TrialMatrix) -> Mapping[str, FloatArray]:
        return {"share of increasing choices": rows["increasing"], "mean state": rows["state"]}

    def signatures(self, rows: TrialMatrix) -> Signatures:
        block = rows.position // BLOCK_LENGTH
        signatures: Signatures = {}
        for title, values in self.compute_trial_measures(rows).items():
            for block_index in range(block.max() + 1):
                first_trial = BLOCK_LENGTH * block_index + 1
                last_trial = min(BLOCK_LENGTH * (block_index + 1), rows.position.max() + 1)
                signatures[title, f"trials {first_trial}-{last_trial}"] = rows.average_by_subject(
                    values, block == block_index
                )
        return signatures | compute_stay_probabilities(rows, is_win)

    def curves(self) -> dict[str, pd.DataFrame]:
        options = pd.Index(["increasing option", "decreasing option"], name="reward")
        return {
            name: pd.DataFrame(self._compute_state_rewards(lines).T, columns=options).rename_axis(
                "state"
            )
            for name, lines in self.schedules.items()
        }


UNKNOWN_SCHEDULE_MESSAGE = (
    "The rewards do not follow the schedule, so the task can be fitted but not simulated. For "
    "predictive checks, read the data with your task's schedule= or lines=."
)
