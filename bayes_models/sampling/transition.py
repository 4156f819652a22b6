"""One iteration of the sampler: the ensemble move, and as often as tuned, the joint move."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..utils.types import BoolArray, FloatArray, IndexArray
from .ensemble import Ensemble, Proposals, draw_ensemble, draw_local_ensemble
from .joint import JointDensity, Transform
from .nuts import Evaluation, Trajectory
from .target import Population, State, Target

SPIKE_PERIOD = 2  # Every subject moves across spikes once in this many iterations.
# A tree stops growing at this length in posterior SDs. It saves the doubling that finds a U-turn.
TRAJECTORY_LENGTH = 2.7
MAX_TREE_DEPTH = 7
# The joint move covers the funnels in which the ensemble move fails, so only it tries hard.
ENSEMBLE_MAX_HALVINGS = 2
JOINT_MAX_HALVINGS = 6


class Metric(NamedTuple):
    """The settings of NUTS in one move."""

    scale: FloatArray  # maps whitened coordinates to those of a position
    step_size: float


class Tuning(NamedTuple):
    """Everything that adaptation chooses. It affects the efficiency, and not the posterior."""

    proposals: Proposals
    transform: Transform
    ensemble_metric: Metric
    joint_metric: Metric
    particle_count: int
    joint_period: int  # The joint move runs once in this many iterations.
    moves_offsets: bool  # If false, the joint move holds the subjects' offsets constant.
    extra_rounds: IndexArray  # (subject,); the number of additional updates in each iteration
    thinning: int  # the number of iterations for each draw


class MoveRecord[Number](NamedTuple):
    """The statistics of one NUTS transition, or of several along a first axis."""

    accept: Number
    gradient_count: Number
    divergence_count: Number
    gradient: FloatArray  # with respect to the position at the start
    jump: FloatArray  # the change in the position


def run_trajectory[Payload](
    evaluate: Callable[[FloatArray], Evaluation[Payload]],
    start: Evaluation[Payload],
    step_size: float,
    max_halvings: int,
    generator: np.random.Generator,
) -> tuple[Payload, tuple[float, float, float]]:
    """Return the payload of one NUTS transition, and the first fields of its `MoveRecord`."""
    trajectory = Trajectory(evaluate, generator, max_halvings)
    max_depth = min(MAX_TREE_DEPTH, math.ceil(math.log2(1 + TRAJECTORY_LENGTH / step_size)))
    payload = trajectory.sample_point(start, step_size, max_depth).payload
    accept = trajectory.accept_sum / trajectory.step_count
    return payload, (accept, trajectory.gradient_count, trajectory.is_divergent)


class Kernel(NamedTuple):
    """The transitions of one chain. None modifies the state that it receives."""

    target: Target
    tuning: Tuning
    generator: np.random.Generator

    def draw_particles(self, state: State, population: Population, **options: Any) -> Ensemble:
        """Call `draw_ensemble`, by default for all subjects and blocks."""
        defaults: dict = {
            "subject_indices": self.target.subject_indices,
            "block_indices": range(len(self.target.blocks)),
            "particle_count": self.tuning.particle_count,
            "generator": self.generator,
        }
        proposals = self.tuning.proposals
        return draw_ensemble(self.target, proposals, state, population, **defaults | options)

    def move_ensemble(self, state: State, step: int) -> tuple[State, MoveRecord | None, BoolArray]:
        """Update the population and the subjects, and return whether each subject has moved.

        There is no record if every parameter is non-centred, since NUTS then has nothing to move.
        """
        target = self.target
        scale, step_size = self.tuning.ensemble_metric
        ensemble = self.draw_particles(state, target.compute_population(state.position))

        def whiten_gradient(evaluation: Evaluation) -> Evaluation:
            return evaluation._replace(gradient=evaluation.gradient @ scale)

        def evaluate_whitened(whitened: FloatArray) -> Evaluation:
            return whiten_gradient(ensemble.evaluate_position(state.position + scale @ whitened))

        start = ensemble.evaluate_position(state.position)
        position, population, log_weights = start.payload
        record = None
        if scale.size:
            (position, population, log_weights), statistics = run_trajectory(
                evaluate_whitened,
                whiten_gradient(start),
                step_size,
                ENSEMBLE_MAX_HALVINGS,
                self.generator,
            )
            record = MoveRecord(*statistics, start.gradient, position - state.position)
        state = State(position, state.subjects.copy(), state.components.copy())
        has_moved = ensemble.select_particles(state, log_weights, self.generator)
        for extra in self.draw_extra_ensembles(state, population, step):
            extra.select_particles(state, extra.weigh_points(population)[1], self.generator)
        if target.hierarchy.is_mixture:
            self.draw_unused_parameters(state, population)
        return state, record, has_moved

    def draw_extra_ensembles(
        self, state: State, population: Population, step: int
    ) -> Iterator[Ensemble]:
        """Yield ensembles across spikes, and for the subjects who need more work.

        Each is drawn around `state` as it is then, so the caller can update `state` in between.
        """
        target = self.target
        draw_local = partial(
            draw_local_ensemble, target, self.tuning.proposals, state, population, self.generator
        )
        if target.has_spikes.any() and step % SPIKE_PERIOD == 0:
            yield draw_local(target.subject_indices, is_across_spikes=True)
        indices = range(len(target.blocks))
        # The components of a mixture compete, whereas tasks can be updated one at a time.
        block_sets = [indices] if target.hierarchy.is_mixture else [[index] for index in indices]
        for round_index in range(self.tuning.extra_rounds.max()):
            subject_indices = np.flatnonzero(self.tuning.extra_rounds > round_index)
            for block_indices in block_sets:
                yield self.draw_particles(
                    state, population, subject_indices=subject_indices, block_indices=block_indices
                )
            yield draw_local(subject_indices, is_across_spikes=False)
            if target.has_spikes.any():
                yield draw_local(subject_indices, is_across_spikes=True)

    def draw_unused_parameters(self, state: State, population: Population) -> None:
        """Draw from `population` the parameters of the components that `state` does not use."""
        target = self.target
        noise = self.generator.standard_normal(state.subjects.shape)
        deviations = np.matvec(population.cholesky[target.group_indices], noise)
        is_unused = target.column_components != state.components[:, None]
        values = population.means[target.mean_indices] + deviations
        np.copyto(state.subjects, values, where=is_unused)

    def move_jointly(self, state: State) -> tuple[State, MoveRecord]:
        """Update the population by NUTS in the coordinates of `joint.py`."""
        scale, step_size = self.tuning.joint_metric
        density = JointDensity(self.target, self.tuning.transform, state)
        columns = np.flatnonzero(self.tuning.moves_offsets & ~self.target.has_spikes)

        def whiten_gradient(evaluation: Evaluation) -> Evaluation:
            parts = [evaluation.gradient @ scale, evaluation.payload[1][:, columns]]
            return evaluation._replace(gradient=np.concatenate(parts, axis=None))

        def evaluate_whitened(whitened: FloatArray) -> Evaluation:
            offsets = density.offsets.copy()
            offsets[:, columns] += whitened[scale.shape[1] :].reshape(len(offsets), -1)
            linear = density.linear + scale @ whitened[: scale.shape[1]]
            return whiten_gradient(density.evaluate_position(linear, offsets))

        start = whiten_gradient(density.start)
        (new_state, _), statistics = run_trajectory(
            evaluate_whitened, start, step_size, JOINT_MAX_HALVINGS, self.generator
        )
        jump = new_state.position - state.position
        return new_state, MoveRecord(*statistics, density.start.gradient, jump)
