"""The task for any timed choice between two responses."""

import numpy as np
import pandas as pd

from ..errors import DataError
from ..utils.messages import format_list
from .base import ColumnPreset, LocationFormatter
from .columns import BinaryChoice, Number
from .sentinels import find_sentinels
from .timed import HIDDEN_TIMING_COLUMNS, TimedTask, make_respond_step


class ChoiceRT(TimedTask):
    """A timed choice between two responses.

    The column ``response`` is 1 for the upper boundary, and 0 or -1 for the lower.

    Parameters
    ----------
    upper : str or int, optional
        The label of the upper boundary, if the file has other labels.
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
        If `rt_unit`, `deadline` or `contaminant_range` is invalid.

    Examples
    --------
    >>> task = bm.tasks.ChoiceRT(rt_unit="ms", deadline=2)
    """

    upper: object = None

    name = "choice_rt"
    file_settings = ("rt_unit", "upper")
    identifying_columns = ("rt",)
    response = "response"
    sides = ("lower", "upper")
    columns = (
        BinaryChoice(
            "response",
            "upper",
            (("lower", "upper"), ("error", "correct"), ("incorrect", "correct")),
        ),
        Number("rt", outcome=True, minimum=0),
        *HIDDEN_TIMING_COLUMNS,
    )

    respond = make_respond_step("response")
    presets = (
        ColumnPreset("hBayesDM", ("subjID", "choice", "RT"), {"response": "choice"}, {"upper": 2}),
    )

    def complete(
        self, trials: pd.DataFrame, describe: LocationFormatter, notes: list[str]
    ) -> pd.DataFrame:
        # HDDM's signed RTs are negative at the lower boundary.
        rt = trials.get("rt", pd.Series(dtype=float))
        is_negative = rt < 0
        if rt[is_negative].nunique() < 2:  # A single negative value is a missing-value code.
            return trials
        is_sentinel = rt.isin([code for code in find_sentinels(rt.to_numpy()) if code < 0])
        if is_sentinel.any():
            location = describe("rt", is_sentinel.to_numpy())
            codes = format_list(f"{code:g}" for code in rt[is_sentinel].unique())
            raise DataError(
                f"{location}: {codes} looks like a missing-value code; declare this code with "
                "missing=."
            )
        has_rt = rt.abs() > 0
        if "response" in trials:
            matches_sign = trials["response"].isin([0, -1]) == is_negative
            if not matches_sign[has_rt].all():
                return trials
        notes.append("RTs are signed: a negative one is a response at the lower boundary.")
        responses = np.where(has_rt, ~is_negative, np.nan)
        return trials.assign(rt=rt.abs(), response=trials.get("response", responses))
