"""The dimensions and coordinate labels of a hierarchy's variables."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from .spec import Hierarchy

SAMPLE_DIMS = ("chain", "draw")
DIMENSIONS = {
    "population_median": ("group", "quantity"),
    "population_mean": ("group", "quantity"),
    "group_mean": ("group", "parameter"),
    "group_spread": ("group", "parameter"),
    "pooled_spread": ("parameter",),
    "effect": ("term",),
    "frequency": ("group", "strategy"),
    "person": ("subject", "parameter"),
    "person_derived": ("subject", "derived"),
    "person_strategy": ("subject",),
}


def build_coordinates(hierarchy: Hierarchy) -> dict[str, list[str]]:
    """Return the labels of each non-empty dimension of the PyMC model of `hierarchy`."""
    coordinates = {
        "subject": list(hierarchy.data.subjects.index),
        "group": hierarchy.groups.labels,
        "parameter": hierarchy.quantities.names,
        "term": [term.label for term in hierarchy.effects.terms],
        "pair": hierarchy.correlations.labels,
        "strategy": hierarchy.component_names,
    }
    return {name: labels for name, labels in coordinates.items() if labels}


def get_component_quantities(hierarchy: Hierarchy) -> dict[str, str]:
    """Return the name under which each mixture component's proportion is reported."""
    return {name: f"share_{name}" for name in hierarchy.component_names}


def label_draws(
    hierarchy: Hierarchy, values: Mapping[str, np.ndarray], chain_count: int
) -> xr.Dataset:
    """Return `values`, whose first axis concatenates `chain_count` chains, as a dataset."""
    quantities = hierarchy.quantities
    derived_names = [quantity.name for quantity in quantities.reported_derived]
    derived_names += get_component_quantities(hierarchy).values()
    coordinates = build_coordinates(hierarchy)
    coordinates |= {"quantity": quantities.names + derived_names, "derived": derived_names}
    dimensions = DIMENSIONS | {"correlation": hierarchy.correlations.dims}
    dataset = xr.Dataset(
        {
            name: ((*SAMPLE_DIMS, *dimensions[name]), x.reshape(chain_count, -1, *x.shape[1:]))
            for name, x in values.items()
        }
    )
    return dataset.assign_coords(
        {dim: coordinates.get(str(dim), range(size)) for dim, size in dataset.sizes.items()}
    )
