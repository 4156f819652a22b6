"""Validation of the unit of response times, and detection of time-outs."""

import re

import numpy as np
import pandas as pd

from ..kernel.trial_matrix import TrialMatrix
from ..utils.labels import normalize_header, normalize_label
from ..utils.messages import format_count
from ..utils.types import BoolArray, FloatArray
from .builder import DataBuilder
from .invalid_labels import is_miss_label

# All times in this module are in seconds.
MAX_TYPICAL_RT = 60
MIN_TYPICAL_RT = 0.03
CLOCK_JITTER = 0.035  # This is two screen refreshes at 60 Hz.
ROUNDING_ERROR = 1e-6
COMPARISON_WIDTH = 0.25
MIN_DISTINCT_RTS = 20
MIN_CENSORED_PROPORTION = 0.02
KEY_HEADER = re.compile(r".*(keys?|keypress(ed)?|resp|response|button(pressed)?)(original)?")
NO_KEY_LABELS = {"", "none", "nan", "null", "<na>", "-1", "0"}


def validate_unit(builder: DataBuilder, rt: FloatArray, rt_unit: str) -> None:
    """Add an error for each subject's session whose `rt` is wrong by a factor of 1,000."""
    is_long = rt > MAX_TYPICAL_RT
    is_short = (rt > 0) & (rt < MIN_TYPICAL_RT)
    if builder.confirmations.is_confirmed("rt") or not (is_long.any() or is_short.any()):
        return
    keys = [builder.rows.subject_indices]
    if "session" in builder.trials:
        keys.append(pd.factorize(builder.get_column("session"))[0])

    def compute_proportion(mask: BoolArray) -> FloatArray:
        return pd.Series(np.where(rt > 0, mask, np.nan)).groupby(keys).transform("mean").to_numpy()

    confirmation = "use one unit for everyone. If they are genuine, add confirm={'rt': True}."
    remedy = "Add rt_unit='ms'" if rt_unit == "s" else "Convert them to milliseconds"
    builder.refuse(
        "rt",
        is_long & (compute_proportion(is_long) > 0.2),
        f"a typical RT of over {MAX_TYPICAL_RT} s looks like milliseconds taken for seconds. "
        f"{remedy}, and {confirmation}",
    )
    # A subject who holds a key down has many short RTs too, but not under 5 ms.
    is_mostly_short = compute_proportion(is_short) > 0.9
    is_often_tiny = (compute_proportion(rt < 0.005) > 0.2) & (rt_unit == "ms")
    builder.refuse(
        "rt",
        is_short & (is_mostly_short | is_often_tiny),
        f"these are too short to be RTs. If they are in seconds, use rt_unit='s', and "
        f"{confirmation}",
    )


def find_keyless_trials(builder: DataBuilder, response: FloatArray) -> BoolArray:
    """Return a mask of trials with a response of 0 on which a column of keys shows no key."""
    is_keyless = np.zeros(len(response), dtype=bool)
    for name in builder.trials.columns.difference(builder.rows.names, sort=False):
        if not KEY_HEADER.fullmatch(normalize_header(name)):
            continue
        codes, keys = pd.factorize(builder.get_column(name).astype("str"))
        labels = [normalize_label(key) for key in keys]
        is_blank = np.array(
            [label in NO_KEY_LABELS or is_miss_label(label, 3) for label in labels], bool
        )
        has_no_key = np.append(is_blank, True)[codes]
        # A column of keys has at least two, and one on every trial with a response of 1.
        if np.count_nonzero(~is_blank) >= 2 and not has_no_key[response == 1].any():
            is_keyless |= has_no_key & (response == 0)
    return is_keyless if (response == 1).any() else np.zeros_like(is_keyless)


