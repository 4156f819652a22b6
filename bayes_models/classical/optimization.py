"""Bounded multistart optimisation of each subject's likelihood or posterior density."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from scipy import stats

from ..data.dataset import Data
from ..errors import ModelError
from ..hierarchy.binding import BoundModel
from ..models.parameters import LINKS, Parameter, Prior
from ..numerics.bfgs import maximize_bfgs
from ..utils.types import BoolArray, FloatArray, IndexArray

BOUND_MARGIN = 1e-6
# Default bounds lie this many subject-level prior SDs from the prior mean.
LOG_HALF_WIDTH = 4
IDENTITY_HALF_WIDTH = 10
FINITE_DIFFERENCE_STEP = 1e-6
CONVERGENCE_TOLERANCE = 1e-8
MAX_ITERATIONS = 400
# An estimate is flagged if the objective at a bound is within this distance of the maximum.
BOUNDARY_TOLERANCE = 1e-4


@runtime_checkable
class FrozenDistribution(Protocol):
    """The methods of a frozen SciPy distribution that a prior needs."""

    def logpdf(self, values: FloatArray, /) -> FloatArray:
        """Return the log density at the constrained `values`."""

    def support(self) -> tuple[float, float]:
        """Return the lower and upper ends of the support."""


def compute_subject_sd(prior: Prior) -> float:
    """Return the marginal SD of one subject's unconstrained value under a hierarchical `prior`."""
    return float(np.hypot(prior.sd, prior.spread))


