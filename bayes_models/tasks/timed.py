"""The base class of tasks with a timed choice between two responses."""

import math
from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..distributions.wiener.cdf import (
    compute_late_probability,
    wiener_choice_probability,
    wiener_draw,
    wiener_survival,
)
from ..distributions.wiener.likelihood import add_first_passage_term, flush_deferred_trials
from ..errors import DataError
from ..kernel.context import MISSED
from ..kernel.numba_types.dual import get_primal
from ..kernel.trial_matrix import TrialMatrix
from ..utils.messages import format_count
from ..utils.types import BoolArray, FloatArray, Scalar
from .base import CHOICE_LOG_LIKELIHOOD, Signatures, Task
from .builder import DataBuilder
from .columns import Hidden
from .context import Context
from .response_times import (
    MAX_TYPICAL_RT,
    find_censored_trials,
    find_keyless_trials,
    find_late_trials,
    find_timeouts,
    validate_unit,
)
from .steps import step

SECONDS_PER_UNIT = {"s": 1.0, "ms": 0.001}
CAUCHY_SCALE = 2.0
MIN_PROBABILITY = 1e-300
QUANTILES = (0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95)
RT_QUANTILE = "RT quantile of the median person (s)"
BIN_EDGES = (0, 0.25, 0.5, 1, 2, 4, 8, np.inf)
HIDDEN_TIMING_COLUMNS = (
    Hidden("timed_out", outcome=True),  # This is 1 on a time-out, and otherwise missing.
    Hidden("deadline"),
    Hidden("contaminant_range"),  # Infinity selects the half-Cauchy distribution.
)


def make_respond_step(column: str) -> step:
    """Return the step that scores or draws a diffusion trial whose response is in `column`."""

    def respond(
        task: Context,
        v: Scalar,
        a: Scalar,
        z: Scalar,
        t: Scalar,
        sv: Scalar = 0.0,
        sz: Scalar = 0.0,
        st: Scalar = 0.0,
        contaminant: Scalar = 0.0,
    ) -> int:
        max_rt = task.read("contaminant_range")
        deadline = task.read("deadline")
        is_timed = not (task.missed("rt") and task.missed("timed_out"))
        if task.simulating and is_timed:
            if task.random() < contaminant:
                response = 1 if task.random() < 0.5 else 0
                quantile = task.random()
                rt = (
                    max_rt * quantile
                    if max_rt < math.inf
                    else CAUCHY_SCALE * math.tan(quantile * math.pi / 2)
                )
            else:
                response, rt = wiener_draw(task, v, a, z, t, sv, sz, st)
            if rt > deadline:
                task.write("timed_out", 1)
            else:
                task.write(column, response)
                task.write("rt", rt)
        rt = task.read("rt")
        response = task.read(column)
        if task.recording and (is_timed or response != MISSED):
            task.record("drift", v)
            p_upper = compute_upper_probability(deadline, v, a, z, t, sv, sz, st, contaminant)
            task.record("p_upper", p_upper)
            if response != MISSED:
                probability = p_upper if response else 1 - p_upper
                task.record(CHOICE_LOG_LIKELIHOOD, math.log(max(probability, MIN_PROBABILITY)))
        if not is_timed:
            return MISSED
        if math.isnan(rt):
            task.score(
                math.log((1 - contaminant) * wiener_survival(deadline, v, a, z, t, sv, sz, st))
            )
            return MISSED
        contaminant_density = compute_contaminant_density(rt, max_rt)
        add_first_passage_term(
            task, rt, response, v, a, z, t, sv, sz, st, contaminant, contaminant_density
        )
        return response

    return step(respond)


def compute_upper_probability(
    deadline: float,
    v: Scalar,
    a: Scalar,
    z: Scalar,
    t: Scalar,
    sv: Scalar,
    sz: Scalar,
    st: Scalar,
    contaminant: Scalar,
) -> float:
    """Return the probability of the upper response, conditional on a response by `deadline`."""
    v0 = get_primal(v)
    a0 = get_primal(a)
    z0 = get_primal(z)
    sv0 = get_primal(sv)
    sz0 = get_primal(sz)
    p_upper = wiener_choice_probability(v0, a0, z0, sv0, sz0)
    p_lower = 1 - p_upper
    p_guess = get_primal(contaminant)
    if deadline < math.inf:
        for boundary in range(2):
            p_late = compute_late_probability(
                deadline, boundary, v0, a0, z0, get_primal(t), sv0, sz0, get_primal(st)
            )
            p_upper = max(p_upper - boundary * p_late, MIN_PROBABILITY)
            p_lower = max(p_lower - (1 - boundary) * p_late, MIN_PROBABILITY)
    p_response = (1 - p_guess) * (p_upper + p_lower) + p_guess
    return ((1 - p_guess) * p_upper + p_guess / 2) / p_response


def compute_contaminant_density(rt: float, max_rt: float) -> float:
    """Return the joint density of `rt` and one response, for a contaminant trial."""
    if max_rt < math.inf:
        return 0.5 / max_rt if rt <= max_rt else 0.0
    return 1 / (math.pi * (CAUCHY_SCALE + rt * rt / CAUCHY_SCALE))


