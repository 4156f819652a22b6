"""The posterior density of a tested value at 0, however far in the tail that is.

Each chain starts at a posterior draw, and is moved in steps to where the value is 0. Between steps,
Metropolis moves that keep the value let everything else adjust. The product of the density ratios
of the steps is an unbiased estimate (annealed importance sampling; Neal, 2001).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from ...numerics.log_means import LogEstimate, estimate_log_mean
from ...utils.types import BoolArray, FloatArray
from .pools import select_draws
from .surfaces import SurfacePoints, Surfaces
from .whitening import WhitenedSubjects, complete_subject_draws

PATH_DEGREE = 3
OFFSET_DEGREES_OF_FREEDOM = 5


class ChainState(NamedTuple):
    """The hyperparameters of all chains, and the subjects' terms of the log density."""

    points: SurfacePoints
    log_terms: FloatArray  # (subject, chain)

    @property
    def log_density(self) -> FloatArray:
        return np.nan_to_num(self.points.log_prior + self.log_terms.sum(axis=0), nan=-np.inf)

    def select_chains(self, is_selected: BoolArray, other: ChainState) -> ChainState:
        """Return this state for the chains where `is_selected`, and `other` for the rest."""
        pairs = zip(self.points, other.points, strict=True)
        points = SurfacePoints(*(np.where(is_selected, x.T, y.T).T for x, y in pairs))
        return ChainState(points, np.where(is_selected, self.log_terms, other.log_terms))


class NullDensity(NamedTuple):
    """The log density at 0, and a path of the hyperparameters that guides the next estimate."""

    log_density: LogEstimate
    path: FloatArray  # polynomial coefficients in the proportion of steps, (degree + 1, coordinate)


@dataclass(frozen=True, eq=False)
class Annealer:
    """Annealed importance sampling across `surfaces`, with the subjects' offsets as state."""

    surfaces: Surfaces
    subjects: WhitenedSubjects
    generator: np.random.Generator

    def evaluate_state(
        self, positions: FloatArray, slopes: FloatArray, targets: FloatArray, offsets: FloatArray
    ) -> ChainState:
        """Return the state in which `positions` are projected to the tested values `targets`."""
        points, population = self.surfaces.project_positions(positions, slopes, targets)
        return ChainState(points, self.subjects.compute_log_terms(population, offsets))

    def move_offsets(self, state: ChainState, offsets: FloatArray) -> tuple[ChainState, FloatArray]:
        """Make a Crank-Nicolson move of random size for each subject, that preserves a Student t.

        Most moves are independent of the current offsets. The small ones serve narrow modes.
        """
        half_degrees = (OFFSET_DEGREES_OF_FREEDOM + len(offsets)) / 2
        norms = OFFSET_DEGREES_OF_FREEDOM + np.sum(offsets**2, axis=0)
        scales = np.sqrt(norms / 2 / self.generator.gamma(half_degrees, size=norms.shape))
        step_sizes = np.minimum(1, self.generator.uniform(0.1, 3, norms.shape))
        noise = step_sizes * scales * self.generator.standard_normal(offsets.shape)
        proposals = np.sqrt(1 - step_sizes**2) * offsets + noise
        new_norms = OFFSET_DEGREES_OF_FREEDOM + np.sum(proposals**2, axis=0)
        population = self.surfaces.hyperparameter_model.compute_population(state.points.positions)
        log_terms = self.subjects.compute_log_terms(population, proposals)
        log_ratio = log_terms - state.log_terms + half_degrees * np.log(new_norms / norms)
        is_accepted = log_ratio > -self.generator.standard_exponential(log_ratio.shape)
        state = state._replace(log_terms=np.where(is_accepted, log_terms, state.log_terms))
        return state, np.where(is_accepted, proposals, offsets)

    def move_positions(
        self, state: ChainState, targets: FloatArray, offsets: FloatArray, is_local: bool
    ) -> ChainState:
        """Make a differential-evolution move of all coordinates, or if `is_local` the relevant."""
        positions, slopes, _ = state.points
        source = positions if is_local else self.surfaces.positions
        mask = self.surfaces.is_relevant if is_local else np.ones(source.shape[1], dtype=bool)
        first, second = self.generator.integers(len(source), size=(2, len(targets)))
        step_sizes = self.generator.uniform(0.5, 2, (len(targets), 1)) / np.sqrt(mask.sum())
        steps = step_sizes * mask * (source[first] - source[second])
        proposal = self.evaluate_state(positions + steps, slopes, targets, offsets)
        log_ratio = proposal.log_density - state.log_density
        is_accepted = log_ratio > -self.generator.standard_exponential(len(targets))
        return proposal.select_chains(is_accepted, state)

    @np.errstate(all="ignore")
    def run_chains(self, chain_count: int, step_count: int, path: FloatArray) -> NullDensity:
        """Anneal `chain_count` chains in `step_count` steps, each of which also follows `path`."""
        surfaces = self.surfaces
        draw_indices = select_draws(surfaces.posterior, chain_count, self.generator)
        points, population = surfaces.locate_draws(draw_indices)
        offsets = self.subjects.compute_offsets(
            population, complete_subject_draws(surfaces.posterior, draw_indices, self.generator)
        )
        state = ChainState(points, self.subjects.compute_log_terms(population, offsets))
        log_weights = surfaces.compute_initial_log_weights(draw_indices)
        initial_values = surfaces.values[draw_indices]
        times = np.linspace(0, 1, step_count + 1)
        path_steps = np.diff(polynomial.polyval(times, path)).T
        value_steps = np.outer(initial_values / surfaces.scale / step_count, surfaces.direction)
        residuals = []
        for index, time in enumerate(times[1:]):
            targets = (1 - time) * initial_values
            positions, slopes, _ = state.points
            guess = positions + path_steps[index] - value_steps / slopes[:, None]
            moved = self.evaluate_state(guess, slopes, targets, offsets)
            log_weights += moved.log_density - state.log_density
            state = moved
            if index < step_count - 1:
                state, offsets = self.move_offsets(state, offsets)
                state = self.move_positions(state, targets, offsets, is_local=index % 3 != 2)
            mean_position = state.points.positions.mean(axis=0)
            residuals.append(mean_position - targets.mean() / surfaces.scale * surfaces.direction)
        if step_count > PATH_DEGREE:
            fitted_path = polynomial.polyfit(times[1:], residuals, PATH_DEGREE)
            path = np.where(surfaces.is_relevant, fitted_path, path)
        log_weights = np.nan_to_num(log_weights, nan=-np.inf, posinf=-np.inf)
        return NullDensity(estimate_log_mean(log_weights), path)
