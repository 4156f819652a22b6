"""The bandit task, such as the Iowa Gambling Task, in which each choice pays a reward."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..errors import DataError
from ..kernel.context import MISSED
from ..kernel.trial_matrix import TrialMatrix
from ..utils.labels import normalize_header, normalize_label
from ..utils.messages import format_list
from ..utils.types import FloatArray, IndexArray
from .base import ColumnPreset, LocationFormatter, Signatures
from .builder import DataBuilder
from .built_in_contexts import BanditContext
from .columns import Hidden
from .context import StateTable
from .multi_option import COLUMNS, MultiOptionTask, compute_reward_scale, compute_stay_probabilities
from .payoffs.selection import CORRECT_CHOICE, estimate_payoffs
from .steps import step

WIN_RATE = "win_rate"  # This hidden column holds the proportion of wins over all subjects.


def is_win[Reward: (float, FloatArray)](reward: Reward, win_above: float) -> Reward:
    """Return 1 if `reward` exceeds `win_above`, 0 if it does not, and NaN if it is missing."""
    return (reward > win_above) + 0 * reward


def list_payoff_columns(option_count: float) -> list[str]:
    """Return the names of the hidden columns that hold each option's payoff."""
    return Hidden("payoff", int(option_count)).names


def compute_chance_reward(trial_matrix: TrialMatrix) -> float:
    """Return the mean of the options' mean rewards, which is what random choices would earn."""
    rewards = pd.Series(trial_matrix["reward"]).groupby(
        [trial_matrix["n_options"], trial_matrix["choice"]]
    )
    return float(rewards.mean().mean())


def find_recorded_payoffs(builder: DataBuilder, option_count: int) -> FloatArray | None:
    """Return the columns payoff1, payoff2, ..., if the chosen one always equals the reward."""
    headers = {normalize_header(header): header for header in builder.trials}
    keys = [f"payoff{option + 1}" for option in range(option_count)]
    if not headers.keys() >= set(keys):
        return None
    columns = [pd.to_numeric(builder.get_column(headers[key]), errors="coerce") for key in keys]
    payoffs = np.array(columns, dtype=float)
    trial_matrix = builder.rows
    rewarded_indices = np.flatnonzero(~np.isnan(trial_matrix["reward"]))
    is_offered = np.arange(option_count)[:, None] < trial_matrix["n_options"]
    is_complete = np.isfinite(payoffs[:, rewarded_indices][is_offered[:, rewarded_indices]]).all()
    chosen_payoffs = payoffs[trial_matrix["choice"][rewarded_indices].astype(int), rewarded_indices]
    return (
        payoffs
        if is_complete
        and np.allclose(chosen_payoffs, trial_matrix["reward"][rewarded_indices], atol=0)
        else None
    )


def find_correct_choice(builder: DataBuilder) -> IndexArray | None:
    """Return a code for each value of the column correct_choice, if it names the better option."""
    headers = [
        header
        for header in builder.trials
        if normalize_header(header) == normalize_header(CORRECT_CHOICE)
    ]
    if not headers:
        return None
    correct_labels, chosen_labels = (
        builder.get_column(name)
        .astype("category")
        .map(normalize_label, na_action="ignore")
        .to_numpy(object)
        for name in (headers[0], "choice")
    )
    codes, labels = pd.factorize(correct_labels, use_na_sentinel=False)
    if len(labels) > len(builder.labels["choice"]) + 1:
        return None
    # A column of this name may instead hold accuracy, which predicts the reward by itself.
    rewards = pd.Series(builder.rows["reward"])
    variance_by_match, variance_by_value = (
        rewards.groupby(keys).transform("mean").var()
        for keys in (correct_labels == chosen_labels, codes)
    )
    return codes if variance_by_match > variance_by_value else None


def has_recorded_payoffs(trial_matrix: TrialMatrix) -> bool:
    return not np.isnan(trial_matrix["payoff"]).all()


