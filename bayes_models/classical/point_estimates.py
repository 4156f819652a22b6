"""Maximum-likelihood and MAP estimates, fitted to each subject independently."""

import hashlib
from collections.abc import Mapping
from typing import Literal

import numpy as np

from ..data.dataset import Data, require_data
from ..errors import ModelError
from ..hierarchy.binding import bind_model
from ..hierarchy.extra_columns import attach_extra_columns
from ..hierarchy.validation import validate_likelihood
from ..models.base import Model
from ..models.parameter_set import to_constrained
from ..models.parameters import Prior
from ..table import Table
from ..utils.messages import format_count, format_list, format_unknown_name
from ..utils.notes import SIMULATED_NOTE, make_caption, make_warning
from ..utils.types import FloatArray
from .optimization import BoxTransform, FrozenDistribution, PointEstimator

# Subjects are split into batches of about this many optimisation problems.
BATCH_SIZE = 20_000
METHOD_DESCRIPTIONS = {
    "ml": "Maximum likelihood",
    "map": "MAP (AIC and BIC use the likelihood there)",
}


def hash_trials(data: Data) -> str:
    """Return a digest of the task's columns in `data`, which identifies its trials."""
    columns = [data.rows[column.name] for column in data.task.file_columns]
    return hashlib.sha256(np.nan_to_num(columns, nan=-1).tobytes()).hexdigest()


