"""The free variables and data of the non-centred PyMC model, computed from a fit's draws.

The sampler works in other coordinates for the subjects, so `person_score` is not among its draws.
"""

import math

import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import expit

from ..hierarchy.coordinates import SAMPLE_DIMS
from ..hierarchy.design.regression import Regression
from ..hierarchy.pymc_model import build_pymc_model
from ..utils.types import FloatArray
from .posterior import Posterior

MAX_CHUNK_SIZE = 2**20


def compute_subject_offsets(posterior: Posterior) -> FloatArray:
    """Return the standard normal offsets that give `person`, as (draw, subject, parameter)."""
    parameters = posterior.get_stacked_draws("person")
    offsets = np.empty_like(parameters)
    draws_per_chunk = max(1, MAX_CHUNK_SIZE // parameters[0].size)
    for start in range(0, len(parameters), draws_per_chunk):
        chunk = slice(start, start + draws_per_chunk)
        population = posterior.population[chunk]
        deviations = parameters[chunk] - population.compute_subject_means()
        deviations /= population.values["group_spread"][:, posterior.groups.group_indices]
        inverses = np.linalg.inv(np.linalg.cholesky(population.correlation))
        if population.correlations.by_group:
            inverses = inverses[:, posterior.groups.group_indices]
        offsets[chunk] = np.matvec(inverses, deviations)
    return offsets


def compute_free_variables(posterior: Posterior) -> xr.Dataset:
    """Return the free variables that are not among the reported ones.

    The stored position holds the unconstrained variables of `add_hyperpriors` in the order in
    which it defines them: means, pooled spreads, spread offsets and partial correlations.
    """
    sizes = posterior.idata["posterior"].sizes
    mean_count = offset_count = sizes["group"] * sizes["parameter"]
    if posterior.effects.terms:
        regression = Regression.from_effects(
            posterior.model.parameters, posterior.groups, posterior.effects
        )
        mean_count = len(regression.prior_mean)
    correlation_dims = posterior.population.correlations.dims
    correlation_count = math.prod(sizes.get(dim, 0) for dim in correlation_dims)
    ends = np.cumsum([mean_count, sizes["parameter"], offset_count, correlation_count])
    position = posterior.internals["position"].to_numpy().copy()
    means, _, spread_offsets, correlation_logits, _ = np.split(position, ends, axis=1)
    variables: dict[str, tuple[tuple[str, ...], FloatArray]] = {
        "spread_offset": (("group", "parameter"), spread_offsets),
        "person_score": (("subject", "parameter"), compute_subject_offsets(posterior)),
    }
    coords = {}
    if posterior.effects.terms:
        variables["regression"] = (("coefficient",), means)
        coords["coefficient"] = np.arange(mean_count)
    if "pair" in sizes:
        variables["partial_correlation"] = (correlation_dims, expit(correlation_logits))
    sizes = {**sizes, "coefficient": mean_count}
    return xr.Dataset(
        {
            name: (
                (*SAMPLE_DIMS, *dims),
                values.reshape([sizes[dim] for dim in (*SAMPLE_DIMS, *dims)]),
            )
            for name, (dims, values) in variables.items()
        },
        coords,
    )


def get_constant_data(model: pm.Model) -> xr.Dataset:
    """Return the values of the model's `pm.Data` variables, labelled as `pm.sample` labels them."""
    arrays = {}
    for variable in model.data_vars:
        default_dims = [f"{variable.name}_dim_{axis}" for axis in range(variable.ndim)]
        dims = model.named_vars_to_dims.get(variable.name, default_dims)
        coords = {dim: list(model.coords[dim]) for dim in dims if dim in model.coords}
        arrays[variable.name] = xr.DataArray(variable.get_value(), coords, dims)
    return xr.Dataset(arrays)


def add_pymc_variables(tree: xr.DataTree, posterior: Posterior) -> xr.DataTree:
    """Add any missing free variables and constant data to `tree` in place, and return it."""
    if "person_score" not in tree["posterior"]:
        tree["posterior"] = tree["posterior"].to_dataset().assign(compute_free_variables(posterior))
    # Without `constant_data`, PyMC assumes that the model's data changed after sampling.
    if "constant_data" not in tree and posterior.attached_hierarchy is not None:
        tree["constant_data"] = get_constant_data(build_pymc_model(posterior.attached_hierarchy))
    return tree
