"""A model's parameters: their links, their priors and the quantities derived from them."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from ..errors import ModelError
from ..kernel.links import IDENTITY, LOG, LOGIT
from ..kernel.trial_matrix import TrialMatrix
from ..tasks.context import ParameterValues
from ..utils.messages import format_unknown_name

type LinkName = Literal["identity", "log", "logit"]
type DerivedFunction = Callable[[ParameterValues], ArrayLike]


@dataclass(frozen=True)
class Link:
    """A bijection from a parameter's range to the real line, on which subjects are normal."""

    code: int
    to_unconstrained: np.ufunc
    to_constrained: np.ufunc
    lower_bound: float
    upper_bound: float


LINKS: dict[str, Link] = {
    "identity": Link(IDENTITY, np.positive, np.positive, -np.inf, np.inf),
    "log": Link(LOG, np.log, np.exp, 0.0, np.inf),
    "logit": Link(LOGIT, logit, expit, 0.0, 1.0),
}


@dataclass(frozen=True)
class Prior:
    """The prior of one parameter on its link scale, which is the same for every group.

    An omitted argument keeps the parameter's default.

    Parameters
    ----------
    mean : float, optional
        Mean of the normal prior of each group's mean.
    sd : float, optional
        Standard deviation of that normal prior.
    spread : float, optional
        Scale of the half-normal prior of the between-subject standard deviation, pooled over
        groups.

    Raises
    ------
    ModelError
        If a value is not a finite number, or `sd` or `spread` is not positive.

    Examples
    --------
    >>> bm.Prior(0, 1, 0.5)
    Prior(mean=0, sd=1, spread=0.5)
    """

    mean: float = math.nan
    sd: float = math.nan
    spread: float = math.nan

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int | float | np.number):
                raise ModelError(f"A prior's {name} must be a number, not {value!r}.")
            if math.isinf(value) or (name != "mean" and value <= 0):
                requirement = "finite" if name == "mean" else "finite and above 0"
                raise ModelError(f"A prior's {name} must be {requirement}, not {value}.")

    def fill_defaults(self, default: Prior) -> Prior:
        """Fill in the values that this prior omits.

        Parameters
        ----------
        default : Prior
            The source of the omitted values.

        Returns
        -------
        Prior
            A new prior.

        Examples
        --------
        >>> bm.Prior(sd=2).fill_defaults(bm.Prior(0, 1, 1))
        Prior(mean=0, sd=2, spread=1)
        """
        overrides = {name: value for name, value in vars(self).items() if not math.isnan(value)}
        return replace(default, **overrides)


DEFAULT_PRIORS = {
    "identity": Prior(0, 1.5, 1),
    "log": Prior(1, 1, 1),
    "logit": Prior(0, 1.5, 1.5),
}


@dataclass(frozen=True)
class Parameter:
    """One parameter of a model.

    Parameters
    ----------
    name : str
        A Python identifier. The model function reads the value as ``p.<name>``.
    link : {"identity", "log", "logit"}, default "identity"
        The link function: "identity" for any real number, "log" for a positive number, and "logit"
        for a number from 0 to 1.
    meaning : str, optional
        A short description for tables.
    prior : Prior, optional
        The prior on the link scale. Omitted values take the defaults of `link`.
    symbol : str, optional
        The label in plots.
    unit : str, optional
        The unit on the natural scale.
    headline : bool, default False
        Whether the report shows this parameter's contrast first.
    alarming : float, optional
        Results name the subjects whose estimate is above this value.
    implausible : float, optional
        Results name the subjects whose estimate is below this value.
    per : str, optional
        A column that holds one scale for the study, such as "reward_scale". `prior` then describes
        the parameter times that scale.

    Raises
    ------
    ModelError
        If `link` is unknown.

    Examples
    --------
    >>> bm.Parameter("alpha", "logit", "learning rate").prior
    Prior(mean=0, sd=1.5, spread=1.5)
    """

    name: str
    link: LinkName = "identity"
    meaning: str = ""
    prior: Prior = Prior()
    _: KW_ONLY
    symbol: str = ""
    unit: str = ""
    headline: bool = False
    alarming: float | None = None
    implausible: float | None = None
    per: str = ""

    def __post_init__(self) -> None:
        if self.link not in LINKS:
            raise ModelError(format_unknown_name("link", self.link, LINKS))
        object.__setattr__(self, "prior", self.prior.fill_defaults(DEFAULT_PRIORS[self.link]))

    def rescale_prior(self, trial_matrix: TrialMatrix) -> Parameter:
        """Convert the prior to the unit of a data set.

        Parameters
        ----------
        trial_matrix : TrialMatrix
            The encoded trials, whose column `per` holds the scale.

        Returns
        -------
        Parameter
            A copy with the converted prior, or this parameter if it has no `per`.

        Raises
        ------
        ModelError
            If `per` is not a column, or the link is "logit".

        Examples
        --------
        >>> parameter = bm.Parameter("beta", "log").rescale_prior(data.rows)
        """
        if not self.per:
            return self
        if self.per not in trial_matrix.names or self.link == "logit":
            raise ModelError(
                f"{self.name}: per= needs a log or identity link, and a task's column; got "
                f"per={self.per!r} and link={self.link!r}."
            )
        scale = float(trial_matrix[self.per][0])
        mean, sd, between_subject_sd = vars(self.prior).values()
        if self.link == "log":
            prior = Prior(mean - math.log(scale), sd, between_subject_sd)
        else:
            prior = Prior(mean / scale, sd / scale, between_subject_sd / scale)
        return replace(self, prior=prior, per="")

    def validate_values(self, values: ArrayLike, argument_name: str) -> None:
        """Check that values are within the parameter's range.

        Parameters
        ----------
        values : array_like
            Values on the natural scale.
        argument_name : str
            The argument that supplied `values`, for the error message.

        Raises
        ------
        ModelError
            If a value is not a finite number within the range of the link.

        Examples
        --------
        >>> bm.Parameter("alpha", "logit").validate_values([0.2, 0.9], "fixed=")
        """
        link = LINKS[self.link]
        numbers = pd.to_numeric(np.ravel(values), errors="coerce")
        is_in_range = (numbers >= link.lower_bound) & (numbers <= link.upper_bound)
        invalid_values = numbers[~(np.isfinite(numbers) & is_in_range)]
        if len(invalid_values):
            raise ModelError(
                f"{argument_name}: {self.name} is {invalid_values[0]:g}, but on its natural scale "
                f"it is a finite number from {link.lower_bound:g} to {link.upper_bound:g}."
            )


@dataclass(frozen=True)
class Derived:
    """A function of a subject's parameters, which is reported wherever a parameter is.

    Parameters
    ----------
    name : str
        The name in results.
    function : callable
        Takes `p`, whose attributes are NumPy arrays on the natural scale, and returns an array.
    meaning : str, optional
        A short description for tables.
    symbol : str, optional
        The label in plots.
    unit : str, optional
        The unit of the result.
    headline : bool, default False
        Whether the report shows this quantity's contrast first.

    Examples
    --------
    >>> weight = bm.Derived("beta_mb", lambda p: p.beta1 * p.omega, "model-based weight")
    """

    name: str
    function: DerivedFunction
    meaning: str = ""
    _: KW_ONLY
    symbol: str = ""
    unit: str = ""
    headline: bool = False
