"""Payoffs that follow a hidden Markov model, with a separate path of states for each subject.

A subject's choices depend only on past rewards, so the unchosen payoffs are missing at random and
the likelihood needs no model of the choices.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...utils.types import BoolArray, FloatArray, IndexArray
from .observations import (
    DonorPools,
    Observations,
    count_free_probabilities,
    draw_categories,
    normalize_counts,
)

MAX_STATE_COUNT = 10
MAX_ITERATION_COUNT = 40
TOLERANCE = 0.1  # Iteration stops at a smaller gain in log-likelihood.
INITIAL_HAZARD = 0.03
# A state lasts at least 5 trials on average. Faster switching is noise, not a course over trials.
MAX_BASE_HAZARD = 0.2
MIN_CHANGE_POINT_HAZARD = 0.25


class StateKind(Enum):
    """What a hidden state determines."""

    BEST_OPTION = auto()  # One option is best and the others pay alike, as in a reversal task.
    ALL_OPTIONS = auto()  # Every option has a separate payoff distribution.
    OPTION_LEVEL = auto()  # Each option has its own chain of levels, as in a restless bandit.


@dataclass(frozen=True, eq=False)
class Chains:
    """The observations, arranged as Markov chains."""

    observations: Observations
    state_kind: StateKind

    @property
    def is_per_option(self) -> bool:
        return self.state_kind is StateKind.OPTION_LEVEL

    @property
    def chains_per_subject(self) -> int:
        return self.observations.option_count if self.is_per_option else 1

    @cached_property
    def index(self) -> tuple[IndexArray, IndexArray, IndexArray]:
        """Each observation's index into an array of shape (time, chains_per_subject, subject)."""
        observations = self.observations
        return (
            observations.time,
            observations.option % self.chains_per_subject,
            observations.subject,
        )

    @cached_property
    def symbols(self) -> IndexArray:
        """Each observation's index into a state's flattened emission probabilities."""
        observations = self.observations
        if self.is_per_option:
            return observations.bin
        return observations.option * observations.bin_count + observations.bin


@dataclass(frozen=True, eq=False)
class RegimeParameters:
    """The parameters of the hidden Markov model.

    Attributes
    ----------
    initial : ndarray of shape (chains_per_subject, state)
        The distribution of the first state.
    hazard : ndarray of shape (time - 1,)
        The probability of leaving a state.
    destination : ndarray of shape (state, state)
        The distribution of the next state after leaving one, with a zero diagonal.
    emission : ndarray of shape (state, option or 1, bin)
        The distribution of the reward's bin.
    """

    initial: FloatArray
    hazard: FloatArray
    destination: FloatArray
    emission: FloatArray

    @cached_property
    def transitions(self) -> FloatArray:
        hazard = self.hazard[:, None, None]
        return (1 - hazard) * np.eye(len(self.destination)) + hazard * self.destination


@dataclass(frozen=True, eq=False)
class RegimePayoffs:
    """A fitted hidden Markov model of payoffs.

    `filtered`, of shape (time, chain, state), conditions on the rewards up to each time.
    `state_weights`, of shape (observation, state), conditions on all rewards.
    """

    score: float
    probabilities: FloatArray
    chains: Chains
    parameters: RegimeParameters
    filtered: FloatArray
    state_weights: FloatArray

    @property
    def description(self) -> str:
        states = f"from trials in the same one of {self.filtered.shape[-1]} inferred states"
        if self.chains.is_per_option:
            return f"{states}, which each option of each subject moves through"
        return f"{states}, which each subject moves through"

    @cached_property
    def pools(self) -> DonorPools:
        return DonorPools.from_weights(self.chains.observations, self.state_weights)

    def draw_payoffs(self, generator: np.random.Generator) -> FloatArray:
        """Draw state paths from their posterior by backward sampling, then a reward per state."""
        states = np.empty(self.filtered.shape[:2], dtype=int)
        states[-1] = draw_categories(self.filtered[-1], generator)
        for time in reversed(range(len(states) - 1)):
            into_next_state = self.parameters.transitions[time].T[states[time + 1]]
            states[time] = draw_categories(self.filtered[time] * into_next_state, generator)
        classes = states.T.reshape(self.chains.chains_per_subject, -1, len(states))
        return self.pools.draw_from_classes(classes, generator)


class ForwardBackwardResult(NamedTuple):
    """The probabilities and expected counts from one forward-backward pass."""

    predicted: FloatArray
    filtered: FloatArray
    smoothed: FloatArray
    transition_counts: FloatArray


def run_forward_backward(chains: Chains, parameters: RegimeParameters) -> ForwardBackwardResult:
    """Return predictive, filtered and smoothed probabilities, and expected transition counts."""
    observations = chains.observations
    state_count = len(parameters.emission)
    shape = (observations.time_count, chains.chains_per_subject, observations.subject_count)
    likelihood: FloatArray = np.ones((*shape, state_count))
    likelihood[chains.index] = parameters.emission.reshape(state_count, -1).T[chains.symbols]
    likelihood = likelihood.reshape(observations.time_count, -1, state_count)

    filtered = likelihood.copy()
    filtered[0] *= parameters.initial.repeat(observations.subject_count, axis=0)
    evidence = np.empty((*filtered.shape[:2], 1))
    ones = np.ones((state_count, 1))
    for time, current in enumerate(filtered):
        if time:
            current *= filtered[time - 1] @ parameters.transitions[time - 1]
        current /= np.matmul(current, ones, out=evidence[time])

    messages = likelihood / evidence
    backward = np.ones_like(filtered)
    for time in reversed(range(len(filtered) - 1)):
        np.matmul(messages[time + 1], parameters.transitions[time].T, out=backward[time])
        messages[time] *= backward[time]
    transition_counts = parameters.transitions * (filtered[:-1].swapaxes(1, 2) @ messages[1:])
    smoothed = (filtered * backward).reshape(*shape, state_count)
    return ForwardBackwardResult(
        evidence.reshape(shape)[chains.index], filtered, smoothed, transition_counts
    )


