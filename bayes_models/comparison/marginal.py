"""Each subject's marginal likelihood as a new member of their group.

The subject's parameters are integrated out by importance sampling for every posterior draw of the
hyperparameters (Merkle, Furr & Rabe-Hesketh, 2019). The likelihood conditional on the subject's
fitted parameters would overestimate predictive accuracy, most of all for flexible models.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ..hierarchy.hyperparameters import HyperparameterModel
from ..hierarchy.likelihood import ChoiceOnlyScoring, MixtureComponent
from ..hierarchy.population import PopulationDraws
from ..kernel.normal_weights import sum_normal_weights
from ..numerics.student_t import compute_t_log_density, draw_standard_t
from ..posterior.posterior import Posterior
from ..utils.parallel import map_numeric_in_threads
from ..utils.types import FloatArray, IndexArray

INNER_DRAW_COUNTS = (2048, 8192, 32768)
MIN_INNER_ESS = 25
# A posterior draw whose inner ESS is below MIN_SHARED_ESS is integrated with a separate proposal.
MIN_SHARED_ESS = 8
MAX_SEPARATE_PROPOSALS = 400
SEPARATE_DRAW_COUNT = 128
ADAPTATION_STEPS = 4
ADAPTATION_DRAW_COUNT = 512
# A component's proposal is fitted to the subject's draws in that component, given this many.
MIN_COMPONENT_DRAWS = 100


class ProposalMoments(NamedTuple):
    mean: FloatArray  # (parameter,)
    covariance: FloatArray  # (parameter, parameter)


class IntegralEstimate(NamedTuple):
    log_integral: FloatArray  # (draw,)
    ess: FloatArray  # (draw,)


def approximate_likelihood(
    moments: ProposalMoments, prior_mean: FloatArray, prior_sd: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the precision and shift of the likelihood exp(shift . x - x . precision . x / 2).

    With an independent normal prior, that likelihood gives a posterior with `moments`.
    """
    scale = np.outer(prior_sd, prior_sd)
    eigenvalues, eigenvectors = np.linalg.eigh(moments.covariance / scale)
    gains = 1 / np.clip(eigenvalues, 1e-10, 1) - 1
    precision = (eigenvectors * gains) @ eigenvectors.T / scale
    return precision, precision @ moments.mean + (moments.mean - prior_mean) / prior_sd**2


@dataclass(frozen=True, eq=False)
class InnerSamples:
    """Importance samples of one subject's parameters in one mixture component."""

    subject_index: int
    component_index: int
    columns: IndexArray
    points: FloatArray  # (inner draw, parameter)
    log_ratio: FloatArray  # log-likelihood minus log proposal density, (inner draw,)

    def estimate_integral(self, population: PopulationDraws) -> IntegralEstimate:
        """Estimate the marginal likelihood under each draw of `population`."""
        group_index = population.groups.group_indices[self.subject_index]
        precision, log_normalizer = population.compute_precision(group_index, self.columns)
        means = population.compute_subject_means([self.subject_index])[:, 0, self.columns]
        log_sum, ess = sum_normal_weights(self.points, self.log_ratio, means, precision)
        return IntegralEstimate(log_sum - np.log(len(self.points)) + log_normalizer, ess)

    def get_log_frequency(self, population: PopulationDraws) -> FloatArray:
        """Return the component's log frequency in the subject's group, with shape (draw,)."""
        group_index = population.groups.group_indices[self.subject_index]
        return population.log_frequency[:, group_index, self.component_index]


@dataclass(frozen=True, eq=False)
class MarginalLikelihood:
    """One subject's marginal likelihood, and the samples from which it was estimated."""

    log_likelihood: FloatArray  # (draw,)
    inner_ess: FloatArray  # (draw,)
    samples: list[InnerSamples]  # one entry per mixture component

    @property
    def inner_draw_count(self) -> int:
        """The largest number of inner draws of any component."""
        return max(len(samples.points) for samples in self.samples)

    @np.errstate(all="ignore")
    def reweight_samples(self, population: PopulationDraws) -> FloatArray:
        """Return the log marginal likelihood under `population`, without new inner draws."""
        log_terms = [
            samples.estimate_integral(population).log_integral
            + samples.get_log_frequency(population)
            for samples in self.samples
        ]
        return np.logaddexp.reduce(log_terms)


