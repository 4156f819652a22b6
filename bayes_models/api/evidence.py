"""The method of `Fit` that weighs the evidence for and against a difference."""

from collections.abc import Sequence
from functools import cached_property

from ..comparison.evidence.bayes_factors import compute_bayes_factors
from ..comparison.evidence.marginal_likelihood import estimate_log_evidence
from ..numerics.log_means import LogEstimate
from ..posterior.posterior import Posterior
from ..table import Table


class EvidenceMixin:
    """Bayes factors of contrasts, effects and correlations."""

    posterior: Posterior

    @cached_property
    def _log_evidence(self) -> LogEstimate:
        return estimate_log_evidence(self.posterior)

    def compute_bayes_factor(
        self,
        parameter: str,
        *,
        between: str | Sequence[str] | None = None,
        within: str | Sequence[str] | None = None,
        effect: str | None = None,
        correlation: str | None = None,
        control: str | Sequence[str] = (),
        seed: int | None = None,
    ) -> Table:
        """Compute the evidence that a group difference, an effect or a correlation is not 0.

        Each Bayes factor compares the fitted model with the same model in which that one value
        is 0 on the link scale (the Savage-Dickey ratio). The model is not fitted again.

        Parameters
        ----------
        parameter : str
            Name of a free parameter or a derived quantity. By default its contrasts are tested,
            or in a fit without groups all its effects.
        between : str or sequence of str, optional
            The group columns to compare, as in `contrast`.
        within : str or sequence of str, optional
            Group columns at each of whose levels the contrast is tested separately.
        effect : str, optional
            A term of the parameter's formula to test instead, such as "age" or "session".
        correlation : str, optional
            Another parameter or quantity, whose correlation with `parameter` is tested instead.
        control : str or sequence of str, optional
            With `correlation`, the parameters to partial out.
        seed : int, optional
            Seed of the Monte Carlo estimate; by default that of the fit.

        Returns
        -------
        Table
            The rows of `contrast`, `effects` or `correlations`. ``bf10`` is above 1 if the data
            favour a value other than 0, and ``mcse`` is the Monte Carlo error of ``log_bf10``.
            ``bf10_narrow`` and ``bf10_wide`` are for a prior of the tested value that is half and
            twice as wide as the fit's, whose standard deviation is ``prior_sd``.

        Raises
        ------
        DataError
            If the fit has neither groups nor an effect to test.
        ModelError
            If a name is unknown, or the fit was loaded without its user-defined model.
        ValueError
            If the arguments ask for more than one kind of test.

        Examples
        --------
        >>> table = fit.compute_bayes_factor("omega")
        >>> list(table.index), list(table.columns[:3])
        (['older - younger'], ['bf10', 'log_bf10', 'mcse'])
        """
        return compute_bayes_factors(
            self.posterior, parameter, between, within, effect, correlation, control, seed
        )
