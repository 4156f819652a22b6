"""Moves of the hyperparameters between surfaces on which a tested value is constant.

A position is described by the tested value, and by the line along `direction` on which it lies.
A translation of these lines preserves volume, so a density needs only the Jacobian of the value.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from ...hierarchy.hyperparameters import HyperparameterModel
from ...hierarchy.population import PopulationDraws
from ...posterior.posterior import Posterior
from ...utils.types import BoolArray, FloatArray, IndexArray
from .hypotheses import Hypothesis

MAX_SECANT_ITERATIONS = 10
# These three are in posterior SDs of the tested value.
VALUE_TOLERANCE = 2e-3
DIFFERENCE_STEP = 0.01
MAX_SECANT_STEP = 3.0
MIN_SLOPE = 0.02
# The density that weights the initial values must have lighter tails than their posterior.
INITIAL_DENSITY_SCALE = 0.9
# A coordinate is relevant if one unit of it moves the tested populations by more than this.
MIN_RELEVANT_CHANGE = 0.05


class SurfacePoints(NamedTuple):
    """Positions with given tested values."""

    positions: FloatArray  # (draw, coordinate)
    slopes: FloatArray  # the derivative of the tested value along `direction`, (draw,)
    log_prior: FloatArray  # includes the Jacobian of the tested value, (draw,)


@dataclass(frozen=True, eq=False)
class Surfaces:
    """The level sets of the value that `hypothesis` tests, near the draws of `posterior`."""

    posterior: Posterior
    hyperparameter_model: HyperparameterModel
    hypothesis: Hypothesis

    @cached_property
    def positions(self) -> FloatArray:
        return self.posterior.internals["position"].to_numpy()

    @cached_property
    def values(self) -> FloatArray:
        """The tested value in each posterior draw."""
        return self.hypothesis.compute_values(self.posterior.population)

    @cached_property
    def scale(self) -> float:
        """The posterior SD of the tested value, estimated from its quartiles."""
        return float(stats.iqr(self.values, scale="normal"))

    @cached_property
    def direction(self) -> FloatArray:
        """The regression of the position on the tested value, per `scale`, less its noise."""
        lower, upper = np.quantile(self.values, [0.005, 0.995])
        scores = stats.zscore(np.clip(self.values, lower, upper))
        correlations = scores @ np.nan_to_num(stats.zscore(self.positions)) / len(scores)
        ess = len(scores) * self.posterior.compute_relative_ess(self.values)
        shrinkage = 1 - np.minimum(1, 1 / (1e-12 + max(ess, 100) * correlations**2))
        return shrinkage * correlations * self.positions.std(axis=0)

    @cached_property
    def is_relevant(self) -> BoolArray:
        """A mask of the coordinates that describe the tested parameters in the tested groups."""
        size = self.positions.shape[1]
        probes = self.positions.mean(axis=0) + np.eye(size + 1, size)
        features = self.hypothesis.compute_features(
            self.hyperparameter_model.compute_population(probes)
        )
        return np.abs(features[:-1] - features[-1]).max(axis=1) > MIN_RELEVANT_CHANGE

    def compute_initial_log_weights(self, draw_indices: IndexArray) -> FloatArray:
        """Return the log of a normalised density of the tested value, at `draw_indices`."""
        scale = INITIAL_DENSITY_SCALE * self.scale
        return stats.norm.logpdf(self.values[draw_indices], np.median(self.values), scale)

    def locate_draws(self, draw_indices: IndexArray) -> tuple[SurfacePoints, PopulationDraws]:
        """Return the posterior's draws `draw_indices`, with their slopes."""
        displaced = self.positions[draw_indices] + DIFFERENCE_STEP * self.direction
        return self.project_positions(displaced, np.ones(len(displaced)), self.values[draw_indices])

    @np.errstate(all="ignore")
    def project_positions(
        self, positions: FloatArray, slopes: FloatArray, targets: FloatArray
    ) -> tuple[SurfacePoints, PopulationDraws]:
        """Move `positions` along `direction` until the tested values are `targets`.

        This is the secant method, from the derivatives `slopes`. A point for which it fails gets
        a density of 0.
        """
        steps = np.zeros(len(positions))
        errors = np.zeros(len(positions))
        for iteration in range(MAX_SECANT_ITERATIONS):
            positions = positions + steps[:, None] * self.direction
            population = self.hyperparameter_model.compute_population(positions)
            new_errors = (self.hypothesis.compute_values(population) - targets) / self.scale
            slopes = np.where(np.abs(steps) > 1e-7, (new_errors - errors) / steps, slopes)
            errors = new_errors
            is_valid = (np.abs(errors) < VALUE_TOLERANCE) & (slopes > 0)
            if iteration and is_valid.all():
                break
            slopes = np.fmax(slopes, MIN_SLOPE)
            steps = np.clip(np.nan_to_num(-errors / slopes), -MAX_SECANT_STEP, MAX_SECANT_STEP)
        log_prior = self.hyperparameter_model.compute_log_priors(positions)[1] - np.log(slopes)
        return SurfacePoints(positions, slopes, np.where(is_valid, log_prior, -np.inf)), population
