"""Prior sensitivity by power-scaling (Kallioinen et al., 2024), computed with ArviZ.

Only the hyperpriors are scaled. The subjects' parameters are integrated out of the likelihood,
because their distribution is part of the model and not a prior belief.
"""

import warnings

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr

from ..hierarchy.hyperparameters import HyperparameterModel
from ..posterior.caveats import collect_caveats
from ..posterior.contrasts import compute_main_effects
from ..posterior.posterior import Posterior
from ..table import Table
from ..utils.notes import make_caption, make_warning
from ..utils.types import FloatArray
from .scores import Score

SENSITIVITY_THRESHOLD = 0.05


def collect_result_draws(posterior: Posterior) -> dict[tuple[str, str], FloatArray]:
    """Return the draws of each median, contrast, effect and correlation, by (parameter, label)."""
    draws = {}
    for name in posterior.quantities:
        medians = np.concatenate(posterior.get_group_draws(name, "median").to_numpy())
        for label, values in zip(posterior.groups.labels, medians.T, strict=True):
            draws[name, label] = values
    for name, (table, contrasts) in compute_main_effects(posterior).items():
        is_reported = table["mean"].notna().to_numpy()
        for label, values in zip(table.index[is_reported], contrasts.T[is_reported], strict=True):
            draws[name, label] = values
    for index, term in enumerate(posterior.effects.terms):
        label = f"effect of {term.name}"
        draws[term.parameter, label] = posterior.get_stacked_draws("effect")[:, index]
    correlations = posterior.population.correlations
    suffixes = [f" in {x}" for x in posterior.groups.labels] if correlations.by_group else [""]
    for index, (name, other_name) in enumerate(correlations.pairs):
        pair_draws = posterior.get_stacked_draws("correlation")[..., index]
        for suffix, values in zip(suffixes, np.atleast_2d(pair_draws.T), strict=True):
            draws[name, f"correlation with {other_name}{suffix}"] = values
    return draws


def compute_sensitivity(posterior: Posterior, subject_score: Score) -> Table:
    """Tabulate each result's sensitivity to the prior and to the likelihood.

    `subject_score` has unit="subject", and supplies the marginal log-likelihood of each draw.
    """
    sample_shape = posterior.idata["posterior"]["group_mean"].shape[:2]
    sample_dims = ("chain", "draw")
    log_likelihood = np.asarray(subject_score.total_log_likelihood).reshape(sample_shape)
    positions = posterior.internals["position"].to_numpy()
    hyperparameter_model = HyperparameterModel(posterior.hierarchy)
    log_prior = hyperparameter_model.compute_log_priors(positions)[0].reshape(sample_shape)
    draws = collect_result_draws(posterior)
    values = np.transpose(list(draws.values())).reshape(*sample_shape, -1)
    tree = xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset({"value": ((*sample_dims, "result"), values)}),
            "log_prior": xr.Dataset({"population": (sample_dims, log_prior)}),
            "log_likelihood": xr.Dataset({"subjects": (sample_dims, log_likelihood)}),
        }
    )
    # ArviZ reports a high Pareto k only by a warning, which would not stay with the table.
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        sensitivities = {
            group: arviz_stats.psense(tree, group=group)["value"].values
            for group in ("prior", "likelihood")
        }
    notes = collect_caveats(posterior)
    if any("Pareto" in str(warning.message) for warning in caught):
        finding = "these sensitivities are rough, because a few draws have most of the weight."
        notes.append(make_warning(f"{finding} Fit again with more draws=."))
    table = Table(sensitivities, pd.MultiIndex.from_tuples(draws, names=["parameter", "result"]))
    is_prior_sensitive = table["prior"] >= SENSITIVITY_THRESHOLD
    is_likelihood_sensitive = table["likelihood"] >= SENSITIVITY_THRESHOLD
    table["diagnosis"] = np.select(
        [is_prior_sensitive & is_likelihood_sensitive, is_prior_sensitive],
        ["prior and data both matter, and may conflict", "the prior decides"],
        "",
    )
    caption = make_caption(
        "How far each posterior moves as the priors, or the likelihood, are raised to a power. "
        f"Under {SENSITIVITY_THRESHOLD} for the prior, the result hardly depends on it."
    )
    return table.add_notes(*notes, caption)