# The optimiser rejects points at which a model overflows.
@np.errstate(all="ignore")
def fit_each(
    model: Model,
    data: Data,
    method: Literal["ml", "map"] | None = None,
    *,
    priors: Mapping[str, Prior | FrozenDistribution] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    starts: int = 24,
    seed: int = 0,
) -> Table:
    """Fit each subject independently, by maximum likelihood or maximum a posteriori (MAP).

    Parameters
    ----------
    model : Model
        Cognitive model. It cannot be a mixture.
    data : Data
        Trials returned by `read` or `simulate`.
    method : {"ml", "map"}, optional
        By default "ml", or "map" if there are `priors`.
    priors : mapping of str to Prior or frozen SciPy distribution, optional
        Priors for MAP, by parameter. A SciPy distribution, such as ``stats.beta(1.1, 1.1)``, is a
        density on the natural scale, with no Jacobian. A `Prior`, which is also the default for
        an omitted parameter, is a normal on the link scale with SD sqrt(sd² + spread²).
    bounds : mapping of str to (float, float), optional
        Lower and upper bounds on the natural scale, by parameter. The result's notes list the
        bounds that were used.
    starts : int, default 24
        Number of random initial points per subject.
    seed : int, default 0
        Seed of the initial points.

    Returns
    -------
    Table
        One row per subject, with a column per parameter and derived quantity, and the columns
        ``log_likelihood``, ``log_posterior`` (MAP only), ``n_parameters``, ``n_outcomes``,
        ``aic``, ``bic``, ``at_bound`` and ``bound_parameters``.

    Raises
    ------
    ModelError
        If `model` is a mixture, `priors` or `bounds` is invalid, or a subject has no finite
        likelihood at any initial point.
    ValueError
        If `method` or `starts` is invalid, or `priors` is combined with ``method="ml"``.

    Examples
    --------
    >>> estimates = bm.fit_each(bm.models.TwoStepHybrid(), data, "map", starts=2)
    >>> estimates.index.equals(data.subjects.index)
    True
    """
    data = require_data(data)
    priors = priors or {}
    bounds = bounds or {}
    method_name = (method or ("map" if priors else "ml")).lower()
    if method_name not in METHOD_DESCRIPTIONS:
        raise ValueError(f"method must be 'ml' or 'map'; got {method!r}.")
    if priors and method_name == "ml":
        raise ValueError(f"priors= requires method='map'; got method={method!r}.")
    if starts < 1:
        raise ValueError(f"starts must be at least 1; got {starts}.")
    data = attach_extra_columns(model, data)
    bound_model = bind_model(model, data.task, data.rows, data.subjects.index)
    validate_likelihood(bound_model, data.rows, data.subjects.index)
    if bound_model.members:
        raise ModelError(
            f"model cannot be a mixture, because one subject has no mixture weights; got {model}. "
            "Fit each of its models, then use bm.akaike_weights."
        )
    if unknown_names := sorted({*priors, *bounds} - set(bound_model.names), key=str):
        raise ModelError(format_unknown_name("free parameter", unknown_names[0], bound_model.names))
    default_prior = Prior() if method_name == "map" else None
    transforms = [
        BoxTransform.from_parameter(
            parameter, priors.get(parameter.name, default_prior), bounds.get(parameter.name)
        )
        for parameter in bound_model.free
    ]
    estimator = PointEstimator(bound_model, data, transforms)
    rng = np.random.default_rng(seed)
    all_subjects = np.arange(data.rows.subject_count)
    batch_count = min(len(all_subjects), 1 + len(all_subjects) * starts // BATCH_SIZE)
    batches = np.array_split(all_subjects, batch_count)
    z = np.concatenate(
        [estimator.run_multistart(subject_indices, starts, rng) for subject_indices in batches]
    )
    return build_estimate_table(estimator, z, method_name, starts)


def build_estimate_table(
    estimator: PointEstimator, z: FloatArray, method: str, start_count: int
) -> Table:
    """Return the estimates and fit statistics at the optima `z`, of shape (subject, parameter)."""
    bound_model = estimator.bound_model
    data = estimator.data
    unconstrained, _ = estimator.to_unconstrained(z)
    constrained = to_constrained(bound_model.free, unconstrained)
    objective, _ = estimator.evaluate_objective(z, np.arange(len(z)))
    pointwise = bound_model.evaluator.evaluate_pointwise(constrained, data.rows)
    log_likelihood = data.rows.sum_by_subject(pointwise.log_likelihood)
    outcome_counts = data.rows.sum_by_subject(pointwise.outcome_counts)
    if (is_impossible := ~np.isfinite(log_likelihood)).any():
        raise ModelError(
            f"{bound_model.model.constructor_repr} gives the data of "
            f"{format_list(data.subjects.index[is_impossible])} no finite likelihood at any of "
            f"{start_count} starts. Narrow the search with bounds=, or let the model allow every "
            "outcome, as a contaminant allows every RT."
        )
    scored_trial_counts = data.rows.sum_by_subject(pointwise.outcome_counts > 0)
    applicability = bound_model.model.applies_to(data.rows)
    is_used = np.column_stack(
        [applicability.get(name, True) & (outcome_counts > 0) for name in bound_model.names]
    )
    is_at_bound = estimator.find_boundary_estimates(z, objective) & is_used

    table = Table(np.where(is_used, constrained, np.nan), data.subjects.index, bound_model.names)
    derived = bound_model.evaluate_derived(np.where(is_used, unconstrained, np.nan))
    for column, quantity in enumerate(bound_model.reported_derived):
        table[quantity.name] = derived[:, column]
    table["log_likelihood"] = log_likelihood
    if method == "map":
        table["log_posterior"] = objective
    table["n_parameters"] = is_used.sum(axis=1)
    table["n_outcomes"] = outcome_counts.astype(int)
    table["aic"] = 2 * is_used.sum(axis=1) - 2 * log_likelihood
    table["bic"] = (
        np.log(np.maximum(scored_trial_counts, 1)) * is_used.sum(axis=1) - 2 * log_likelihood
    )
    table["at_bound"] = is_at_bound.any(axis=1)
    table["bound_parameters"] = [", ".join(np.array(bound_model.names)[row]) for row in is_at_bound]
    table.attrs["data"] = hash_trials(data)

    if is_at_bound.any():
        count_text = format_count(is_at_bound.any(axis=1).sum(), "person", "people")
        table.add_notes(
            make_warning(f"for {count_text}, an estimate is on a bound or fits no worse there.")
        )
    if data.simulated:
        table.add_notes(SIMULATED_NOTE)
    bounds_text = format_list((transform.format_bounds() for transform in estimator.transforms), 30)
    return table.add_notes(
        *bound_model.model.remarks(data.task),
        make_caption(
            f"{bound_model.model.constructor_repr}. {METHOD_DESCRIPTIONS[method]}, best of "
            f"{start_count} starts. Bounds: {bounds_text}."
        ),
    )