class Bandit(MultiOptionTask):
    """A task in which each choice pays a reward.

    Parameters
    ----------
    options : int or str, optional
        The number of options, or the column that gives it. By default, the number of labels.
    payoffs : sequence of sequences of float, optional
        For each option, in the sorted order of the labels, its equally likely rewards. By default,
        simulations use the columns ``payoff1``, ``payoff2``, ..., or else resample each option's
        observed rewards along their course over trials, sessions and subjects.
    win_above : float, default 0
        A reward above this value is a win, for `WSLS` and for the stay probabilities.

    Raises
    ------
    DataError
        If `payoffs` or `win_above` is invalid.

    Examples
    --------
    >>> task = bm.tasks.Bandit(payoffs=[[0, 0, 1], [0, 1, 1]])
    """

    payoffs: Sequence[Sequence[float]] | None = None
    win_above: float = 0

    name = "bandit"
    identifying_columns = ("choice", "reward")
    columns = COLUMNS
    presets = (
        ColumnPreset("hBayesDM", ("subjID", "choice", "outcome"), {"reward": "outcome"}),
        ColumnPreset("hBayesDM", ("subjID", "choice", "gain", "loss"), {}),
    )
    sources = ("gain", "loss")

    def complete(
        self, trials: pd.DataFrame, describe: LocationFormatter, notes: list[str]
    ) -> pd.DataFrame:
        source_columns = [trials.get(name) for name in self.sources]
        if "reward" in trials or not all(map(pd.api.types.is_numeric_dtype, source_columns)):
            return trials
        notes.append("The reward is the gain minus the size of the loss.")
        return trials.assign(reward=trials["gain"] - trials["loss"].abs())

    def __post_init__(self) -> None:
        if not (isinstance(self.win_above, Real) and math.isfinite(self.win_above)):
            raise DataError(f"win_above= must be a finite number, not {self.win_above!r}.")
        if self.payoffs is None:
            return
        pools = list(self.payoffs) if isinstance(self.payoffs, Sequence | np.ndarray) else []
        if len(pools) < 2 or not all(np.ndim(pool) == 1 and len(pool) for pool in pools):
            raise DataError(
                "payoffs= lists each option's equally likely rewards, as in [[0, 1], [1]]; "
                f"got {self.payoffs!r}."
            )

    @step
    def choice(task: BanditContext, logits: StateTable) -> int:
        choice = task.choose_among("choice", logits)
        if task.simulating and choice != MISSED and not task.missed("reward"):
            task.write("reward", task.read_nth("payoff", choice))
        return choice

    @property
    def win(self) -> str:  # type: ignore[override]
        return f"a reward above {self.win_above:g}"

    @property
    def steps(self) -> dict[str, Callable]:
        win_above = float(self.win_above)

        def won(task: BanditContext, reward: float, previous_reward: float) -> float:
            """Return 1 for a win, 0 for a loss, or NaN if `reward` is missing."""
            return is_win(reward, win_above)

        return {"won": won} | super().steps

    def _compute_win_rate(self, trial_matrix: TrialMatrix) -> float:
        """Return the proportion of wins among `payoffs`, or else among the observed rewards."""
        rewards = trial_matrix["reward"] if self.payoffs is None else np.concatenate(self.payoffs)
        return float(np.nanmean(is_win(rewards, self.win_above)))

    def _count_options(
        self, subjects: pd.DataFrame, builder: DataBuilder | None
    ) -> IndexArray | None:
        """Return each subject's number of options from the settings or a column, or else None."""
        counts = self.resolve_option_counts(subjects, builder)
        if self.payoffs is None:
            return counts
        if counts is not None and counts.max() != len(self.payoffs):
            raise DataError(f"payoffs= has {len(self.payoffs)} options, not {counts.max()}.")
        return np.full(len(subjects), len(self.payoffs)) if counts is None else counts

    def prepare(self, draft: DataBuilder) -> None:
        self._encode_options(draft, self._count_options(draft.subjects, draft))
        option_count = draft.rows["n_options"].max()
        names = list_payoff_columns(option_count)
        draft.set(dict.fromkeys(names, np.nan) | {WIN_RATE: self._compute_win_rate(draft.rows)})
        if (payoffs := find_recorded_payoffs(draft, int(option_count))) is not None:
            draft.set(dict(zip(names, payoffs, strict=True)))
        if (correct_choice := find_correct_choice(draft)) is not None:
            draft.set({CORRECT_CHOICE: correct_choice})
        draft.notes.append(f"{option_count:.0f} options: {format_list(draft.labels['choice'])}.")

    def design(
        self, rows: TrialMatrix, people: pd.DataFrame, generator: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        counts = self._count_options(people, None)
        if self.payoffs is None or counts is None:
            raise DataError("A bandit with no data needs bm.tasks.Bandit(payoffs=[[...], [...]]).")
        return {
            "n_options": counts[rows.subject_indices],
            "reward_scale": compute_reward_scale(np.concatenate(self.payoffs)),
            # From this placeholder, `compute_chance_reward` returns the design's exact value.
            "reward": np.mean([np.mean(pool) for pool in self.payoffs]),
            **dict.fromkeys(list_payoff_columns(int(counts.max())), np.nan),
            WIN_RATE: self._compute_win_rate(rows),
        }

    def environment(
        self, rows: TrialMatrix, generator: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        names = list_payoff_columns(rows["n_options"].max())
        payoffs = np.full((len(names), len(rows)), np.nan)
        if self.payoffs is not None:
            for option_count in np.unique(rows["n_options"]).astype(int):
                mask = rows["n_options"] == option_count
                for option in range(option_count):
                    payoffs[option, mask] = generator.choice(self.payoffs[option], mask.sum())
        elif has_recorded_payoffs(rows):
            return {}
        else:
            for estimate in estimate_payoffs(rows):
                mask = rows["n_options"] == estimate.option_count
                payoffs[: estimate.option_count, mask] = estimate.draw_payoffs(generator)
        return dict(zip(names, payoffs, strict=True))

    def simulation_notes(self, rows: TrialMatrix) -> list[str]:
        if self.payoffs is not None:
            return []
        if has_recorded_payoffs(rows):
            return ["Simulated rewards are those of the columns payoff1, payoff2, ..."]
        descriptions = dict.fromkeys(
            estimate.model.description for estimate in estimate_payoffs(rows)
        )
        return [
            f"Simulated rewards are resampled from each option's observed rewards, {description}."
            for description in descriptions
        ]

    def signatures(self, rows: TrialMatrix) -> Signatures:
        has_choice = ~np.isnan(rows["choice"])
        proportions = {
            ("share of choices", f"option {option + 1}"): rows.average_by_subject(
                1.0 * (rows["choice"] == option), has_choice & (rows["n_options"] > option)
            )
            for option in range(int(rows["n_options"].max()))
        }
        return proportions | compute_stay_probabilities(
            rows, lambda reward, _: is_win(reward, self.win_above)
        )
