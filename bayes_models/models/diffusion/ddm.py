"""The drift-diffusion model of Ratcliff (1978)."""

from collections.abc import Mapping

from ...kernel.trial_matrix import TrialMatrix
from ...tasks.built_in_contexts import ChoiceRTContext
from ...tasks.choice_rt import ChoiceRT
from ...tasks.context import ParameterValues
from ..parameters import Derived, Parameter, Prior
from .base import CONTAMINANT, DRIFT_PRIOR, SZ, SZ_WIDTH, A, Diffusion, T, Z, compute_start_range

V = Parameter("v", "identity", "drift", DRIFT_PRIOR, unit="1 / s", headline=True)
SV = Parameter("sv", "log", "SD of the drift between trials", Prior(-0.7, 0.8, 0.5), unit="1 / s")
ST = Parameter("st", "log", "range of non-decision times", Prior(-2, 0.8, 0.5), unit="s")


class DDM(Diffusion):
    """The drift-diffusion model, with unit noise and boundaries at 0 and a.

    Parameters
    ----------
    sv : bool, default False
        Whether the drift rate varies normally between trials.
    sz : bool, default False
        Whether the start point varies uniformly about z.
    st : bool, default False
        Whether the non-decision time varies uniformly from t upward.
    contaminant : float, optional
        A fixed probability of a guess or lapse; 0 disables them. By default it is estimated for
        each subject.
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Examples
    --------
    >>> model = bm.models.DDM(sv=True, contaminant=0.05)
    """

    sv: bool = False
    sz: bool = False
    st: bool = False

    tasks = (ChoiceRT,)
    citation = (
        "Ratcliff (1978). A theory of memory retrieval. Density: Navarro & Fuss (2009). Fast and "
        "accurate calculations for first-passage times in Wiener diffusion models."
    )

    @property
    def variabilities(self) -> tuple[Parameter, ...]:
        """The between-trial variability parameters that are enabled or fixed."""
        return tuple(
            parameter
            for parameter in (SV, SZ, ST)
            if getattr(self, parameter.name) or parameter.name in self.fixed
        )

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (V, A, Z, T, *self.variabilities, CONTAMINANT)

    @property
    def derived(self) -> tuple[Derived, ...]:
        return (SZ_WIDTH,) if SZ in self.variabilities else ()

    def constants(self, rows: TrialMatrix) -> Mapping[str, float]:
        disabled_names = [
            parameter.name for parameter in (SV, SZ, ST) if parameter not in self.variabilities
        ]
        return {**super().constants(rows), **dict.fromkeys(disabled_names, 0.0)}

    @staticmethod
    def run(p: ParameterValues, task: ChoiceRTContext) -> None:
        for _ in task:
            task.respond(
                p.v, p.a, p.z, p.t, p.sv, compute_start_range(p.z, p.sz), p.st, p.contaminant
            )
