"""One transition of the multinomial No-U-Turn Sampler, with an identity mass matrix.

The target and the position change between transitions. nutpie allows neither. PyMC's step method
has three times the overhead for each leapfrog step, and cannot subdivide a step.

A leapfrog step with a large energy error is repeated in halves, quarters and so on (Bou-Rabee,
Carpenter, Kleppe & Liu, 2025). A region of high curvature therefore costs time, not a divergence.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..utils.types import FloatArray

MAX_STEP_ERROR = 4.0  # A larger energy error subdivides the step.
MAX_ENERGY_ERROR = 1000.0  # This is the threshold of a divergence, as in PyMC.


class Evaluation[Payload](NamedTuple):
    """A log density and its gradient, with by-products that the caller needs for the new state."""

    log_density: float
    gradient: FloatArray
    payload: Payload


class PhasePoint[Payload](NamedTuple):
    position: FloatArray
    momentum: FloatArray
    evaluation: Evaluation[Payload]
    energy: float


class Tree[Payload](NamedTuple):
    first: PhasePoint[Payload]
    last: PhasePoint[Payload]  # The tree was built from `first` to `last`.
    sample: PhasePoint[Payload]
    log_weight: float


def create_point[Payload](
    position: FloatArray, momentum: FloatArray, evaluation: Evaluation[Payload]
) -> PhasePoint[Payload]:
    energy = 0.5 * float(momentum @ momentum) - evaluation.log_density
    return PhasePoint(position, momentum, evaluation, energy)


def is_turning(first: PhasePoint, last: PhasePoint, step_size: float) -> bool:
    """Return whether the ends of a trajectory, integrated with `step_size`, approach each other."""
    span = step_size * (last.position - first.position)
    return bool(span @ first.momentum < 0 or span @ last.momentum < 0)


@dataclass(eq=False)
class Trajectory[Payload]:
    """One transition on the density that `evaluate` gives, and its statistics."""

    evaluate: Callable[[FloatArray], Evaluation[Payload]]
    generator: np.random.Generator
    max_halvings: int
    initial_energy: float = 0.0
    gradient_count: int = 0
    step_count: int = 0
    accept_sum: float = 0.0  # A subdivided step adds 0, so that adaptation keeps it rare.
    is_divergent: bool = False

    def integrate_steps(
        self, point: PhasePoint[Payload], step_size: float, step_count: int
    ) -> PhasePoint[Payload]:
        """Take `step_count` leapfrog steps from `point`, or stop where the energy is not finite."""
        for _ in range(step_count):
            momentum = point.momentum + 0.5 * step_size * point.evaluation.gradient
            position = point.position + step_size * momentum
            evaluation = self.evaluate(position)
            momentum += 0.5 * step_size * evaluation.gradient
            point = create_point(position, momentum, evaluation)
            self.gradient_count += 1
            if not math.isfinite(point.energy):
                break
        return point

    def subdivide_step(
        self, point: PhasePoint[Payload], step_size: float, max_halvings: int
    ) -> tuple[PhasePoint[Payload], int]:
        """Return the end of the coarsest accurate subdivision, and its number of halvings.

        If there is none, return the end of the finest one, and `max_halvings + 1`.
        """
        for halvings in range(max_halvings + 1):
            end = self.integrate_steps(point, step_size / 2**halvings, 2**halvings)
            if abs(end.energy - point.energy) < MAX_STEP_ERROR:
                return end, halvings
        return end, max_halvings + 1

    def take_step(self, point: PhasePoint[Payload], step_size: float) -> Tree[Payload] | None:
        """Return the point after `point` as a tree, or None if the step is not reversible."""
        end, halvings = self.subdivide_step(point, step_size, self.max_halvings)
        self.step_count += 1
        if not abs(end.energy - point.energy) < MAX_ENERGY_ERROR:
            self.is_divergent = True
            return None
        if halvings == 0:
            self.accept_sum += math.exp(min(0.0, self.initial_energy - end.energy))
        else:
            coarser = min(halvings, self.max_halvings) - 1
            if self.subdivide_step(end, -step_size, coarser)[1] <= coarser:
                return None
        return Tree(end, end, end, self.initial_energy - end.energy)

    def build_tree(
        self, point: PhasePoint[Payload], step_size: float, depth: int
    ) -> Tree[Payload] | None:
        """Return the 2 ** `depth` points after `point`, or None if they are invalid or turn."""
        if depth == 0:
            return self.take_step(point, step_size)
        near = self.build_tree(point, step_size, depth - 1)
        far = near and self.build_tree(near.last, step_size, depth - 1)
        if near is None or far is None or is_turning(near.first, far.last, step_size):
            return None
        log_weight = float(np.logaddexp(near.log_weight, far.log_weight))
        is_far = self.generator.random() < math.exp(far.log_weight - log_weight)
        return Tree(near.first, far.last, far.sample if is_far else near.sample, log_weight)

    def sample_point(
        self, start: Evaluation[Payload], step_size: float, max_depth: int
    ) -> Evaluation[Payload]:
        """Run the transition from the origin, at which the density has the value `start`."""
        momentum = self.generator.standard_normal(len(start.gradient))
        sample = create_point(np.zeros(len(momentum)), momentum, start)
        self.initial_energy = sample.energy
        ends = [sample, sample]
        log_weight = 0.0
        for depth in range(max_depth):
            is_forward = self.generator.random() < 0.5
            tree = self.build_tree(ends[is_forward], step_size if is_forward else -step_size, depth)
            if tree is None:
                break
            if self.generator.random() < math.exp(min(0.0, tree.log_weight - log_weight)):
                sample = tree.sample
            log_weight = float(np.logaddexp(log_weight, tree.log_weight))
            ends[is_forward] = tree.last
            if is_turning(ends[0], ends[1], step_size):
                break
        return sample.evaluation
