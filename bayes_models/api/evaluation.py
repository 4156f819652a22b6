"""The methods of `Fit` that evaluate the model: predictive checks, scores and sensitivity."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import xarray as xr

from ..comparison import arviz_export
from ..comparison.forecast import compute_forecast
from ..comparison.loo import compute_elpd, with_refits
from ..comparison.pointwise import PredictionTarget
from ..comparison.scores import Score
from ..comparison.sensitivity import compute_sensitivity
from ..plots.checks import attach_check_plotters
from ..plots.comparisons import plot_diagnostics
from ..posterior.checks.user_statistic import StatisticFunction
from ..posterior.posterior import Posterior
from ..posterior.predictive import CheckOptions, run_posterior_check
from ..table import Table
from ..utils.bins import Bins


class ScoreKey(NamedTuple):
    """The arguments that identify a cached `Score`."""

    criterion: Literal["loo", "waic", "forecast"]
    target: PredictionTarget
    repair: bool = False
    refit: bool = False
    train: float | None = None


class EvaluationMixin:
    """Predictive checks, predictive scores and prior sensitivity."""

    posterior: Posterior
    _scores: dict[ScoreKey, Score]

    def check(
        self,
        *,
        by: str | Sequence[str] | None = None,
        bins: Bins | Mapping[str, Bins] = None,
        statistic: StatisticFunction | Mapping[str, StatisticFunction] | None = None,
        draws: int | None = None,
        people: Literal["fitted", "new"] = "fitted",
        interval: float = 0.95,
        seed: int | None = None,
    ) -> Table:
        """Compare the task's behavioural signatures with simulations from the posterior.

        Parameters
        ----------
        by : str or sequence of str, optional
            A column of the trials, such as ``"trial"`` or a stimulus, at each of whose levels
            behaviour is compared. Further columns give a curve for each of their levels.
        bins : int, sequence of float or mapping, optional
            A number of bins of equal size, or their edges, for the first column of `by`; or these
            by column. By default a column with more than 12 numbers has 5 bins.
        statistic : callable, optional
            A function of one subject's trials, a DataFrame like ``data.trials``, that returns a
            number or a dictionary of numbers. A joint fit also takes a dictionary by task.
        draws : int, optional
            Maximum number of simulated studies; each uses one posterior draw. By default 400, or
            as few as 100 if `statistic` must be called for many subjects.
        people : {"fitted", "new"}, default "fitted"
            "fitted" simulates each subject with their fitted parameters. "new" draws new
            subjects from each group, which also tests the population distribution.
        interval : float, default 0.95
            Proportion of the simulated studies that lie between ``lower`` and ``upper``.
        seed : int, optional
            Seed of the simulations; by default that of the fit.

        Returns
        -------
        Table
            One row for each group, signature and condition, with ``observed``, ``predicted``,
            ``lower``, ``upper``, ``p_above`` (the proportion of simulations above the observed
            value) and ``outside``. ``.plot(signatures)`` draws it. Three more tables are attached,
            each with ``.plot()``. ``.contrasts`` checks the differences between the groups, and
            ``.spread`` the SDs between subjects. ``.by_person`` gives each subject's misfit, and
            whether the model predicts them no better than guessing.

        Raises
        ------
        DataError
            If there is nothing to check, or `by` is not a column that simulated trials have.
        ModelError
            If the fit was loaded without its user-defined model.

        Examples
        --------
        >>> table = fit.check(draws=20)
        >>> figure = table.plot("stay probability")
        >>> list(table.contrasts.index.unique("contrast"))
        ['older - younger']
        >>> curves = fit.check(by="trial", bins=3, draws=20)
        >>> rewards = fit.check(statistic=lambda trials: trials["reward"].sum(), draws=20)
        """
        options = CheckOptions(by, bins, statistic)
        table = run_posterior_check(self.posterior, options, draws, people, interval, seed)
        group_labels = self.posterior.groups.labels
        title = self.posterior.model.constructor_repr
        return attach_check_plotters(table, group_labels, title, interval)

    def sensitivity(self) -> Table:
        """Measure the sensitivity of the results to the priors, by power-scaling.

        Returns
        -------
        Table
            One row for each group median, contrast and effect, with its sensitivity to the
            ``prior`` and to the ``likelihood``, and a ``diagnosis`` if the former is high.

        Raises
        ------
        ModelError
            If the fit was loaded without its user-defined model.

        Examples
        --------
        >>> list(fit.sensitivity().columns)
        ['prior', 'likelihood', 'diagnosis']
        """
        return compute_sensitivity(self.posterior, self.waic())

    def loo(
        self,
        unit: Literal["subject", "trial"] = "subject",
        *,
        outcomes: Literal["all", "choices"] = "all",
        lapse: float = 0.0,
        repair: bool = True,
        refit: bool = False,
    ) -> Score:
        """Estimate predictive accuracy by Pareto-smoothed leave-one-out cross-validation.

        Parameters
        ----------
        unit : {"subject", "trial"}, default "subject"
            What is predicted: a new subject, or another trial of a fitted subject.
        outcomes : {"all", "choices"}, default "all"
            "choices" scores only the choices. Their response times are held out with them.
        lapse : float, default 0.0
            For the choices of a model without response times: the assumed proportion of guesses.
        repair : bool, default True
            Whether to apply moment matching, within a time budget, where Pareto k is too high.
        refit : bool, default False
            Whether to refit without each subject whose Pareto k is still too high.

        Returns
        -------
        Score
            The expected log predictive density, with pointwise values and diagnostics.

        Raises
        ------
        ModelError
            If the fit was loaded without its user-defined model.
        ValueError
            If `unit`, `outcomes` or `lapse` is invalid.

        Examples
        --------
        >>> score = fit.loo(repair=False)
        >>> len(score.pareto_k) == len(data.subjects)
        True
        """
        target = PredictionTarget(unit, outcomes, lapse)
        key = ScoreKey("loo", target, repair)
        if key not in self._scores:
            scores = compute_elpd(self.posterior, target, True, repair)
            self._scores[key] = scores["loo"]
            self._scores[ScoreKey("waic", target)] = scores["waic"]
        if not refit:
            return self._get_score(key)
        refit_key = ScoreKey("loo", target, repair, refit=True)
        if refit_key not in self._scores:
            self._scores[refit_key] = with_refits(self.posterior, self._scores[key])
        return self._get_score(refit_key)

    def waic(
        self,
        unit: Literal["subject", "trial"] = "subject",
        *,
        outcomes: Literal["all", "choices"] = "all",
        lapse: float = 0.0,
    ) -> Score:
        """Estimate predictive accuracy by the widely applicable information criterion.

        Parameters
        ----------
        unit : {"subject", "trial"}, default "subject"
            What is predicted: a new subject, or another trial of a fitted subject.
        outcomes : {"all", "choices"}, default "all"
            "choices" scores only the choices, so that models with and without response times can
            be compared.
        lapse : float, default 0.0
            For the choices of a model without response times: the assumed proportion of guesses.

        Returns
        -------
        Score
            The expected log predictive density, with pointwise values and diagnostics.

        Raises
        ------
        ModelError
            If the fit was loaded without its user-defined model.
        ValueError
            If `unit`, `outcomes` or `lapse` is invalid.

        Examples
        --------
        >>> fit.waic().elpd < 0
        True
        """
        key = ScoreKey("waic", PredictionTarget(unit, outcomes, lapse))
        if key not in self._scores:
            self._scores[key] = compute_elpd(self.posterior, key.target, False, False)["waic"]
        return self._get_score(key)

    def forecast(
        self,
        train: float = 0.75,
        *,
        outcomes: Literal["all", "choices"] = "all",
        lapse: float = 0.0,
    ) -> Score:
        """Refit the model to each subject's early trials, and score the remaining trials.

        Parameters
        ----------
        train : float or int, default 0.75
            The proportion, or number, of each subject's trials that are fitted.
        outcomes : {"all", "choices"}, default "all"
            "choices" scores only the choices, so that models with and without response times can
            be compared.
        lapse : float, default 0.0
            For the choices of a model without response times: the assumed proportion of guesses.

        Returns
        -------
        Score
            The log predictive density of the held-out trials.

        Raises
        ------
        ModelError
            If the fit was loaded without its user-defined model.
        ValueError
            If `train`, `outcomes` or `lapse` is invalid.

        Examples
        --------
        >>> fit.forecast(train=0.5).elpd < 0
        True
        """
        key = ScoreKey("forecast", PredictionTarget("trial", outcomes, lapse), train=train)
        if key not in self._scores:
            self._scores[key] = compute_forecast(self.posterior, train, key.target)
        return self._get_score(key)

    def to_arviz(
        self, unit: Literal["subject", "trial"] = "subject", *, predictive_draws: int = 100
    ) -> xr.DataTree:
        """Return the draws with the groups that ArviZ needs for scores, checks and Bayes factors.

        Parameters
        ----------
        unit : {"subject", "trial"}, default "subject"
            What is predicted: a new subject, or another trial of a fitted subject.
        predictive_draws : int, default 100
            Number of posterior predictive draws.

        Returns
        -------
        xarray.DataTree
            The draws, a ``log_likelihood`` group that is valid for `unit`, predictive draws, and
            a ``prior`` group. The variable ``difference`` holds the link-scale contrasts.

        Raises
        ------
        ModelError
            If the fit was loaded without its user-defined model.
        ValueError
            If `unit` is unknown.

        Examples
        --------
        >>> "log_likelihood" in fit.to_arviz(predictive_draws=10)
        True
        """
        return arviz_export.to_arviz(self.posterior, unit, predictive_draws)

    def _get_score(self, key: ScoreKey) -> Score:
        """Return the cached score for `key`, with the function that its `plot` method calls."""
        return replace(self._scores[key], plotter=plot_diagnostics)