@dataclass(frozen=True)
class BoxTransform:
    """A map from an unbounded search coordinate `z` to one parameter's bounded range.

    The map is a sine, so that an estimate on a bound is a stationary point. `lower` and `upper`
    are on the log scale for a positive parameter, and are constrained values otherwise.
    """

    parameter: Parameter
    lower: float
    upper: float
    prior: Prior | FrozenDistribution | None

    @classmethod
    def from_parameter(
        cls,
        parameter: Parameter,
        prior: Prior | FrozenDistribution | None,
        bounds: tuple[float, float] | None,
    ) -> BoxTransform:
        """Return the transform onto the intersection of `bounds` and the support of `prior`."""
        name = parameter.name
        half_width = LOG_HALF_WIDTH if parameter.link == "log" else IDENTITY_HALF_WIDTH
        offsets = half_width * compute_subject_sd(parameter.prior) * np.array([-1, 1])
        if parameter.link == "logit":
            default_bounds = (0, 1)
        else:
            default_bounds = LINKS[parameter.link].to_constrained(parameter.prior.mean + offsets)
        lower, upper = default_bounds if bounds is None else bounds
        if isinstance(prior, Prior):
            prior = prior.fill_defaults(parameter.prior)
        elif isinstance(prior, FrozenDistribution):
            lower, upper = np.clip([lower, upper], *prior.support())
        elif prior is not None:
            raise ModelError(
                f"priors=: {name} needs a bm.Prior or a frozen SciPy distribution such as "
                f"stats.gamma(3); got {prior!r}."
            )
        parameter.validate_values([lower, upper], "bounds=")
        if not lower < upper:
            raise ModelError(
                f"bounds= and priors= give {name} an empty range: {lower:g} to {upper:g}."
            )
        if parameter.link == "log":
            lower = lower or min(default_bounds[0], BOUND_MARGIN * upper)
            return cls(parameter, np.log(lower), np.log(upper), prior)
        margin = BOUND_MARGIN * min(1, upper - lower)
        return cls(parameter, lower + margin, upper - margin, prior)

    @property
    def scale(self) -> float:
        """The divisor of `z` for which a unit step is about one between-subject prior SD."""
        unit = 0.25 if self.parameter.link == "logit" else self.parameter.prior.spread
        return (self.upper - self.lower) / 2 / unit

    def to_unconstrained(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the unconstrained values at `z`, and their derivatives with respect to `z`."""
        half_width = (self.upper - self.lower) / 2
        value = self.lower + half_width * (1 + np.sin(z / self.scale))
        derivative = half_width * np.cos(z / self.scale) / self.scale
        if self.parameter.link == "logit":
            return LINKS["logit"].to_unconstrained(value), derivative / (value * (1 - value))
        return value, derivative

    def sample_starts(self, start_count: int, rng: np.random.Generator) -> FloatArray:
        """Draw initial values of `z` from the default prior, replacing those out of bounds."""
        prior = self.parameter.prior
        value = rng.normal(prior.mean, compute_subject_sd(prior), start_count)
        value = LINKS["logit"].to_constrained(value) if self.parameter.link == "logit" else value
        proportion = (value - self.lower) / (self.upper - self.lower)
        is_inside = (proportion > 0) & (proportion < 1)
        proportion = np.where(is_inside, proportion, rng.uniform(size=start_count) ** 2)
        return self.scale * np.arcsin(2 * proportion - 1)

    def compute_log_prior(self, z: FloatArray) -> FloatArray:
        """Return the log prior density at `z`, without a Jacobian term."""
        assert self.prior is not None
        unconstrained, _ = self.to_unconstrained(z)
        if isinstance(self.prior, Prior):
            return stats.norm.logpdf(unconstrained, self.prior.mean, compute_subject_sd(self.prior))
        return self.prior.logpdf(LINKS[self.parameter.link].to_constrained(unconstrained))

    def format_bounds(self) -> str:
        """Return the parameter's name and its constrained bounds."""
        bounds = np.array([self.lower, self.upper])
        # Rounding removes the margin, and adding 0.0 removes the sign of a negative zero.
        lower, upper = np.exp(bounds) if self.parameter.link == "log" else bounds.round(5) + 0.0
        return f"{self.parameter.name} {lower:.3g} to {upper:.3g}"


@dataclass(frozen=True, eq=False)
class PointEstimator:
    """A per-subject optimiser over search coordinates `z` of shape (problem, parameter)."""

    bound_model: BoundModel
    data: Data
    transforms: list[BoxTransform]

    def to_unconstrained(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the unconstrained parameters at `z`, and their elementwise derivatives."""
        columns = map(BoxTransform.to_unconstrained, self.transforms, z.T, strict=True)
        values, derivatives = zip(*columns, strict=True)
        return np.column_stack(values), np.column_stack(derivatives)

    def evaluate_objective(
        self, z: FloatArray, subject_indices: IndexArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log-likelihood plus any log prior of each row of `z`, and its gradient."""
        unconstrained, derivatives = self.to_unconstrained(z)
        values, gradients = self.bound_model.evaluator.compute_gradient(
            unconstrained, self.data.rows, subject_indices
        )
        gradients *= derivatives
        for column, transform in enumerate(self.transforms):
            if transform.prior is not None:
                steps = FINITE_DIFFERENCE_STEP * np.array([[-1], [0], [1]])
                backward, log_prior, forward = transform.compute_log_prior(z[:, column] + steps)
                values += log_prior
                gradients[:, column] += (forward - backward) / (2 * FINITE_DIFFERENCE_STEP)
        return values, gradients

    def maximize_objective(
        self, z: FloatArray, subject_indices: IndexArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return a local maximiser and its objective value for each row of `z`."""

        def evaluate_problems(
            points: FloatArray, problem_indices: IndexArray
        ) -> tuple[FloatArray, FloatArray]:
            return self.evaluate_objective(points, subject_indices[problem_indices])

        return maximize_bfgs(evaluate_problems, z, CONVERGENCE_TOLERANCE, MAX_ITERATIONS)

    def run_multistart(
        self, subject_indices: IndexArray, start_count: int, rng: np.random.Generator
    ) -> FloatArray:
        """Return each subject's best `z` from `start_count` random initial points."""
        problem_count = len(subject_indices) * start_count
        z = np.column_stack(
            [transform.sample_starts(problem_count, rng) for transform in self.transforms]
        )
        z, values = self.maximize_objective(z, subject_indices.repeat(start_count))
        best_starts = values.reshape(-1, start_count).argmax(axis=1)
        best_indices = start_count * np.arange(len(subject_indices)) + best_starts
        # A restart resets the Hessian, in case a non-differentiable point stopped BFGS early.
        z, _ = self.maximize_objective(z[best_indices], subject_indices)
        return z

    def find_boundary_estimates(self, z: FloatArray, values: FloatArray) -> BoolArray:
        """Return a mask of the elements of `z` for which a bound attains the objective `values`."""
        is_at_bound = np.zeros(z.shape, dtype=bool)
        for column, transform in enumerate(self.transforms):
            for sign in (-1, 1):
                boundary_z = z.copy()
                boundary_z[:, column] = sign * transform.scale * np.pi / 2
                boundary_values, _ = self.evaluate_objective(boundary_z, np.arange(len(z)))
                is_at_bound[:, column] |= boundary_values > values - BOUNDARY_TOLERANCE
        return is_at_bound