def find_ceiling(rt: FloatArray) -> float:
    """Return the start of a spike of RTs at their maximum, or infinity if there is none."""
    tail = np.sort(rt[rt > np.max(rt, where=rt > 0, initial=0) - CLOCK_JITTER - COMPARISON_WIDTH])
    for width in (ROUNDING_ERROR, CLOCK_JITTER):
        if len(tail) < 5:
            break
        is_spike = tail >= tail[-1] - width
        lower_rts = tail[~is_spike]
        window_counts = np.arange(1, len(lower_rts) + 1) - np.searchsorted(
            lower_rts, lower_rts - width
        )
        start = float(tail[is_spike][0])
        if is_spike.sum() > 2 * window_counts.max(initial=0) + 4:
            distinct_rts, counts = np.unique(rt[rt < start], return_counts=True)
            if len(distinct_rts) >= MIN_DISTINCT_RTS and is_spike.sum() > 2 * counts[-1] + 4:
                return start
    return np.inf


def find_late_trials(
    builder: DataBuilder, rt: FloatArray, deadline: float, unit: float
) -> BoolArray:
    """Return a mask of RTs that reach `deadline`. `unit` is the file's RT unit, in seconds."""
    is_overdue = rt > deadline + 2 * CLOCK_JITTER
    if is_overdue.mean() > 0.1 and not builder.confirmations.is_confirmed("rt"):
        builder.refuse(
            "rt",
            is_overdue,
            f"these responses came after the deadline of {deadline} s. Correct deadline=, or add "
            "confirm={'rt': True} to score them as time-outs.",
        )
    ceiling = find_ceiling(rt)
    if ceiling >= deadline - 2 * CLOCK_JITTER:
        return rt >= min(ceiling, deadline - ROUNDING_ERROR)
    if not builder.confirmations.is_confirmed("rt", f"{ceiling / unit:.12g}"):
        builder.refuse(
            "rt",
            rt >= ceiling,
            f"{format_count(np.count_nonzero(rt >= ceiling), 'trial')} share the longest RT, "
            f"{ceiling:g} s, as time-outs do. If they are time-outs, add deadline={ceiling:g}; if "
            "they are responses, add confirm={'rt': True}.",
        )
    return np.zeros(len(rt), dtype=bool)


def find_timeouts(
    builder: DataBuilder, response: FloatArray, rt: FloatArray, deadline: float
) -> BoolArray:
    """Return a mask of the trials without an RT or a response that outlasted `deadline`."""
    trial_matrix = builder.rows
    is_answered = ~np.isnan(response)
    # An early RT without a response is a press of another key, unless it is a constant code.
    is_early = ~is_answered & (rt > 0) & (rt < deadline - 2 * CLOCK_JITTER)
    if is_early.sum() > 1 and np.ptp(rt[is_early]) == 0:
        is_early[:] = False
    is_timed_subject = (trial_matrix.sum_by_subject(rt > 0) > 0)[trial_matrix.subject_indices]
    has_code_only = is_answered & is_timed_subject & np.isnan(rt)
    is_zero = is_answered & is_timed_subject & (rt == 0)
    if (response[is_zero] == 0).all():
        has_code_only |= is_zero
    elif not builder.confirmations.is_confirmed("rt", "0"):
        builder.refuse(
            "rt",
            is_zero & (response[is_zero] == 0).any(),
            "an RT of 0 comes with both responses. If it marks a time-out, add missing={'rt': 0}; "
            "if these are anticipations, add confirm={'rt': 0} to set them aside.",
        )
    return (~is_answered & ~is_early) | has_code_only


def find_censored_trials(trial_matrix: TrialMatrix) -> BoolArray:
    """Return a mask of the skipped trials, if the RTs end as abruptly as at a deadline."""
    rt = trial_matrix["rt"]
    is_timed_subject = (trial_matrix.sum_by_subject(rt > 0) > 0)[trial_matrix.subject_indices]
    is_skipped = np.isnan(rt) & is_timed_subject & np.isinf(trial_matrix["deadline"])
    if is_skipped.sum() < max(10, MIN_CENSORED_PROPORTION * len(rt)):
        return np.zeros(len(rt), dtype=bool)
    # Without a deadline the top tenth of the range holds few RTs, regardless of the trial count.
    last_count = np.count_nonzero(rt > 0.9 * np.nanmax(rt))
    return is_skipped & (last_count >= max(6, 0.1 * is_skipped.sum()))
