"""Akaike and Schwarz weights, which compare per-subject fits."""

from collections.abc import Mapping
from typing import Literal

import pandas as pd
from scipy.special import softmax

from ..errors import DataError
from ..table import Table
from ..utils.messages import format_unknown_name
from ..utils.notes import SIMULATED_NOTE, is_simulated, make_caption

CRITERIA = {"aic": "Akaike", "bic": "Schwarz"}


def akaike_weights(
    fits: Mapping[str, pd.DataFrame], criterion: Literal["aic", "bic"] = "aic"
) -> Table:
    """Compute each subject's weight for each model from an information criterion.

    Parameters
    ----------
    fits : mapping of str to Table
        Results of `fit_each` on the same data, by model name.
    criterion : {"aic", "bic"}, default "aic"
        Criterion to compare: "aic" gives Akaike weights and "bic" gives Schwarz weights.

    Returns
    -------
    Table
        One row per subject and one column per model. Each row sums to 1. `by_group` averages
        the rows by condition.

    Raises
    ------
    DataError
        If the fits differ in their subjects, trials or outcome counts.
    ValueError
        If `criterion` is unknown.

    Examples
    --------
    >>> fits = {
    ...     "hybrid": bm.fit_each(bm.models.TwoStepHybrid(), data, starts=2),
    ...     "model-free": bm.fit_each(bm.models.TwoStepHybrid(fixed={"omega": 0}), data, starts=2),
    ... }
    >>> list(bm.akaike_weights(fits).columns)
    ['hybrid', 'model-free']
    """
    if criterion not in CRITERIA:
        raise ValueError(format_unknown_name("criterion", criterion, CRITERIA))
    (reference_name, reference), *other_fits = fits.items()
    expected_counts = reference["n_outcomes"].sort_index()
    for name, table in other_fits:
        has_same_data = table.attrs.get("data") == reference.attrs.get("data")
        if not (has_same_data and table["n_outcomes"].sort_index().equals(expected_counts)):
            raise DataError(
                f"fits[{reference_name!r}] and fits[{name!r}] are not fits of the same subjects "
                "and outcomes. Fit every model to the same data."
            )
    criteria = pd.DataFrame({name: table[criterion] for name, table in fits.items()})
    weights = Table(softmax(-criteria / 2, axis=1), criteria.index, criteria.columns)
    if is_simulated(reference.attrs.get("notes", [])):
        weights.add_notes(SIMULATED_NOTE)
    return weights.add_notes(
        make_caption(
            f"{CRITERIA[criterion]} weights: exp(-Δ{criterion.upper()} / 2), summing to 1 a person."
        )
    )
