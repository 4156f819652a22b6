"""Hunter et al.'s three accumulation models, reconstructed from the paper's prose.

The upper boundary is the later option. dV is the later amount minus the sooner, and T the later
delay minus the sooner, in days.
"""

import math
from collections.abc import Mapping

import numpy as np

from ...kernel.numba_types.math import logistic
from ...kernel.trial_matrix import TrialMatrix
from ...tasks.built_in_contexts import IntertemporalContext
from ...tasks.context import ParameterValues
from ...tasks.intertemporal import Intertemporal
from ...utils.types import BoolArray, FloatArray
from ..discounting.curves import HUNTER_CITATION
from ..parameters import Derived, Parameter, Prior
from .base import CONTAMINANT, DRIFT_PRIOR, SZ, SZ_WIDTH, A, Diffusion, T, Z, compute_start_range

V0 = Parameter("v0", "identity", "drift when its predictor is 0", DRIFT_PRIOR, unit="1 / s")
MEAN_DRIFT = Derived(
    "mean_drift",
    lambda p: p.v0 + p.v1 * p.mean_predictor,
    "mean drift over the study's offers",
    unit="1 / s",
    headline=True,
)


def make_drift_slope(predictor: str, per: str = "") -> Parameter:
    """Return v1, the slope of the drift on `predictor`, with its prior scaled by `per`."""
    return Parameter("v1", "identity", f"slope of the drift on {predictor}", DRIFT_PRIOR, per=per)


def read_amount_difference(task: IntertemporalContext) -> float:
    """Return dV on the current trial."""
    return task.read("amount_later") - task.read("amount_sooner")


def read_delay_difference(task: IntertemporalContext) -> float:
    """Return T on the current trial, in days."""
    return task.read("delay_later") - task.read("delay_sooner")


class IntertemporalDDM(Diffusion):
    """The base class of models whose drift is linear in one predictor."""

    tasks = (Intertemporal,)
    citation = HUNTER_CITATION

    def _compute_predictor(
        self, amount_difference: FloatArray, delay_difference: FloatArray
    ) -> FloatArray:
        """Return each trial's predictor of the drift, from dV and T of shape (trial_count,)."""
        raise NotImplementedError

    def constants(self, rows: TrialMatrix) -> Mapping[str, float]:
        amount_difference = rows["amount_later"] - rows["amount_sooner"]
        with np.errstate(all="ignore"):  # `objections` reports an undefined predictor.
            mean_predictor = self._compute_predictor(
                amount_difference, rows["delay_later"] - rows["delay_sooner"]
            ).mean()
        return {**super().constants(rows), "mean_predictor": mean_predictor}


class ValueDifferenceDDM(IntertemporalDDM):
    """A diffusion model whose drift follows the difference in amount.

    ::

        drift = v0 + v1 dV

    dV is the later amount minus the sooner. The start point varies between trials.

    Parameters
    ----------
    contaminant : float, optional
        A fixed probability of a guess or lapse; 0 disables them. By default it is estimated for
        each subject.
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Examples
    --------
    >>> model = bm.models.ValueDifferenceDDM()
    """

    parameters = (V0, make_drift_slope("dV", "amount_scale"), A, T, Z, SZ, CONTAMINANT)
    derived = (MEAN_DRIFT, SZ_WIDTH)

    def _compute_predictor(
        self, amount_difference: FloatArray, delay_difference: FloatArray
    ) -> FloatArray:
        return amount_difference

    @staticmethod
    def run(p: ParameterValues, task: IntertemporalContext) -> None:
        for _ in task:
            v = p.v0 + p.v1 * read_amount_difference(task)
            task.respond(v, p.a, p.z, p.t, 0.0, compute_start_range(p.z, p.sz), 0.0, p.contaminant)


class BiasDriftDDM(IntertemporalDDM):
    """A diffusion model in which the delay sets the drift and the amount sets the start point.

    ::

        drift = v0 + v1 log T
        start = logistic(z0 + z1 dV)

    dV is the later amount minus the sooner, and T the later delay minus the sooner, in days. A
    large dV puts the start next to a boundary. As a function of t, the density of that trial's RT
    then has a peak that can be under a millisecond wide.

    Parameters
    ----------
    contaminant : float, optional
        A fixed probability of a guess or lapse; 0 disables them. By default it is estimated for
        each subject.
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Examples
    --------
    >>> model = bm.models.BiasDriftDDM()
    """

    spikes = ("t",)
    parameters = (
        V0,
        make_drift_slope("log T"),
        A,
        T,
        Parameter("z0", "identity", "start when the amounts are equal", Z.prior, unit="logits"),
        Parameter(
            "z1", "identity", "slope of the start on dV", Prior(0, 0.5, 0.5), per="amount_scale"
        ),
        CONTAMINANT,
    )
    derived = (MEAN_DRIFT,)

    def _compute_predictor(
        self, amount_difference: FloatArray, delay_difference: FloatArray
    ) -> FloatArray:
        return np.log(delay_difference)

    @staticmethod
    def run(p: ParameterValues, task: IntertemporalContext) -> None:
        for _ in task:
            v = p.v0 + p.v1 * math.log(read_delay_difference(task))
            z = logistic(p.z0 + p.z1 * read_amount_difference(task))
            task.record("start", z)
            task.respond(v, p.a, z, p.t, 0.0, 0.0, 0.0, p.contaminant)


class ScaledDifferenceDDM(IntertemporalDDM):
    """A diffusion model whose drift is the difference in amount, scaled by the delay.

    ::

        drift = v0 + v1 dV / log T

    dV is the later amount minus the sooner, and T the later delay minus the sooner, in days. The
    start point varies between trials.

    Parameters
    ----------
    log1p : bool, default False
        Whether to divide by log(1 + T). Otherwise T must exceed 1 day on every trial.
    contaminant : float, optional
        A fixed probability of a guess or lapse; 0 disables them. By default it is estimated for
        each subject.
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Examples
    --------
    >>> model = bm.models.ScaledDifferenceDDM(log1p=True)
    """

    log1p: bool = False

    parameters = (V0, make_drift_slope("dV / log T", "amount_scale"), A, T, Z, SZ, CONTAMINANT)
    derived = (MEAN_DRIFT, SZ_WIDTH)

    def _compute_predictor(
        self, amount_difference: FloatArray, delay_difference: FloatArray
    ) -> FloatArray:
        return amount_difference / np.log(delay_difference + self.log1p)

    def constants(self, rows: TrialMatrix) -> Mapping[str, float]:
        return {**super().constants(rows), "added_days": float(self.log1p)}

    def objections(self, rows: TrialMatrix) -> Mapping[str, BoolArray]:
        reason = (
            "the delays differ by a day or less, so log T is not positive. Remove those trials, or "
            "use ScaledDifferenceDDM(log1p=True), which divides by log(1 + T)."
        )
        return {reason: rows["delay_later"] - rows["delay_sooner"] + self.log1p <= 1}

    @staticmethod
    def run(p: ParameterValues, task: IntertemporalContext) -> None:
        for _ in task:
            v = p.v0 + p.v1 * (
                read_amount_difference(task) / math.log(read_delay_difference(task) + p.added_days)
            )
            task.respond(v, p.a, p.z, p.t, 0.0, compute_start_range(p.z, p.sz), 0.0, p.contaminant)
