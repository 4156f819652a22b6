"""The median and mean of a population on the constrained scale, by numerical integration.

With covariates, the integral also averages over the covariates of the group's subjects.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Literal

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtri
from scipy.stats import qmc

from ..models.parameter_set import ParameterSet
from ..models.parameters import Derived, Parameter
from ..utils.types import FloatArray, IndexArray
from .population import PopulationDraws

type Statistic = Literal["median", "mean"]
type ColumnGetter = Callable[[int], FloatArray]

SOBOL_POINT_COUNT = 1024
MAX_CHUNK_ELEMENTS = 2**17
# These give the Gauss-Hermite nodes per axis, by the number of axes. Each distinct row of
# covariates needs a grid, so that a coarser one is used with covariates.
NODE_COUNTS = {1: 64, 2: 24, 3: 10}
COARSE_NODE_COUNTS = {1: 24, 2: 8, 3: 4}
MIN_NODE_COUNT = 3


def make_sobol_points(dimension: int) -> FloatArray:
    """Return points in the open unit cube, of shape (dimension, SOBOL_POINT_COUNT)."""
    points = qmc.Sobol(dimension, scramble=False).random(SOBOL_POINT_COUNT)
    return (points + 0.5 / SOBOL_POINT_COUNT).T


def make_column_getter(values: FloatArray, columns: list[int]) -> ColumnGetter:
    """Return a function that indexes axis 1 of `values`, which holds the parameters `columns`."""
    return lambda column: values[:, columns.index(column)]


def iter_quadrature_points(
    population: PopulationDraws,
    columns: list[int],
    subject_indices: IndexArray,
    offsets: FloatArray,
) -> Iterator[ColumnGetter]:
    """Yield, for each chunk of draws, a getter of unconstrained values of shape (draw, point).

    Point i has the group and covariates of `subject_indices[i]`, and the standard normal
    `offsets[:, i]` for the parameters `columns`.
    """
    point_count = len(subject_indices)
    unique_subjects, inverse = np.unique(subject_indices, return_inverse=True)
    group_indices = population.groups.group_indices[subject_indices]
    unique_groups = np.unique(group_indices)
    chunk_size = max(1, MAX_CHUNK_ELEMENTS // point_count)
    cholesky = population.compute_cholesky(columns)
    for start in range(0, len(population), chunk_size):
        draws = slice(start, start + chunk_size)
        means = population[draws].compute_subject_means(unique_subjects)[..., columns].mT
        values = means[..., inverse] if len(unique_subjects) > 1 else means.repeat(point_count, -1)
        for group_index in unique_groups:
            in_group = slice(None) if len(unique_groups) == 1 else group_indices == group_index
            values[..., in_group] += cholesky[draws, group_index] @ offsets[:, in_group]
        yield make_column_getter(values, columns)


def compute_smoothed_median(values: FloatArray) -> FloatArray:
    """Return the mean of the central values of each row, or NaN if the row has a NaN."""
    sorted_values = np.sort(values, axis=1)
    middle = SOBOL_POINT_COUNT // 2
    medians = sorted_values[:, middle - 16 : middle + 16].mean(axis=1)
    return np.where(np.isnan(sorted_values[:, -1]), np.nan, medians)


def compute_moment(
    quantities: ParameterSet,
    quantity: Parameter | Derived,
    population: PopulationDraws,
    subject_indices: IndexArray,
    statistic: Statistic,
) -> FloatArray:
    """Return draws of the `statistic` of `quantity`, given the covariates of `subject_indices`."""
    columns = quantities.find_dependencies(quantity)
    effects = population.effects
    term_indices = [i for x in columns for i in effects.get_term_indices(quantities.names[x])]
    predictors = population.groups.group_indices[subject_indices, None]
    if term_indices:
        predictors = np.hstack([predictors, effects.design[subject_indices][:, term_indices]])
    _, first_rows, counts = np.unique(predictors, axis=0, return_index=True, return_counts=True)
    representatives = subject_indices[first_rows]

    def reduce_points(
        point_subjects: IndexArray, offsets: FloatArray, reduce: Callable[[FloatArray], FloatArray]
    ) -> FloatArray:
        getters = iter_quadrature_points(population, columns, point_subjects, offsets)
        chunks = [reduce(quantities.evaluate_quantity(quantity.name, x)) for x in getters]
        return np.concatenate(chunks)

    if statistic == "mean":
        node_counts = NODE_COUNTS if len(representatives) == 1 else COARSE_NODE_COUNTS
        nodes, weights = hermegauss(node_counts.get(len(columns), MIN_NODE_COUNT))
        grid = np.array(list(product(range(len(nodes)), repeat=len(columns)))).T
        weights = np.kron(counts / counts.sum(), (weights / weights.sum())[grid].prod(axis=0))
        offsets = np.tile(nodes[grid], len(representatives))
        return reduce_points(representatives.repeat(grid.shape[1]), offsets, lambda x: x @ weights)
    if isinstance(quantity, Parameter) and len(representatives) == 1:
        return reduce_points(subject_indices[:1], np.zeros((len(columns), 1)), np.ravel)
    # The median of a product is not the product of the medians, so it is computed numerically.
    points = make_sobol_points(len(columns) + 1)
    point_subjects = representatives.repeat(counts)[(points[-1] * len(subject_indices)).astype(int)]
    offsets = ndtri(np.ascontiguousarray(points[:-1]))
    return reduce_points(point_subjects, offsets, compute_smoothed_median)


def compute_group_moments(
    quantities: ParameterSet, population: PopulationDraws, statistic: Statistic
) -> FloatArray:
    """Return each group's `statistic`, of shape (draw, group, quantity).

    The last axis has the free parameters, the derived quantities and any component frequencies.
    """
    subjects_by_group = list(map(np.flatnonzero, population.groups.members.T))
    values = [
        [compute_moment(quantities, quantity, population, x, statistic) for x in subjects_by_group]
        for quantity in quantities.reported_quantities.values()
    ]
    frequencies = [population.values["frequency"]] if "frequency" in population.values else []
    return np.concatenate([np.transpose(values), *frequencies], axis=-1)
