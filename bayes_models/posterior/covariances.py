"""Covariances of parameters and derived quantities between the subjects of each group."""

import numpy as np
from scipy.special import ndtri

from ..hierarchy.population import PopulationDraws
from ..hierarchy.population_moments import iter_quadrature_points, make_sobol_points
from ..models.parameter_set import ParameterSet
from ..utils.types import FloatArray
from .posterior import Posterior


def compute_covariances(posterior: Posterior, names: list[str]) -> FloatArray:
    """Return between-subject covariances of `names`, of shape (draw, group, name, name).

    Free parameters are unconstrained. Derived quantities are untransformed.
    """
    population = posterior.population
    free_names = population.correlations.names
    if all(name in free_names for name in names):
        cholesky = population.compute_cholesky([free_names.index(name) for name in names])
        return cholesky @ cholesky.mT
    return integrate_covariances(population, posterior.hierarchy.quantities, names)


def integrate_covariances(
    population: PopulationDraws, quantities: ParameterSet, names: list[str]
) -> FloatArray:
    """Return the result of `compute_covariances` for any `quantities`, by numerical integration."""
    free_names = quantities.names
    reported = quantities.reported_quantities
    input_indices = sorted({i for x in names for i in quantities.find_dependencies(reported[x])})
    z = ndtri(make_sobol_points(len(input_indices)))
    z -= z.mean(axis=1, keepdims=True)
    z = np.linalg.solve(np.linalg.cholesky(np.atleast_2d(np.cov(z, ddof=0))), z)
    point_count = z.shape[1]
    # Every subject gets the group's mean covariates, which holds the covariates constant.
    adjusted_population = population.without_covariates()
    group_covariances = []
    for membership in population.groups.members.T:
        subject_indices = np.full(point_count, membership.argmax())
        batches = []
        for get_unconstrained in iter_quadrature_points(
            adjusted_population, input_indices, subject_indices, z
        ):
            values = np.stack(
                [
                    get_unconstrained(free_names.index(name))
                    if name in free_names
                    else quantities.evaluate_quantity(name, get_unconstrained)
                    for name in names
                ],
                axis=1,
            )
            values -= values.mean(axis=-1, keepdims=True)
            batches.append(values @ values.mT / point_count)
        group_covariances.append(np.concatenate(batches))
    return np.stack(group_covariances, axis=1)
