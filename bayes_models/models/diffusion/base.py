"""The parameters and the base class of the drift-diffusion models."""

from collections.abc import Mapping
from typing import cast

import numpy as np

from ...errors import DataError, ModelError
from ...kernel.trial_matrix import TrialMatrix
from ...tasks.base import Task
from ...tasks.timed import TimedTask
from ...utils.types import Scalar
from ..base import Model
from ..parameters import Derived, Parameter, Prior

DRIFT_PRIOR = Prior(0, 2, 1)
A = Parameter("a", "log", "distance between the boundaries", Prior(0.7, 0.7, 0.5))
# A subject with many fast guesses can be fitted best by a t near 0, so results flag a low t.
T = Parameter("t", "log", "non-decision time", Prior(-0.7, 0.8, 0.5), unit="s", implausible=0.15)
Z = Parameter(
    "z", "logit", "start, from the lower (0) to the upper (1) boundary", Prior(0, 0.5, 0.5)
)
# One subject's trials barely identify sz, so its prior has a small between-subject SD.
SZ = Parameter(
    "sz", "logit", "range of starts, as a share of the widest possible", Prior(-1, 1, 0.15)
)
CONTAMINANT = Parameter(
    "contaminant", "logit", "share of guesses and lapses", Prior(-3.5, 1, 1.5), alarming=0.2
)


def compute_start_range(z: Scalar, proportion: Scalar) -> Scalar:
    """Return the start-point range: `proportion` times ``2 * min(z, 1 - z)``."""
    return proportion * (1 - abs(2 * z - 1))


SZ_WIDTH = Derived(
    "sz_width", lambda p: compute_start_range(p.z, p.sz), "range of starts, as a share of a"
)


class Diffusion(Model):
    """The base class of diffusion models. A value for `contaminant` fixes that parameter."""

    contaminant: float | None = None

    def __post_init__(self) -> None:
        if self.lapse is not False:
            raise ModelError(
                f"{type(self).__name__} takes no lapse=, because its parameter `contaminant` is "
                "already the share of guesses and lapses."
            )
        if self.contaminant is not None:
            object.__setattr__(self, "fixed", {**self.fixed, "contaminant": self.contaminant})
            object.__setattr__(self, "contaminant", None)
        super().__post_init__()

    def constants(self, rows: TrialMatrix) -> Mapping[str, float]:
        if np.isnan(rows["rt"]).all():
            raise DataError(
                f"{type(self).__name__} needs response times. Name their column and unit when "
                "reading: columns={'rt': ...}, rt_unit='ms'."
            )
        return {}

    def describe_fast_response_remedy(self) -> str:
        remedies = ["remove those trials before reading the data"]
        if "t" in self.fixed:
            remedies.insert(0, f"lower or estimate t, which is fixed at {self.fixed['t']:g} s")
        if self.fixed.get("contaminant") == 0:
            remedies.insert(0, "leave out contaminant=0, so that they count as fast guesses")
        else:
            remedies.insert(0, "raise contaminant_range= above those RTs when reading the data")
        return f"Either {'; or '.join(remedies)}."

    def remarks(self, task: Task) -> list[str]:
        if self.fixed.get("contaminant") == 0:
            return []
        max_rt = cast(TimedTask, task).limits["contaminant_range"]
        distribution = (
            f"uniform up to {max_rt:g} s" if np.isfinite(max_rt) else "half-Cauchy, scale 2 s"
        )
        return [f"Contaminant RTs are {distribution}."]
