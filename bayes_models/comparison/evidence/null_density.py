"""The posterior density of a tested value at 0, by the cheapest method that is accurate enough.

Every posterior draw is first moved to the null value in one step, with the subjects integrated out.
The mean density ratio is Chen's (1994) importance-weighted marginal density estimate. Annealing
takes over where that step is too long, or where a spread near 0 makes the integrals noisy.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...hierarchy.population import PopulationDraws
from ...numerics.log_means import LogEstimate, estimate_log_mean
from ...posterior.posterior import Posterior
from ...utils.parallel import map_numeric_in_threads
from ...utils.types import FloatArray, IndexArray
from .annealing import PATH_DEGREE, Annealer, NullDensity
from .pools import MIN_REFINED_DRAWS, SubjectPool, count_trials, select_draws
from .surfaces import Surfaces
from .whitening import WhitenedSubjects

TARGET_MCSE = 0.12
DRAW_COUNT = 1024
SAMPLE_COUNT = 128
MAX_SHIFT_UPDATES = 3
# A larger SD of the log weights is mostly noise, from which no shift can be learnt.
MAX_LOG_WEIGHT_SD = 3.0
CHAIN_COUNT = 128
STEP_COUNTS = (8, 32, 128, 512)
# A run takes at most the steps that this many trials, over all chains and steps, allow.
MAX_TRIAL_EVALUATIONS = 1.5e8
MIN_STEP_LIMIT = 32


@dataclass(frozen=True, eq=False)
class NullDensityEstimator:
    """Holds the samples and the approximations that all hypotheses about `posterior` share."""

    posterior: Posterior
    generator: np.random.Generator

    @cached_property
    def draw_indices(self) -> IndexArray:
        return select_draws(self.posterior, DRAW_COUNT, self.generator)

    @cached_property
    def pools(self) -> list[SubjectPool]:
        draw_indices = self.draw_indices
        generators = self.generator.spawn(len(self.posterior.data.subjects))
        return map_numeric_in_threads(
            lambda index: SubjectPool.from_posterior(
                self.posterior, index, draw_indices, SAMPLE_COUNT, generators[index]
            ),
            range(len(generators)),
        )

    @cached_property
    def whitened_subjects(self) -> WhitenedSubjects:
        return WhitenedSubjects.from_posterior(self.posterior, self.generator)

    @cached_property
    def initial_log_likelihood(self) -> FloatArray:
        return self.compute_log_likelihood(self.posterior.population[self.draw_indices])

    def compute_log_likelihood(self, population: PopulationDraws) -> FloatArray:
        """Return the log-likelihood of each draw of `population`, with subjects integrated out."""
        terms = map_numeric_in_threads(
            lambda pool: pool.compute_log_likelihood(population, include_own=True), self.pools
        )
        return np.sum(terms, axis=0)

    def iter_single_steps(self, surfaces: Surfaces) -> Iterator[NullDensity]:
        """Yield one-step estimates, each with a better shift of the other hyperparameters."""
        start, _ = surfaces.locate_draws(self.draw_indices)
        log_start = surfaces.compute_initial_log_weights(self.draw_indices)
        log_start -= start.log_prior + self.initial_log_likelihood
        distances = surfaces.values[self.draw_indices] / surfaces.scale
        guess = start.positions - np.outer(distances, surfaces.direction)
        shift = np.zeros(guess.shape[1])
        for _ in range(1 + MAX_SHIFT_UPDATES):
            end, population = surfaces.project_positions(
                guess + shift, start.slopes, np.zeros(len(guess))
            )
            log_weights = log_start + end.log_prior + self.compute_log_likelihood(population)
            log_weights = np.nan_to_num(log_weights, nan=-np.inf, posinf=-np.inf)
            path = np.outer(np.eye(PATH_DEGREE + 1)[1], shift)
            yield NullDensity(estimate_log_mean(log_weights), path)
            bounds = np.quantile(log_weights, [0.02, 0.98], method="nearest")
            clipped = np.clip(log_weights, *bounds)
            if not clipped.std() < MAX_LOG_WEIGHT_SD:
                return
            # For a normal posterior, this covariance is the error of the shift.
            shift = shift + (clipped - clipped.mean()) @ start.positions / len(guess)

    def iter_annealing_runs(self, surfaces: Surfaces, path: FloatArray) -> Iterator[NullDensity]:
        """Yield the results of longer and longer runs, the first of which follows `path`."""
        annealer = Annealer(surfaces, self.whitened_subjects, self.generator)
        yield annealer.run_chains(DRAW_COUNT, 1, path)
        affordable_count = MAX_TRIAL_EVALUATIONS / count_trials(self.posterior) / CHAIN_COUNT
        max_count = max(MIN_STEP_LIMIT, int(affordable_count))
        if len(self.posterior.population) < MIN_REFINED_DRAWS:
            max_count = STEP_COUNTS[0]
        for step_count in STEP_COUNTS:
            is_last = 2 * step_count > max_count
            result = annealer.run_chains(CHAIN_COUNT, max_count if is_last else step_count, path)
            yield result
            if is_last:
                return
            path = result.path

    @np.errstate(all="ignore")
    def estimate_density(self, surfaces: Surfaces) -> LogEstimate:
        """Return the first estimate that meets `TARGET_MCSE`, or else the most accurate."""
        results: list[NullDensity] = []

        def get_best() -> NullDensity:
            return min(results, key=lambda x: np.nan_to_num(x.log_density.mcse, nan=np.inf))

        def iter_results() -> Iterator[NullDensity]:
            yield from self.iter_single_steps(surfaces)
            yield from self.iter_annealing_runs(surfaces, get_best().path)

        for result in iter_results():
            results.append(result)
            if result.log_density.mcse <= TARGET_MCSE:
                break
        return get_best().log_density
