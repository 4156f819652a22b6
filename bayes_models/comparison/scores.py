"""A model's pointwise ELPD estimate, with its diagnostics and its display."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..numerics.moment_matching import compute_pareto_threshold
from ..table import Table
from ..utils.messages import format_count, format_list
from ..utils.notes import Note, make_caption, make_warning
from ..utils.types import FloatArray
from .marginal import INNER_DRAW_COUNTS, MIN_INNER_ESS
from .pointwise import UNIT_DESCRIPTIONS, PredictionTarget, Unit

type Criterion = Literal["loo", "waic", "forecast"]

CRITERIA = ("loo", "waic", "forecast")
MAX_WAIC_PENALTY = 0.4
VIOLATION_DESCRIPTIONS = {
    "pareto_k": "Pareto k is over",
    "p": "WAIC's penalty is over",
    "inner_ess": "the inner sampler's ESS is under",
}


def compute_standard_error(subject_values: pd.Series) -> float:
    """Return the standard error of the sum of `subject_values`.

    Subjects are the independent units, because the trials of one subject are correlated.
    """
    return float(np.sqrt(len(subject_values) * subject_values.var(ddof=1)))


@dataclass(frozen=True, eq=False, repr=False)
class Score:
    """A model's expected log predictive density (ELPD). Higher is better.

    `Fit.loo`, `Fit.waic` and `Fit.forecast` return one. It prints as a table of one row.

    Parameters
    ----------
    criterion : {"loo", "waic", "forecast"}
        The method of estimation.
    target : PredictionTarget
        The unit that is held out, and the outcomes that are predicted.
    pointwise : DataFrame
        The ELPD and the diagnostics of each unit.
    draw_count : int
        The number of posterior draws, over all chains.
    fit_notes : list of str
        The notes of the fit, such as a convergence warning.
    forecast_description : str, optional
        For a forecast, a description of the trials that are predicted.
    total_log_likelihood : ndarray, optional
        The log-likelihood of all units together, with shape (draw,).
    plotter : callable, optional
        The function that `plot` calls.

    Examples
    --------
    >>> score = fit.waic("trial")
    >>> score.criterion, score.unit
    ('waic', 'trial')
    >>> worst_subjects = score.by_person.nsmallest(3)
    """

    criterion: Criterion
    target: PredictionTarget
    pointwise: pd.DataFrame
    draw_count: int
    fit_notes: list[str]
    forecast_description: str = ""
    total_log_likelihood: FloatArray | None = None
    plotter: Callable[[Score], Figure] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "pointwise", Table(self.pointwise).add_notes(*self.fit_notes))

    @property
    def unit(self) -> Unit:
        """The unit that is held out: "subject" or "trial"."""
        return self.target.unit

    @property
    def by_person(self) -> pd.Series:
        """The ELPD of each subject, indexed by subject ID."""
        return self.pointwise["elpd"].groupby("subject", sort=False).sum()

    @property
    def elpd(self) -> float:
        """The sum of the ELPD over all units."""
        return float(self.pointwise["elpd"].sum())

    @property
    def se(self) -> float:
        """The standard error of `elpd` over subjects."""
        return compute_standard_error(self.by_person)

    @property
    def mcse(self) -> float:
        """The Monte Carlo error of `elpd`, including the inner sampler's. It is NaN for WAIC."""
        table = self.pointwise
        if "mcse" not in table:
            return np.nan
        variance = table["mcse"] ** 2
        if "inner_ess" in table:
            variance += 1 / table["inner_ess"] - 1 / table["inner_draws"]
        return float(np.sqrt(np.sum(variance)))

    @property
    def p(self) -> float:
        """The effective number of parameters. It is NaN for a forecast."""
        return float(self.pointwise["p"].sum()) if "p" in self.pointwise else np.nan

    @property
    def pareto_k(self) -> pd.Series:
        """Each unit's Pareto k, for LOO. It is NaN if the unit's weights needed no smoothing."""
        if self.criterion != "loo":
            raise AttributeError(
                f"pareto_k requires criterion='loo'; this score has criterion={self.criterion!r}. "
                "Use loo()."
            )
        return self.pointwise["pareto_k"]

    @property
    def limits(self) -> dict[str, float]:
        """The threshold of each diagnostic column of `pointwise`."""
        limits = {}
        if self.criterion == "loo":
            limits["pareto_k"] = compute_pareto_threshold(self.draw_count)
        elif self.criterion == "waic":
            limits["p"] = MAX_WAIC_PENALTY
        if "inner_ess" in self.pointwise:
            limits["inner_ess"] = MIN_INNER_ESS
        return limits

    def _format_units(self, mask: pd.Series) -> str:
        """Return the number of units that `mask` selects, and the IDs of their subjects."""
        subject_ids = format_list(self.pointwise.index[mask].unique("subject"))
        return f"{format_count(mask.sum(), self.unit)} ({subject_ids})"

    def _make_diagnostic_warnings(self) -> list[Note]:
        """Return one warning for each diagnostic that violates its threshold."""
        hints = {"p": " Prefer LOO."}
        if self.unit == "subject":
            hints["pareto_k"] = " refit=True fits again without each of them."
        warnings = []
        for name, limit in self.limits.items():
            values = self.pointwise[name]
            is_unreliable = values < limit if name == "inner_ess" else values > limit
            if is_unreliable.any():
                units = self._format_units(is_unreliable)
                message = (
                    f"{VIOLATION_DESCRIPTIONS[name]} {limit:.2g} for {units}, so their elpd is "
                    f"unreliable.{hints.get(name, '')}"
                )
                warnings.append(make_warning(message))
        return warnings

    @property
    def remarks(self) -> list[str]:
        """Notes on the units that were repaired, and warnings on those that are unreliable."""
        table = self.pointwise
        notes = []
        if self.target.lapse:
            notes.append(f"Its predictions allow for guesses on {self.target.lapse:.1%} of trials.")
        if "inner_draws" in table:
            has_extra_draws = table["inner_draws"] > INNER_DRAW_COUNTS[0]
            if has_extra_draws.any():
                units = self._format_units(has_extra_draws)
                notes.append(f"More inner draws were taken for {units}.")
        for repair_label in sorted(set(table.get("repair", [])) - {""}):
            units = self._format_units(table["repair"] == repair_label)
            notes.append(f"Pareto k was high: {repair_label} for {units}.")
        return [*notes, *self._make_diagnostic_warnings()]

    @property
    def statistics(self) -> dict[str, float]:
        """The totals, and the extreme values of the diagnostics, that `criterion` defines."""
        statistics = {"elpd": self.elpd, "se": self.se}
        for name, value in {"mcse": self.mcse, "p": self.p}.items():
            if not np.isnan(value):
                statistics[name] = value
        if self.criterion == "loo":
            statistics["max_pareto_k"] = self.pareto_k.max()
        if "inner_ess" in self.pointwise:
            statistics["min_inner_ess"] = self.pointwise["inner_ess"].min()
        return statistics

    @property
    def title(self) -> str:
        """The criterion and the unit, as a heading."""
        name = "Forecast" if self.criterion == "forecast" else self.criterion.upper()
        return f"{name}, unit = {self.unit}"

    @property
    def caption(self) -> Note:
        """The note that states what is predicted."""
        description = self.forecast_description or UNIT_DESCRIPTIONS[self.unit]
        if self.target.is_choice_only:
            description = f"the choices alone of {description}"
        return make_caption(
            f"{self.title}: how well the model predicts {description}. Higher elpd is better. "
            "Standard errors are over people."
        )

    def table(self) -> Table:
        """Return the totals and diagnostics as a table.

        Returns
        -------
        Table
            One row, indexed by `criterion`, with the notes of the fit and of the diagnostics.

        Examples
        --------
        >>> list(fit.waic("trial").table().columns)
        ['elpd', 'se', 'p']
        """
        table = Table([self.statistics], index=[self.criterion])
        return table.add_notes(*self.fit_notes, *self.remarks, self.caption)

    def plot(self) -> Figure:
        """Plot each unit's diagnostics against their thresholds.

        Returns
        -------
        Figure
            One panel for each diagnostic in `limits`. A forecast shows its Monte Carlo errors.

        Examples
        --------
        >>> figure = fit.waic("trial").plot()
        """
        assert self.plotter is not None  # `Fit` sets it on every score that it returns.
        return self.plotter(self)

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()