def run_baum_welch(
    chains: Chains, parameters: RegimeParameters, is_change_point: BoolArray
) -> RegimePayoffs:
    """Maximize the likelihood. Each change point has its own hazard; other times share one."""
    state_count = len(parameters.emission)
    off_diagonal = 1 - np.eye(state_count)
    previous_log_likelihood = -np.inf
    for _ in range(MAX_ITERATION_COUNT):
        predicted, filtered, smoothed, transitions = run_forward_backward(chains, parameters)
        log_likelihood = np.log(predicted).sum()
        state_weights = smoothed[chains.index]
        initial_counts = smoothed[0].sum(axis=1)
        switch_counts = transitions * off_diagonal
        destination_counts = switch_counts.sum(axis=0)
        emission_counts = np.reshape(
            [
                np.bincount(chains.symbols, weights, parameters.emission[0].size)
                for weights in state_weights.T
            ],
            parameters.emission.shape,
        )
        free_counts = [initial_counts, destination_counts, emission_counts]
        if chains.state_kind is StateKind.BEST_OPTION:
            good_counts = emission_counts.trace()
            bad_counts = emission_counts.sum(axis=(0, 1)) - good_counts
            free_counts = [good_counts, bad_counts]
            emission_counts = np.where(off_diagonal[..., None], bad_counts, good_counts)
            initial_counts = np.ones_like(initial_counts)
            destination_counts = off_diagonal
        parameter_count = 1 + 2 * int(is_change_point.sum())
        parameter_count += sum(map(count_free_probabilities, free_counts))
        score = log_likelihood - chains.observations.compute_penalty(parameter_count)
        model = RegimePayoffs(score, predicted, chains, parameters, filtered, state_weights)
        if log_likelihood - previous_log_likelihood < TOLERANCE:
            break
        previous_log_likelihood = log_likelihood

        hazard = switch_counts.sum(axis=(1, 2)) / filtered.shape[1]
        if not is_change_point.all():
            hazard[~is_change_point] = min(hazard[~is_change_point].mean(), MAX_BASE_HAZARD)
        destination = normalize_counts(destination_counts) * off_diagonal
        parameters = RegimeParameters(
            normalize_counts(initial_counts),
            hazard.clip(1e-9, 1 - 1e-9),
            destination / destination.sum(axis=1, keepdims=True),
            normalize_counts(emission_counts),
        )
    return model


def initialize_parameters(chains: Chains, state_count: int) -> RegimeParameters:
    """Start from states that are levels of reward, or that each favor one option."""
    observations = chains.observations
    counts = observations.option_counts
    ranks = np.linspace(-1, 1, observations.bin_count)
    if chains.is_per_option:
        levels = np.linspace(-1, 1, state_count)[:, None, None]
        emission = counts.sum(axis=0) * np.exp(-state_count / 4 * (ranks - levels) ** 2)
    elif chains.state_kind is StateKind.BEST_OPTION:
        emission = counts.sum(axis=0) * np.exp((2 * np.eye(state_count) - 1)[..., None] * ranks)
    else:
        favored = np.arange(state_count)[:, None] % observations.option_count
        tilts = np.where(favored == np.arange(observations.option_count), 0.7, -0.7)
        tilts += np.random.default_rng(0).normal(0, 0.3, tilts.shape)
        emission = counts * np.exp(tilts[..., None] * ranks)
    return RegimeParameters(
        np.full((chains.chains_per_subject, state_count), 1 / state_count),
        np.full(observations.time_count - 1, INITIAL_HAZARD),
        (1 - np.eye(state_count)) / (state_count - 1),
        normalize_counts(emission),
    )


def add_change_points(model: RegimePayoffs) -> RegimePayoffs:
    """Refit with a separate hazard at each time at which many chains switch state."""
    all_times = np.ones(len(model.parameters.hazard), dtype=bool)
    initial = replace(model.parameters, hazard=model.parameters.hazard.clip(1e-3))
    parameters = run_baum_welch(model.chains, initial, all_times).parameters
    is_change_point = parameters.hazard > MIN_CHANGE_POINT_HAZARD
    hazard = np.where(is_change_point, parameters.hazard, parameters.hazard.min())
    return run_baum_welch(model.chains, replace(parameters, hazard=hazard), is_change_point)


def fit_regimes(observations: Observations, state_kind: StateKind) -> RegimePayoffs:
    """Add states while the score improves."""
    chains = Chains(observations, state_kind)
    no_change_points = np.zeros(observations.time_count - 1, dtype=bool)

    def fit_states(state_count: int) -> RegimePayoffs:
        return run_baum_welch(chains, initialize_parameters(chains, state_count), no_change_points)

    if state_kind is StateKind.BEST_OPTION:
        return fit_states(observations.option_count)
    best = fit_states(2)
    for state_count in range(3, MAX_STATE_COUNT + 1):
        model = fit_states(state_count)
        if model.score > best.score:
            best = model
        elif chains.is_per_option or state_count >= observations.option_count:
            break
    return best
