"""Choices between a smaller, sooner amount and a larger, later one."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..errors import DataError
from ..kernel.trial_matrix import TrialMatrix
from ..utils.bins import find_quantile_bins
from ..utils.messages import format_list
from ..utils.types import BoolArray, FloatArray, Scalar
from .base import ColumnPreset, Signatures
from .builder import DataBuilder
from .built_in_contexts import IntertemporalContext
from .columns import BinaryChoice, Hidden, Number
from .intertemporal_checks import resembles_sooner_delay, validate_choice_direction
from .steps import step
from .timed import HIDDEN_TIMING_COLUMNS, TimedTask, compute_subject_quantiles, make_respond_step

DAYS_PER_UNIT = {"hours": 1 / 24, "days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
BIN_COUNT = 5


def intertemporal_offers(trials: int = 102, seed: int = 0) -> pd.DataFrame:
    """Generate offers in the ranges of Hunter et al. (2018), whose offers are not public.

    Each offer is $1 to $85 today against $10 to $95 in 4 to 180 days. The indifference rates are
    evenly spaced on the log scale, from 0.0005 to 0.5 per day.

    Parameters
    ----------
    trials : int, default 102
        The number of offers.
    seed : int, default 0
        The seed of the random number generator.

    Returns
    -------
    DataFrame
        One row per offer, with the columns ``amount_sooner``, ``delay_sooner``, ``amount_later``
        and ``delay_later``.

    Examples
    --------
    >>> bm.tasks.intertemporal_offers(10).shape
    (10, 4)
    """
    generator = np.random.default_rng(seed)
    offers = []
    for rate in generator.permutation(np.geomspace(0.0005, 0.5, trials)):
        later_amounts = generator.integers(10, 96, 200)
        delays = np.geomspace(4, 180, 200).round()
        sooner_amounts = np.round(later_amounts / (1 + rate * delays), 1)
        valid_indices = np.flatnonzero(
            (sooner_amounts >= 1) & (sooner_amounts <= np.minimum(85, later_amounts - 0.5))
        )
        index = generator.choice(valid_indices)
        offers.append((sooner_amounts[index], 0.0, float(later_amounts[index]), delays[index]))
    columns = ["amount_sooner", "delay_sooner", "amount_later", "delay_later"]
    return pd.DataFrame(offers, columns=columns)


def compute_amount_scale(columns: TrialMatrix | pd.DataFrame) -> float:
    """Return the RMS difference in amount, which makes priors independent of the currency."""
    return float(np.sqrt(np.mean((columns["amount_later"] - columns["amount_sooner"]) ** 2))) or 1.0


def split_into_bins(values: FloatArray) -> dict[str, BoolArray]:
    """Split `values` into quantile bins, and return a mask for each bin by its label."""
    edges, labels = find_quantile_bins(values, BIN_COUNT)
    bins = np.digitize(values, edges) - 1
    return {label: bins == index for index, label in enumerate(labels)}


def compute_discount_curve(
    trial_matrix: TrialMatrix, delay_bins: Mapping[str, BoolArray], sign: int
) -> dict[str, FloatArray]:
    """Return each subject's indifference ratio in each delay bin, for amounts of this `sign`.

    A subject who waits for a proportion s of gains is indifferent at quantile s of the ratios of
    the sooner amount to the later. A loss is deferred when the ratio is high, so there it is 1 - s.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = trial_matrix["amount_sooner"] / trial_matrix["amount_later"]
    has_sign = (np.sign(trial_matrix["amount_later"]) == sign) & (ratio >= 0)
    is_used = has_sign & ~np.isnan(trial_matrix["chose_later"])
    curve = {}
    for label, is_in_bin in delay_bins.items():
        if (is_in_bin & has_sign).any():
            mask = is_in_bin & is_used
            proportion = np.nan_to_num(
                trial_matrix.average_by_subject(trial_matrix["chose_later"], mask)
            )[:, None]
            level = proportion if sign > 0 else 1 - proportion
            curve[label] = compute_subject_quantiles(trial_matrix, ratio, mask, level)[:, 0]
    return curve


