"""The methods of `Fit` that report parameter estimates."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import xarray as xr

from ..data.dataset import Data
from ..plots.contrasts import plot_contrasts
from ..plots.estimates import SubjectPoints, plot_contrast, plot_groups
from ..plots.predictions import plot_prediction
from ..posterior.contrasts import compute_all_contrasts, compute_contrast, concatenate_contrasts
from ..posterior.correlations import build_correlation_table, build_reliability_table
from ..posterior.effects import build_effects_table
from ..posterior.latents import estimate_latents
from ..posterior.new_subjects.estimates import estimate_new_subjects
from ..posterior.posterior import Posterior
from ..posterior.predictions import predict_parameter
from ..posterior.summaries import build_subject_table, build_summary
from ..table import Table


class EstimatesMixin:
    """Tables and draws of group-level and subject-level estimates."""

    posterior: Posterior

    def summary(self, *, interval: float = 0.95) -> Table:
        """Summarise each group's median and mean of each parameter.

        Parameters
        ----------
        interval : float, default 0.95
            Probability mass of the equal-tailed credible intervals.

        Returns
        -------
        Table
            One row for each parameter and group: the population's ``median`` and ``mean`` with
            their intervals, the between-subject SD on the link scale (``spread``), convergence
            diagnostics, and whether the prior dominates (``hardly_moved``).
            ``.plot(parameters)`` draws it.

        Raises
        ------
        ValueError
            If `interval` is not between 0 and 1.

        Examples
        --------
        >>> list(fit.summary().loc["omega"].index)
        ['younger', 'older']
        """
        table = build_summary(self.posterior, interval)
        points = SubjectPoints.from_posterior(self.posterior, list(self.posterior.quantities))
        return table.set_plotter(partial(plot_groups, points, table.copy(), interval))

    def contrast(
        self,
        parameter: str,
        scale: Literal["median", "mean", "link", "standardised", "spread"] = "median",
        *,
        interval: float = 0.95,
        between: str | Sequence[str] | None = None,
        within: str | Sequence[str] | None = None,
        at: Mapping[str, object] | None = None,
        rope: float | tuple[float, float] | None = None,
    ) -> Table:
        """Compute the differences between groups or conditions, as later minus earlier ones.

        Parameters
        ----------
        parameter : str
            Name of a free parameter or a derived quantity.
        scale : {"median", "mean", "link", "standardised", "spread"}, default "median"
            The population's median or mean on the natural scale, its mean on the link scale,
            Cohen's d, or the SD between the subjects of a group.
        interval : float, default 0.95
            Probability mass of the equal-tailed credible intervals.
        between : str or sequence of str, optional
            The group column or condition to compare (by default the first group column),
            averaged over the other group columns. Two or more columns give their interaction.
        within : str or sequence of str, optional
            Group columns or conditions at each of whose levels the contrast is computed.
        at : mapping, optional
            A value, or a list of values, for predictors in the formulas, such as
            ``{"dose": [0, 2]}``. By default a trial-level predictor is at its mean.
        rope : float or (float, float), optional
            Region of practical equivalence on `scale`: its half-width, or its two ends.

        Returns
        -------
        Table
            One row for each contrast, with ``mean``, ``lower``, ``upper``, the probability
            ``p_positive`` and, with `rope`, ``p_in_rope``. ``.plot()`` draws it.

        Raises
        ------
        ModelError
            If `parameter` is unknown or fixed.
        DataError
            If there is nothing to compare, `between` or `within` is neither a group column nor
            a condition, or a value in `at` is outside the observed range.
        ValueError
            If `scale`, `interval` or `rope` is invalid.

        Examples
        --------
        >>> list(fit.contrast("omega", rope=0.05).index)
        ['older - younger']
        """
        table, draws = compute_contrast(
            self.posterior, parameter, scale, interval, between, within, rope, at
        )
        quantity = self.posterior.get_quantity(parameter)
        return table.set_plotter(partial(plot_contrast, table.copy(), draws, quantity, scale))

    def compute_contrasts(
        self,
        scale: Literal["median", "mean", "link", "standardised", "spread"] = "median",
        *,
        interval: float = 0.95,
        between: str | Sequence[str] | None = None,
        within: str | Sequence[str] | None = None,
        at: Mapping[str, object] | None = None,
    ) -> Table:
        """Compute the contrasts of every parameter and derived quantity.

        Parameters
        ----------
        scale, interval, between, within, at
            As in `contrast`. A quantity is left out if it does not depend on a predictor that
            they name.

        Returns
        -------
        Table
            One row for each parameter and contrast, with the columns of `contrast`.
            ``.plot(parameters)`` draws it.

        Raises
        ------
        DataError
            If there is nothing to compare, or a column is unknown.
        ValueError
            If `scale` or `interval` is invalid.

        Examples
        --------
        >>> fit.compute_contrasts().index[0]
        ('alpha', 'older - younger')
        """
        results = compute_all_contrasts(self.posterior, scale, interval, between, within, at)
        table = concatenate_contrasts(self.posterior, results, scale, interval, at)
        return table.set_plotter(partial(plot_contrasts, table.copy(), self.posterior.quantities))

    def effects(self, *, standardised: bool = False, interval: float = 0.95) -> Table:
        """Summarise the regression coefficients of the subjects' covariates.

        Parameters
        ----------
        standardised : bool, default False
            Whether a coefficient is for one standard deviation of its covariate, or one unit.
        interval : float, default 0.95
            Probability mass of the equal-tailed credible intervals.

        Returns
        -------
        Table
            One row for each parameter and term, with ``mean``, ``lower``, ``upper`` and
            ``p_positive``.

        Raises
        ------
        ModelError
            If the fit has no between-subject terms.

        Examples
        --------
        >>> by_age = bm.fit(bm.models.TwoStepHybrid(), data, effects={"omega": "age"})
        >>> table = by_age.effects(standardised=True)
        """
        return build_effects_table(self.posterior, standardised, interval)

    def predict(
        self,
        parameter: str,
        along: str,
        values: Sequence[float | str] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, object] | None = None,
        interval: float = 0.95,
    ) -> Table:
        """Predict the population's median of a parameter as a function of a predictor.

        Parameters
        ----------
        parameter : str
            Name of a free parameter or a derived quantity.
        along : str
            A column of the subjects or of the trials that a formula behind `parameter` uses, or
            a group column.
        values : sequence, optional
            Values of `along`. By default its levels, or a grid over its observed range.
        by : str or sequence of str, optional
            Group columns or factors, each of whose levels gets a curve.
        at : mapping, optional
            A value for other predictors, or a list of values that each get a curve. By default
            subjects keep their covariates, and a trial-level predictor is at its mean.
        interval : float, default 0.95
            Probability mass of the equal-tailed credible intervals.

        Returns
        -------
        Table
            One row for each value, with ``mean``, ``lower`` and ``upper``. Its caption states
            the values of the other predictors. ``.plot()`` draws it.

        Raises
        ------
        DataError
            If one of `values` is outside the observed range of `along`.
        ModelError
            If `parameter` is unknown, or `along` is not in its formulas.

        Examples
        --------
        >>> by_age = bm.fit(bm.models.TwoStepHybrid(), data, effects={"omega": "age"})
        >>> len(by_age.predict("omega", "age", [30, 50, 70]))
        3
        """
        table = predict_parameter(self.posterior, parameter, along, values, by, at, interval)
        points = SubjectPoints.from_posterior(self.posterior, [parameter])
        covariate = None if at else self.posterior.data.subjects.get(table.index.names[-1])
        return table.set_plotter(
            partial(plot_prediction, points, covariate, table.copy(), parameter)
        )

    def correlations(
        self, *parameters: str, control: str | Sequence[str] = (), interval: float = 0.95
    ) -> Table:
        """Summarise the correlations between parameters across subjects.

        Parameters
        ----------
        *parameters : str
            Free parameters or derived quantities. By default all that the fit lets correlate.
        control : str or sequence of str, optional
            Parameters to partial out.
        interval : float, default 0.95
            Probability mass of the equal-tailed credible intervals.

        Returns
        -------
        Table
            One row for each pair, with ``mean``, ``lower``, ``upper`` and ``p_positive``. A fit
            with ``correlated_by_group=True`` has a row for each pair and group, and the groups'
            differences in ``.contrasts``.

        Raises
        ------
        ModelError
            If a name is unknown, or the fit does not let the parameters correlate.

        Examples
        --------
        >>> correlated = bm.fit(bm.models.TwoStepHybrid(), data, correlated=["omega", "beta1"])
        >>> table = correlated.correlations("omega", "beta1")
        """
        return build_correlation_table(self.posterior, parameters, control, interval)

    def reliability(self, *, interval: float = 0.95) -> Table:
        """Summarise the correlation of each parameter across sessions or conditions.

        Parameters
        ----------
        interval : float, default 0.95
            Probability mass of the equal-tailed credible intervals.

        Returns
        -------
        Table
            The correlation and its interval, for each parameter whose formula has a
            within-subject factor.

        Raises
        ------
        ModelError
            If no formula has a within-subject factor.

        Examples
        --------
        >>> half = np.where(data.trials["trial"] <= data.trials["trial"].median(), "a", "b")
        >>> halves = bm.read(data.trials.assign(half=half), "two_step")
        >>> by_half = bm.fit(bm.models.TwoStepHybrid(), halves, effects={"omega": "half"})
        >>> table = by_half.reliability()
        """
        return build_reliability_table(self.posterior, interval)

    def subjects(self, *, interval: float | None = 0.95) -> Table:
        """Return each subject's point estimates and credible intervals.

        They are shrunk toward the subject's group, so use `contrast` to compare groups.

        Parameters
        ----------
        interval : float or None, default 0.95
            Probability mass of the equal-tailed credible intervals. None omits them.

        Returns
        -------
        Table
            One row for each subject, with a column for each parameter, the subject's ``group``,
            and ``chains_disagree``, which is True if the subject's R-hat exceeds 1.05. The
            intervals follow, in columns such as ``omega_lower`` and ``omega_upper``.

        Examples
        --------
        >>> fit.subjects().index.equals(data.subjects.index)
        True
        """
        return build_subject_table(self.posterior, interval)

    def estimate_subjects(
        self,
        new_data: Data | Mapping[str, Data],
        *,
        interval: float = 0.95,
        seed: int | None = None,
    ) -> Table:
        """Estimate the parameters of new subjects, with the fitted population as their prior.

        Each subject gets the estimate that a refit with that one subject added would give.

        Parameters
        ----------
        new_data : Data or mapping of str to Data
            Trials of the same task, with the group columns and covariates that the fit used.
            For a joint fit, the data by task name.
        interval : float, default 0.95
            Probability mass of the equal-tailed credible intervals.
        seed : int, optional
            Seed of the sampler; by default that of the fit.

        Returns
        -------
        Table
            The columns of `subjects`, and for each parameter ``<name>_percentile``: the expected
            percentage of people with the same group and covariates whose true value is lower.

        Raises
        ------
        DataError
            If `new_data` is of another task, lacks a column, or has an unknown group or level.
        ModelError
            If the fit was loaded without its user-defined model.

        Examples
        --------
        >>> ids = data.subjects.index
        >>> norms = bm.fit(bm.models.TwoStepHybrid(), data.select_subjects(ids[1:]), "age_group")
        >>> table = norms.estimate_subjects(data.select_subjects(ids[:1]))
        >>> table[["omega", "omega_lower", "omega_upper", "omega_percentile"]].shape
        (1, 4)
        """
        return estimate_new_subjects(self.posterior, new_data, interval, seed)

    def draws(
        self, parameter: str, scale: Literal["median", "mean", "link", "subject"] = "median"
    ) -> xr.DataArray:
        """Return a copy of the posterior draws of one parameter.

        Parameters
        ----------
        parameter : str
            Name of a free parameter or a derived quantity.
        scale : {"median", "mean", "link", "subject"}, default "median"
            A group-level scale as in `contrast`, or each subject's value on the natural scale.

        Returns
        -------
        xarray.DataArray
            Draws of shape (chain, draw, group), or (chain, draw, subject) for "subject".

        Raises
        ------
        ModelError
            If `parameter` is unknown or fixed.
        ValueError
            If `scale` is unknown.

        Examples
        --------
        >>> fit.draws("omega").dims
        ('chain', 'draw', 'group')
        """
        if scale == "subject":
            return self.posterior.get_subject_draws(parameter).copy()
        return self.posterior.get_group_draws(parameter, scale).copy()

    def latents(self, *, draws: int = 200) -> Table:
        """Estimate the values that the model records on each trial, such as prediction errors.

        Parameters
        ----------
        draws : int, default 200
            Maximum number of posterior draws to average over.

        Returns
        -------
        Table
            The posterior mean of each recorded value, on the rows of ``data.trials``. It is NaN
            on missed trials.

        Raises
        ------
        ModelError
            If the fit was loaded without its user-defined model.
        ValueError
            If `draws` is less than 2.

        Examples
        --------
        >>> len(fit.latents(draws=10)) == len(data.trials)
        True
        """
        return estimate_latents(self.posterior, draws)