@dataclass(frozen=True, eq=False)
class MarginalPosterior:
    """The posterior of the hyperparameters, with every subject's parameters integrated out."""

    hyperparameter_model: HyperparameterModel
    likelihoods: Sequence[MarginalLikelihood]  # one entry per subject

    def compute_log_prior(self, positions: FloatArray) -> FloatArray:
        """Return the log prior density of unconstrained `positions`, including the Jacobian."""
        return self.hyperparameter_model.compute_log_priors(positions)[1]

    def compute_log_density(self, positions: FloatArray) -> FloatArray:
        """Return the unnormalised log density of `positions`, of shape (draw, hyperparameter)."""
        population = self.hyperparameter_model.compute_population(positions)
        log_likelihoods = map_numeric_in_threads(
            lambda likelihood: likelihood.reweight_samples(population), self.likelihoods
        )
        return self.compute_log_prior(positions) + np.sum(log_likelihoods, axis=0)


@dataclass(frozen=True, eq=False)
class SubjectIntegrator:
    """Importance sampler for one subject's parameters in one mixture component."""

    population: PopulationDraws
    subject_index: int
    component_index: int
    component: MixtureComponent
    choice_scoring: ChoiceOnlyScoring | None

    @cached_property
    def columns(self) -> IndexArray:
        """The parameter columns of the tasks for which the subject has trials."""
        component_columns = np.arange(self.component.columns.start, self.component.columns.stop)
        terms = [term for term in self.component.terms if term.row_indices[self.subject_index] >= 0]
        return np.concatenate([component_columns[term.columns] for term in terms])

    @property
    def group_index(self) -> int:
        return self.population.groups.group_indices[self.subject_index]

    def compute_prior_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and SD of the subject's prior, marginal over the population draws."""
        group_sd = self.population.values["group_spread"][:, self.group_index]
        subject_mean = self.population.compute_subject_means([self.subject_index])[:, 0]
        variance = np.mean(group_sd**2, axis=0) + subject_mean.var(axis=0)
        return subject_mean.mean(axis=0)[self.columns], np.sqrt(variance)[self.columns]

    def compute_log_likelihood(self, points: FloatArray) -> FloatArray:
        """Return the subject's log-likelihood at `points`, of shape (point, parameter)."""
        unconstrained = np.zeros((len(points), self.component.columns.stop))
        unconstrained[:, self.columns] = points
        unconstrained = unconstrained[:, self.component.columns]
        if not self.choice_scoring:
            subject_indices = np.array([self.subject_index])
            return self.component.compute_batches(unconstrained.T[None], subject_indices)[0]
        subject_indices = np.full(len(points), self.subject_index)
        return self.component.compute_log_likelihood(
            unconstrained, subject_indices, self.choice_scoring
        )

    def draw_samples(
        self, moments: ProposalMoments, draw_count: int, rng: np.random.Generator
    ) -> InnerSamples:
        """Draw `draw_count` samples from a multivariate t proposal that is set by `moments`."""
        mean, covariance = moments
        standard_draws = draw_standard_t(draw_count, len(mean), rng)
        cholesky = np.linalg.cholesky(covariance + np.diag(1e-6 * np.diag(covariance) + 1e-20))
        points = mean + standard_draws @ cholesky.T
        log_proposal = compute_t_log_density(points, mean, cholesky)
        log_ratio = self.compute_log_likelihood(points) - log_proposal
        return InnerSamples(
            self.subject_index, self.component_index, self.columns, points, log_ratio
        )

    def adapt_proposal(self, rng: np.random.Generator) -> ProposalMoments:
        """Estimate the posterior moments by adaptive importance sampling, from the prior."""
        prior_mean, prior_sd = self.compute_prior_moments()
        moments = ProposalMoments(prior_mean, np.diag(prior_sd**2))
        for _ in range(ADAPTATION_STEPS):
            samples = self.draw_samples(moments, ADAPTATION_DRAW_COUNT, rng)
            squared_distance = np.sum(((samples.points - prior_mean) / prior_sd) ** 2, axis=1)
            weights = softmax(samples.log_ratio - 0.5 * squared_distance)
            mean = weights @ samples.points
            deviations = samples.points - mean
            sample_covariance = (weights * deviations.T) @ deviations
            # With a low ESS, the estimate is shrunk toward a fraction of the previous covariance.
            sample_weight = 1 / (1 + 2 * len(prior_mean) * weights @ weights)
            shrinkage_term = (1 - sample_weight) * moments.covariance * 0.7
            moments = ProposalMoments(mean, sample_weight * sample_covariance + shrinkage_term)
        return moments

    def integrate_separately(
        self, draw_indices: IndexArray, moments: ProposalMoments, rng: np.random.Generator
    ) -> IntegralEstimate:
        """Estimate the integral with a separate proposal for each draw in `draw_indices`.

        The shared proposal fails mainly for draws with a very small between-subject SD.
        """
        population = self.population[draw_indices]
        parameter_count = len(self.columns)
        standard_draws = draw_standard_t(SEPARATE_DRAW_COUNT, parameter_count, rng)
        means = population.compute_subject_means([self.subject_index])[:, 0, self.columns]
        cholesky = population.compute_cholesky(self.columns)[:, self.group_index]
        # The standard scores have a normal posterior, if the likelihood is approximated as normal.
        precision, shift = approximate_likelihood(moments, *self.compute_prior_moments())
        score_precision = np.eye(parameter_count) + cholesky.mT @ precision @ cholesky
        score_factor = np.linalg.inv(np.linalg.cholesky(score_precision))
        whitened_mean = np.matvec(score_factor @ cholesky.mT, shift - means @ precision)
        scores = (whitened_mean[:, None] + standard_draws) @ score_factor
        points = means[:, None] + scores @ cholesky.mT
        log_prior = -0.5 * (np.vecdot(scores, scores) + parameter_count * np.log(2 * np.pi))
        log_jacobian = np.log(np.diagonal(score_factor, axis1=1, axis2=2)).sum(axis=1)
        log_proposal = compute_t_log_density(
            standard_draws, np.zeros(parameter_count), np.eye(parameter_count)
        )
        log_likelihood = self.compute_log_likelihood(np.concatenate(points)).reshape(
            len(points), -1
        )
        log_weights = log_likelihood + log_prior + log_jacobian[:, None] - log_proposal
        log_sum = logsumexp(log_weights, axis=1)
        ess = np.exp(2 * log_sum - logsumexp(2 * log_weights, axis=1))
        return IntegralEstimate(log_sum - np.log(SEPARATE_DRAW_COUNT), ess)

    def integrate_likelihood(
        self, subject_draws: FloatArray, rng: np.random.Generator
    ) -> MarginalLikelihood:
        """Estimate the integral, given the subject's posterior draws in this component."""
        subject_draws = subject_draws[:, self.columns]
        has_enough_draws = len(subject_draws) >= min(MIN_COMPONENT_DRAWS, len(self.population))
        if self.choice_scoring or not has_enough_draws:
            moments = self.adapt_proposal(rng)
        else:
            covariance = np.atleast_2d(np.cov(subject_draws.T))
            moments = ProposalMoments(subject_draws.mean(axis=0), covariance)
        for draw_count in INNER_DRAW_COUNTS:
            samples = self.draw_samples(moments, draw_count, rng)
            log_integral, ess = samples.estimate_integral(self.population)
            low_ess_draws = np.flatnonzero(ess < MIN_SHARED_ESS)
            if len(low_ess_draws) <= MAX_SEPARATE_PROPOSALS and np.median(ess) >= 2 * MIN_INNER_ESS:
                break
        for start in range(0, len(low_ess_draws), MAX_SEPARATE_PROPOSALS):
            draw_indices = low_ess_draws[start : start + MAX_SEPARATE_PROPOSALS]
            estimate = self.integrate_separately(draw_indices, moments, rng)
            is_improved = estimate.ess > ess[draw_indices]
            log_integral[draw_indices[is_improved]] = estimate.log_integral[is_improved]
            ess[draw_indices[is_improved]] = estimate.ess[is_improved]
        log_likelihood = log_integral + samples.get_log_frequency(self.population)
        return MarginalLikelihood(log_likelihood, ess, [samples])