class Intertemporal(TimedTask):
    """Choices between a smaller, sooner amount and a larger, later one.

    The later option is the upper boundary. Both delays count from today.

    Parameters
    ----------
    delay_unit : {"hours", "days", "weeks", "months", "years"}, default "days"
        The unit of the file's delays. Results are always in days.
    later : str or int, optional
        The label of the later option. By default ``chose_later`` is 1 for it, and 0 or -1 for the
        sooner option.
    rt_unit : {"s", "ms"}, default "s"
        The unit of the file's RTs. Settings and results are always in seconds.
    deadline : float, optional
        The response deadline, in seconds. With it, a trial without a response is a time-out, which
        is scored as a decision that exceeded the deadline.
    contaminant_range : float, optional
        The upper bound of uniform contaminant RTs, in seconds. By default, `deadline`. Without
        either, contaminant RTs are half-Cauchy with a scale of 2 s.

    Raises
    ------
    DataError
        If a unit, `deadline` or `contaminant_range` is invalid.

    Examples
    --------
    >>> task = bm.tasks.Intertemporal(delay_unit="weeks", rt_unit="ms")
    """

    delay_unit: Literal["hours", "days", "weeks", "months", "years"] = "days"
    later: object = None

    name = "intertemporal"
    file_settings = ("rt_unit", "delay_unit", "later")
    identifying_columns = ("amount_sooner", "amount_later", "delay_later")
    default_trial_count = 102
    response = "chose_later"
    sides = ("sooner", "later")
    columns = (
        Number("amount_sooner"),
        Number("delay_sooner", required=False, minimum=0),
        Number("amount_later"),
        Number("delay_later", minimum=0),
        BinaryChoice("chose_later", "later", (("sooner", "later"), ("ss", "ll"), ("no", "yes"))),
        Number("rt", outcome=True, required=False, minimum=0),
        Hidden("amount_scale"),
        *HIDDEN_TIMING_COLUMNS,
    )

    presets = (ColumnPreset("hBayesDM", ("subjID", "choice"), {"chose_later": "choice"}),)

    respond = make_respond_step("chose_later")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delay_unit not in DAYS_PER_UNIT:
            raise DataError(
                f"delay_unit= is one of {format_list(DAYS_PER_UNIT)}, not {self.delay_unit!r}."
            )

    @step
    def choice(task: IntertemporalContext, logit: Scalar) -> int:
        """Score or draw the choice alone, given the log-odds of the later option."""
        return task.choose("chose_later", logit)

    def resembles_column(self, builder: DataBuilder, header: str, name: str) -> bool:
        return resembles_sooner_delay(builder, header)

    def prepare(self, draft: DataBuilder) -> None:
        rows = draft.rows
        days_per_unit = DAYS_PER_UNIT[self.delay_unit]
        sooner_delays = days_per_unit * np.nan_to_num(rows["delay_sooner"])
        later_delays = days_per_unit * rows["delay_later"]
        draft.refuse(
            "delay_later",
            later_delays <= sooner_delays,
            "the later delay is not after the sooner one. Both delays count from today; check "
            "columns=.",
        )
        is_smaller = np.abs(rows["amount_later"]) < np.abs(rows["amount_sooner"])
        draft.refuse(
            "amount_later",
            is_smaller & (is_smaller.mean() > 0.5),
            "most later amounts are the smaller. Check that the two columns are not swapped.",
        )
        draft.set(
            {
                "delay_sooner": sooner_delays,
                "delay_later": later_delays,
                "amount_scale": compute_amount_scale(rows),
            }
        )
        super().prepare(draft)
        if self.later is None and not (
            draft.errors or draft.confirmations.is_confirmed("chose_later")
        ):
            validate_choice_direction(draft)

    def design(
        self, rows: TrialMatrix, people: pd.DataFrame, generator: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        offers = intertemporal_offers(rows.starts[1]).iloc[rows.position]
        return self.limits | dict(offers) | {"amount_scale": compute_amount_scale(offers)}

    def signatures(self, rows: TrialMatrix) -> Signatures:
        chose_later = rows["chose_later"]
        delay_bins = split_into_bins(rows["delay_later"] - rows["delay_sooner"])
        amount_bins = split_into_bins(rows["amount_later"] - rows["amount_sooner"])
        signatures: Signatures = {}
        for title, bins in [
            ("extra delay (days)", delay_bins),
            ("difference in amount", amount_bins),
        ]:
            for label, mask in bins.items():
                signatures[f"share later by {title}", label] = rows.average_by_subject(
                    chose_later, mask
                )
        has_both_signs = (rows["amount_later"] > 0).any() and (rows["amount_later"] < 0).any()
        for sign in (1, -1):
            title = "discount curve of losses" if has_both_signs and sign < 0 else "discount curve"
            for label, ratios in compute_discount_curve(rows, delay_bins, sign).items():
                signatures[f"{title}: value kept by extra delay (days)", label] = ratios
        return signatures | super().signatures(rows)
