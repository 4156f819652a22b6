"""Export of a fit with the groups that ArviZ's comparison and predictive functions require."""

import numpy as np
import xarray as xr

from ..data.groups import Groups
from ..errors import DataError
from ..hierarchy.coordinates import SAMPLE_DIMS, label_draws
from ..hierarchy.hyperparameters import HyperparameterModel
from ..hierarchy.likelihood import TaskBlock
from ..numerics.psis import has_flat_tail
from ..posterior.contrasts import build_contrast_weights
from ..posterior.free_variables import add_pymc_variables
from ..posterior.posterior import Posterior
from ..posterior.predictive import iter_replicates
from ..utils.parallel import map_numeric_in_threads
from .pointwise import PredictionTarget, Unit, build_pointwise_jobs

MAX_MATRIX_ELEMENTS = 500_000_000
# az.loo fails on a unit whose likelihood is constant over draws. This jitter changes no result.
JITTER = 1e-9
# This is a discrete outcome on a trial that timed out in some studies only.
NO_RESPONSE = -1
MAX_CONTRASTS = 45


def get_sample_shape(posterior: Posterior) -> tuple[int, int]:
    """Return the number of chains and the number of draws per chain."""
    sizes = posterior.idata["posterior"].sizes
    return sizes["chain"], sizes["draw"]


def build_log_likelihood_group(posterior: Posterior, unit: Unit) -> xr.Dataset:
    """Return the pointwise log-likelihood of each `unit`, with shape (chain, draw, unit)."""
    index, jobs = build_pointwise_jobs(posterior, PredictionTarget(unit))
    chain_count, draw_count = get_sample_shape(posterior)
    if len(index) * chain_count * draw_count > MAX_MATRIX_ELEMENTS:
        raise DataError(
            f"With unit={unit!r}, the log-likelihood of {len(index):,} {unit}s would take over "
            f"{8 * MAX_MATRIX_ELEMENTS / 1e9:g} GB. Use fit.loo() or fit.waic(), which evaluate "
            "it in blocks."
        )
    matrix = np.concatenate(map_numeric_in_threads(lambda job: job().log_likelihood, jobs))
    matrix[has_flat_tail(matrix)] += np.linspace(-JITTER, JITTER, chain_count * draw_count)
    dimension = "subject" if unit == "subject" else "scored_trial"
    labels = {name: (dimension, index.get_level_values(name).to_numpy()) for name in index.names}
    values = matrix.T.reshape(chain_count, draw_count, -1)
    return xr.Dataset(
        {"outcomes": (("chain", "draw", dimension), values)},
        {"chain": np.arange(chain_count), "draw": np.arange(draw_count)} | labels,
    )


def build_predictive_groups(
    posterior: Posterior, task_block: TaskBlock, predictive_draw_count: int
) -> tuple[xr.Dataset, xr.Dataset]:
    """Return the observed and the simulated outcomes of `task_block`.

    In a joint fit, each variable's name is prefixed with the label of its task.
    """
    chain_count, draw_count = get_sample_shape(posterior)
    trial_matrix = task_block.data.rows
    outcome_names = task_block.data.task.outcomes
    thinned_count = np.clip(predictive_draw_count // chain_count, 1, draw_count)
    draw_indices = np.linspace(0, draw_count - 1, thinned_count).astype(int)
    stacked_indices = (draw_count * np.arange(chain_count)[:, None] + draw_indices).ravel()
    parameter_draws = (posterior.subject_parameters[index] for index in stacked_indices)
    replicates = iter_replicates(task_block, parameter_draws, posterior.make_generator())
    simulated = np.array(
        [
            np.array([replicate[name] for name in outcome_names], np.float32)
            for replicate in replicates
        ]
    )
    subject_ids = task_block.data.subjects.index.to_numpy()
    is_whole = {column.name: column.whole for column in task_block.data.task.columns}
    prefix = f"{task_block.label}_" if posterior.data.is_joint else ""
    observed = xr.Dataset()
    predicted = xr.Dataset(coords={"chain": np.arange(chain_count), "draw": draw_indices})
    row_prefixes: dict[bytes, str] = {}
    for index, name in enumerate(outcome_names):
        values = [trial_matrix[name], simulated[:, index].reshape(chain_count, thinned_count, -1)]
        is_included = np.ones(len(trial_matrix), dtype=bool)
        if is_whole[name]:
            # ArviZ treats only integers as discrete, and they cannot be NaN.
            is_included = ~(np.isnan(values[0]) & np.isnan(values[1]).all(axis=(0, 1)))
            values = [
                np.nan_to_num(x[..., is_included], nan=NO_RESPONSE).astype(np.int32) for x in values
            ]
        # Outcomes with the same trials share a dimension.
        default_prefix = f"{prefix}{name}_" if row_prefixes else prefix
        row_prefix = row_prefixes.setdefault(is_included.tobytes(), default_prefix)
        dimension = f"{row_prefix}row"
        coords = {
            f"{row_prefix}subject": (
                dimension,
                subject_ids[trial_matrix.subject_indices[is_included]],
            ),
            f"{row_prefix}trial": (dimension, trial_matrix["trial"][is_included]),
        }
        observed[prefix + name] = xr.DataArray(values[0], coords, [dimension])
        predicted[prefix + name] = xr.DataArray(values[1], coords, [*SAMPLE_DIMS, dimension])
    return observed, predicted


def add_differences(draws: xr.Dataset, groups: Groups) -> xr.Dataset:
    """Return `draws` with the link-scale contrasts of the first group column, if there are few."""
    try:
        weights, _ = build_contrast_weights(groups, between=None, within=None)
    except DataError:
        return draws
    if len(weights) > MAX_CONTRASTS:
        return draws
    coords = {"contrast": list(weights.index), "group": groups.labels}
    return draws.assign(
        difference=xr.dot(
            draws["group_mean"], xr.DataArray(weights.to_numpy(), coords), dim="group"
        )
    )


def build_prior_group(posterior: Posterior) -> xr.Dataset:
    """Return draws of the hyperparameters from their prior, as many as the posterior has."""
    chain_count, draw_count = get_sample_shape(posterior)
    model = HyperparameterModel(posterior.hierarchy)
    population = model.sample_prior(chain_count * draw_count, posterior.make_generator())
    return label_draws(posterior.hierarchy, population.values, chain_count)


def to_arviz(posterior: Posterior, unit: Unit, predictive_draw_count: int) -> xr.DataTree:
    """Return a copy of the draws with log-likelihood, prior, observed and predictive groups."""
    tree = add_pymc_variables(posterior.idata.copy(), posterior)
    if not posterior.is_extended:
        tree["log_likelihood"] = build_log_likelihood_group(posterior, unit)
    tree["posterior"] = add_differences(tree["posterior"].to_dataset(), posterior.groups)
    tree["prior"] = add_differences(build_prior_group(posterior), posterior.groups)
    task_groups = [
        build_predictive_groups(posterior, task_block, predictive_draw_count)
        for task_block in posterior.hierarchy.task_blocks
    ]
    observed, predicted = zip(*task_groups, strict=True)
    tree["observed_data"] = xr.merge(observed)
    tree["posterior_predictive"] = xr.merge(predicted)
    return tree
