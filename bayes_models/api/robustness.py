"""The methods of `Fit` that test whether a contrast depends on an assumption or a subject."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Literal, Self

from ..comparison.influence import compute_influence
from ..comparison.refits import Refits
from ..comparison.robustness import ContrastFunction, compute_robustness
from ..plots.robustness import plot_influence, plot_robustness
from ..posterior.conditions import At
from ..posterior.contrasts import Factors, compute_contrast
from ..posterior.posterior import Posterior
from ..table import Table

type Scale = Literal["median", "mean", "link", "standardised", "spread"]


def make_contrast_function(
    name: str, scale: str, interval: float, between: Factors, within: Factors, at: At
) -> ContrastFunction:
    """Return a function that computes the contrast of `name` from any posterior."""
    return lambda posterior: compute_contrast(
        posterior, name, scale, interval, between, within, rope=None, at=at
    )


class RobustnessMixin:
    """Contrasts under variants of the model, and without each subject."""

    posterior: Posterior

    @cached_property
    def _refits(self) -> Refits:
        return Refits(self.posterior)

    def check_robustness(
        self,
        parameter: str,
        scale: Scale = "median",
        *,
        variants: str | Sequence[str] | None = None,
        interval: float = 0.95,
        between: str | Sequence[str] | None = None,
        within: str | Sequence[str] | None = None,
        at: Mapping[str, object] | None = None,
    ) -> Table:
        """Refit the model with one assumption changed at a time, and compute a contrast in each.

        The refits use this fit's sampler settings. They are kept, so that another parameter
        needs no further sampling.

        Parameters
        ----------
        parameter : str
            Name of a free parameter or a derived quantity.
        scale : str, default "median"
            The scale of the contrast, as in `contrast`.
        variants : str or sequence of str, optional
            Any of "lapses", "guessers", "correlated", "wider priors", "narrower priors",
            "without flagged" and the labels of ``model.alternatives``. By default, all of them.
            A note gives the reason for each one that does not apply.
        interval : float, default 0.95
            Probability mass of the equal-tailed credible intervals.
        between, within : str or sequence of str, optional
            Group columns or conditions, as in `contrast`.
        at : mapping, optional
            Values of predictors, as in `contrast`.

        Returns
        -------
        Table
            One row for each variant and contrast, from "as fitted" to "stacked". It has the
            columns of `contrast`, the variant's LOO difference from this fit (``elpd_diff``,
            ``se_diff``), its stacking ``weight``, and whether it ``converged``.
            ``.plot(contrasts)`` draws a forest plot.

        Raises
        ------
        ModelError
            If `parameter` or a variant is unknown, or the fit was loaded without its model.
        DataError
            If there is nothing to compare, or `between`, `within` or `at` is invalid.

        Examples
        --------
        >>> table = fit.check_robustness("omega", variants=["wider priors"])
        >>> list(table.index.unique("variant"))
        ['as fitted', 'wider priors', 'stacked']
        """
        contrast = make_contrast_function(parameter, scale, interval, between, within, at)
        table = compute_robustness(self._refits, parameter, contrast, interval, variants)
        quantity = self.posterior.get_quantity(parameter)
        return table.set_plotter(partial(plot_robustness, table.copy(), quantity, scale))

    def fit_variant(self, variant: str) -> Self:
        """Return the fit of one variant of `check_robustness`, and sample it if necessary.

        Parameters
        ----------
        variant : str
            The label of a variant, such as "lapses".

        Returns
        -------
        Fit
            A fit with this fit's groups, formulas and sampler settings.

        Raises
        ------
        ModelError
            If `variant` is unknown, or does not apply to this fit.

        Examples
        --------
        >>> wider = fit.fit_variant("wider priors")
        >>> wider.priors.loc["omega", "group mean"]
        'Normal(0, 3)'
        """
        return type(self)(self._refits.fit_variant(variant))  # type: ignore[call-arg]

    def compute_influence(
        self,
        parameter: str,
        scale: Scale = "median",
        *,
        interval: float = 0.95,
        between: str | Sequence[str] | None = None,
        within: str | Sequence[str] | None = None,
        at: Mapping[str, object] | None = None,
        refit: bool = True,
    ) -> Table:
        """Estimate a contrast without each subject, by Pareto-smoothed importance sampling.

        Parameters
        ----------
        parameter : str
            Name of a free parameter or a derived quantity.
        scale : str, default "median"
            The scale of the contrast, as in `contrast`.
        interval : float, default 0.95
            Probability mass of the equal-tailed credible intervals.
        between, within : str or sequence of str, optional
            Group columns or conditions, as in `contrast`.
        at : mapping, optional
            Values of predictors, as in `contrast`.
        refit : bool, default True
            Whether to refit without each subject whose Pareto k is too high for importance
            sampling, up to 10 of them.

        Returns
        -------
        Table
            Indexed by subject, with one row for each ``contrast``. It has the columns of
            `contrast` without that subject, the ``shift`` of the estimate, whether an end of the
            interval ``crosses_zero``, ``pareto_k`` and ``refitted``. ``.plot(contrasts)`` draws it.

        Raises
        ------
        ModelError
            If `parameter` is unknown, or the fit was loaded without its user-defined model.
        DataError
            If there is nothing to compare, or `between`, `within` or `at` is invalid.

        Examples
        --------
        >>> table = fit.compute_influence("omega", refit=False)
        >>> largest_shifts = table["shift"].abs().nlargest(3)
        """
        contrast = make_contrast_function(parameter, scale, interval, between, within, at)
        table = compute_influence(self._refits, contrast, interval, refit)
        quantity = self.posterior.get_quantity(parameter)
        labels = self.posterior.groups.labels
        return table.set_plotter(partial(plot_influence, table.copy(), labels, quantity, scale))