@np.errstate(all="ignore")
def compute_marginal_likelihood(
    posterior: Posterior,
    population: PopulationDraws,
    subject_index: int,
    choice_scoring: ChoiceOnlyScoring | None,
) -> MarginalLikelihood:
    """Integrate out one subject's parameters under each draw of `population`.

    `posterior` supplies the model and the proposal. `population` may come from another fit.
    """
    rng = np.random.default_rng([posterior.sampling.seed, subject_index])
    subject_draws = posterior.subject_parameters[:, subject_index]
    components = posterior.hierarchy.components
    marginals = []
    for component_index, component in enumerate(components):
        component_draws = subject_draws.values[subject_draws.component == component_index]
        # A component without posterior draws contributes less than 0.1% of the likelihood.
        if len(component_draws) or choice_scoring:
            integrator = SubjectIntegrator(
                population, subject_index, component_index, component, choice_scoring
            )
            marginals.append(integrator.integrate_likelihood(component_draws, rng))
    log_terms = np.array([marginal.log_likelihood for marginal in marginals])
    log_likelihood = np.logaddexp.reduce(log_terms)
    responsibilities = np.exp(log_terms - log_likelihood)
    ess = np.sum(responsibilities * [marginal.inner_ess for marginal in marginals], axis=0)
    all_samples = [samples for marginal in marginals for samples in marginal.samples]
    return MarginalLikelihood(log_likelihood, ess, all_samples)
