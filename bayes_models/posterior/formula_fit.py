"""Checks of whether a formula can express the observed differences between groups."""

import numpy as np

from ..utils.types import BoolArray, FloatArray
from .posterior import Posterior

# This is the two-sided 1% critical value of the standard normal distribution.
MAX_RESIDUAL_Z = 2.58


def find_inexpressible(posterior: Posterior, parameter: str, weights: FloatArray) -> BoolArray:
    """Return, for each row of group `weights`, whether the parameter's formula lacks its term."""
    term_indices = posterior.effects.get_term_indices(parameter)
    if not len(term_indices):
        return np.zeros(len(weights), dtype=bool)
    design = posterior.effects.design[:, term_indices]
    expected = (posterior.groups.members / posterior.groups.sizes) @ weights.T
    return ~np.isclose(design @ np.linalg.lstsq(design, expected)[0], expected).all(axis=0)


def find_contradicted(posterior: Posterior, parameter: str, weights: FloatArray) -> BoolArray:
    """Return, for each row of `weights`, whether the groups differ beyond what the formula allows.

    If the formula is adequate, the contrast of the subjects' residuals over its standard error is
    standard normal.
    """
    is_inexpressible = find_inexpressible(posterior, parameter, weights)
    if not is_inexpressible.any():
        return is_inexpressible
    groups = posterior.groups
    parameter_index = [candidate.name for candidate in posterior.model.parameters].index(parameter)
    subject_means = posterior.get_stacked_draws("person")[..., parameter_index] @ (
        groups.members / groups.sizes
    )
    residuals = (
        subject_means - posterior.get_stacked_draws("group_mean")[..., parameter_index]
    ) @ weights.T
    variances = (
        posterior.get_stacked_draws("group_spread")[..., parameter_index] ** 2
        / groups.sizes
        @ weights.T**2
    )
    z = np.mean(residuals / np.sqrt(variances), axis=0)
    return is_inexpressible & (np.abs(z) > MAX_RESIDUAL_Z)