def compute_subject_quantiles(
    trial_matrix: TrialMatrix, values: FloatArray, mask: BoolArray, levels: ArrayLike
) -> FloatArray:
    """Return quantiles of the `values` that `mask` selects, of shape (subject_count, level_count).

    `levels` has shape (level_count,) or (subject_count, level_count). A subject without values
    gets NaN.
    """
    is_used = mask & ~np.isnan(values)
    sorted_values = np.append(
        values[is_used][np.lexsort([values[is_used], trial_matrix.subject_indices[is_used]])],
        np.nan,
    )
    counts = trial_matrix.sum_by_subject(is_used)[:, None]
    offsets = np.cumsum(counts)[:, None] - counts
    indices = np.where(
        counts > 0, offsets + np.asarray(levels) * (counts - 1), len(sorted_values) - 1
    )
    return np.interp(indices, np.arange(len(sorted_values)), sorted_values)


class TimedTask(Task):
    """A task with a response and its RT. `ChoiceRT` documents the settings."""

    rt_unit: Literal["s", "ms"] = "s"
    deadline: float | None = None
    contaminant_range: float | None = None

    ordered = False
    timings = ("rt",)
    lapse_parameter = "contaminant"
    prepares_invalid_trials = True
    response: ClassVar[str]
    sides: ClassVar[tuple[str, str]]

    _finish = step(flush_deferred_trials)

    def __post_init__(self) -> None:
        if self.rt_unit not in SECONDS_PER_UNIT:
            raise DataError(f"rt_unit= is 's' or 'ms', not {self.rt_unit!r}.")
        for name in ("deadline", "contaminant_range"):
            if (value := getattr(self, name)) is not None and not 0 < value <= 5 * MAX_TYPICAL_RT:
                raise DataError(
                    f"{name}= is in seconds, regardless of rt_unit=, and must be above 0 and at "
                    f"most {5 * MAX_TYPICAL_RT}; got {value}."
                )
        if (self.contaminant_range or 0) > (self.deadline or np.inf):
            raise DataError(
                "contaminant_range= cannot be longer than the deadline; got "
                f"contaminant_range={self.contaminant_range} and deadline={self.deadline}."
            )

    def design(
        self, rows: TrialMatrix, people: pd.DataFrame, generator: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        return self.limits

    @property
    def limits(self) -> dict[str, float]:
        """The deadline and the contaminant range in seconds, with infinity for an absent one."""
        deadline = self.deadline or np.inf
        return {"deadline": deadline, "contaminant_range": self.contaminant_range or deadline}

    def prepare(self, draft: DataBuilder) -> None:
        rows = draft.rows
        response = rows[self.response]  # Both columns are modified in place.
        rt = rows["rt"]
        unit = SECONDS_PER_UNIT[self.rt_unit]
        deadline = self.limits["deadline"]
        rt *= unit
        response[find_keyless_trials(draft, response)] = np.nan
        is_answered = ~np.isnan(response)
        response_rt = np.where(is_answered, rt, np.nan)
        validate_unit(draft, response_rt, self.rt_unit)
        draft.raise_errors()
        is_timeout = find_late_trials(draft, response_rt, deadline, unit)
        if self.deadline is not None:
            is_timeout |= find_timeouts(draft, response, rt, deadline)
        is_untimed = is_answered & ~is_timeout & ~(rt > 0) & ("rt" in draft.trials)
        response[is_timeout] = np.nan
        rt[is_timeout | is_untimed | ~is_answered] = np.nan
        rows["timed_out"][is_timeout] = 1
        draft.set(self.limits)
        for mask, description in [
            (is_timeout, "without a response by the deadline: time-outs"),
            (~is_answered & ~is_timeout, "without a response: skipped"),
            (is_untimed, "with an RT of 0 or none: set aside by diffusion models"),
        ]:
            if mask.any():
                subject_ids = draft.format_subjects(rows.sum_by_subject(mask) > 0)
                draft.notes.append(
                    f"{format_count(mask.sum(), 'trial')} {description} ({subject_ids})."
                )

    def find_censored_trials(self, trial_matrix: TrialMatrix) -> BoolArray:
        return find_censored_trials(trial_matrix)

    def takes_median(self, signature: str) -> bool:
        # One lapse by a subject who rarely gives that response would dominate a mean.
        return signature.startswith(RT_QUANTILE)

    def signatures(self, rows: TrialMatrix) -> Signatures:
        rt = rows["rt"]
        response = rows[self.response]
        signatures: Signatures = {
            ("share of trials", self.sides[1]): rows.average_by_subject(response)
        }
        is_timeout = ~np.isnan(rows["timed_out"])
        if self.deadline is not None:
            signatures["share of trials", "time-out"] = rows.average_by_subject(1.0 * is_timeout)
        bins = np.digitize(rt, BIN_EDGES) - 1
        for code, side in enumerate(self.sides):
            quantiles = compute_subject_quantiles(rows, rt, response == code, QUANTILES)
            for level, values in zip(QUANTILES, quantiles.T, strict=True):
                signatures[f"{RT_QUANTILE}, {side}", f"{level:.0%}"] = values
        for code, side in enumerate(self.sides):
            for bin_index, edge in enumerate(BIN_EDGES[:-1]):
                proportion = rows.average_by_subject(
                    1.0 * ((bins == bin_index) & (response == code)), rt > 0
                )
                signatures[f"share of trials by RT (from, s), {side}", f"{edge:g}"] = proportion
        return signatures
