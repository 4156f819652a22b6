"""Unbiased estimates of a subject's marginal likelihood, from samples that many draws share.

Posterior draws are divided into blocks, each with its own independent importance samples. At a
posterior draw, the subject's own draw replaces one of the samples. The draw and the samples then
follow a distribution whose density is the prior times the estimates, so that ratios of estimates
are valid for any number of samples (Andrieu & Roberts, 2009).
"""

from dataclasses import dataclass

import numpy as np

from ...errors import DataError
from ...hierarchy.population import PopulationDraws
from ...kernel.normal_weights import sum_normal_weights
from ...numerics.log_means import BLOCK_COUNT
from ...numerics.student_t import compute_t_log_density, sample_t
from ...posterior.posterior import Posterior
from ...utils.types import BoolArray, FloatArray, IndexArray
from ..marginal import SubjectIntegrator

# With fewer posterior draws than this, more samples or steps would hardly reduce the error.
MIN_REFINED_DRAWS = 300


def count_trials(posterior: Posterior) -> int:
    """Return the number of trials in all tasks, which measures the cost of a likelihood."""
    return sum(len(data.rows) for data in posterior.data.parts.values())


def select_draws(posterior: Posterior, count: int, generator: np.random.Generator) -> IndexArray:
    """Return the sorted indices of at most `count` random draws, a multiple of `BLOCK_COUNT`."""
    if (total_count := len(posterior.population)) < BLOCK_COUNT:
        raise DataError(
            f"Bayes factors need at least {BLOCK_COUNT} draws; the fit has {total_count}."
        )
    count = min(count, total_count) // BLOCK_COUNT * BLOCK_COUNT
    return np.sort(generator.choice(total_count, count, replace=False))


def fit_proposal(
    draws: FloatArray, prior_mean: FloatArray, prior_sd: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the Cholesky factor of `draws`, or of the prior if there are few."""
    prior_weight = 1 / (1 + (len(draws) / len(prior_mean) / 2) ** 3)
    draw_weight = (1 - prior_weight) / max(1, len(draws))
    mean = prior_weight * prior_mean + draw_weight * draws.sum(axis=0)
    scatter = (draws - mean).T @ (draws - mean)
    return mean, np.linalg.cholesky(prior_weight * np.diag(prior_sd**2) + draw_weight * scatter)


@dataclass(frozen=True, eq=False)
class ComponentPool:
    """Samples of one subject's parameters in one mixture component."""

    integrator: SubjectIntegrator
    samples: FloatArray  # (block, sample, parameter)
    log_ratios: FloatArray  # the log-likelihood minus the log proposal density, (block, sample)
    own_points: FloatArray  # (draw, parameter)
    own_log_ratios: FloatArray  # (draw,)
    is_used: BoolArray  # whether the subject is in this component, (draw,)

    def compute_log_integrals(self, population: PopulationDraws, include_own: bool) -> FloatArray:
        """Return the log marginal likelihood under each draw of `population`."""
        integrator = self.integrator
        columns = integrator.columns
        precision, log_normalizer = population.compute_precision(integrator.group_index, columns)
        means = population.compute_subject_means([integrator.subject_index])[:, 0, columns]
        sample_count = self.log_ratios.shape[1]
        blocks = zip(
            self.samples,
            self.log_ratios,
            means.reshape(BLOCK_COUNT, -1, len(columns)),
            precision.reshape(BLOCK_COUNT, -1, len(columns), len(columns)),
            strict=True,
        )
        log_sums = np.concatenate([sum_normal_weights(*block)[0] for block in blocks])
        if include_own:
            deviations = self.own_points - means
            own_terms = (
                self.own_log_ratios - np.vecdot(deviations, np.matvec(precision, deviations)) / 2
            )
            with_own = np.logaddexp(log_sums + np.log1p(-1 / sample_count), own_terms)
            log_sums = np.where(self.is_used, with_own, log_sums)
        return log_sums - np.log(sample_count) + log_normalizer


def draw_component_pool(
    posterior: Posterior,
    integrator: SubjectIntegrator,
    draw_indices: IndexArray,
    sample_count: int,
    generator: np.random.Generator,
) -> ComponentPool:
    """Draw `sample_count` Student-t samples a block, and evaluate them and `draw_indices`."""
    draws = posterior.subject_parameters[:, integrator.subject_index]
    values = draws.values[:, integrator.columns]
    is_used = draws.component == integrator.component_index
    mean, cholesky = fit_proposal(values[is_used], *integrator.compute_prior_moments())
    total_count = BLOCK_COUNT * sample_count
    samples = sample_t(total_count, mean, cholesky, generator)
    points = np.vstack([samples, values[draw_indices]])
    log_ratios = integrator.compute_log_likelihood(points) - compute_t_log_density(
        points, mean, cholesky
    )
    return ComponentPool(
        integrator=integrator,
        samples=samples.reshape(BLOCK_COUNT, sample_count, -1),
        log_ratios=log_ratios[:total_count].reshape(BLOCK_COUNT, -1),
        own_points=values[draw_indices],
        own_log_ratios=log_ratios[total_count:],
        is_used=is_used[draw_indices],
    )


@dataclass(frozen=True, eq=False)
class SubjectPool:
    """One subject's samples. A component without parameters has its log-likelihood instead."""

    group_index: int
    components: list[ComponentPool | float]

    @classmethod
    def from_posterior(
        cls,
        posterior: Posterior,
        subject_index: int,
        draw_indices: IndexArray,
        sample_count: int,
        generator: np.random.Generator,
    ) -> SubjectPool:
        """Draw `sample_count` samples for each block of the posterior's `draw_indices`."""
        pools: list[ComponentPool | float] = []
        for index, component in enumerate(posterior.hierarchy.components):
            integrator = SubjectIntegrator(
                posterior.population, subject_index, index, component, None
            )
            if len(integrator.columns):
                pools.append(
                    draw_component_pool(
                        posterior, integrator, draw_indices, sample_count, generator
                    )
                )
            else:
                pools.append(
                    component.compute_log_likelihood(np.empty((1, 0)), np.array([subject_index]))[0]
                )
        return cls(posterior.groups.group_indices[subject_index], pools)

    @np.errstate(all="ignore")
    def compute_log_likelihood(self, population: PopulationDraws, include_own: bool) -> FloatArray:
        """Return the log marginal likelihood, with one draw of `population` for each own draw."""
        log_terms = population.log_frequency[:, self.group_index].T.copy()
        for log_term, pool in zip(log_terms, self.components, strict=True):
            if isinstance(pool, ComponentPool):
                log_term += pool.compute_log_integrals(population, include_own)
            else:
                log_term += pool
        return np.logaddexp.reduce(log_terms)
