"""The prior means of all subjects and parameters, as one linear model.

A parameter without a formula has a mean for each group. One with a formula has an intercept at the
mean of the predictors, and coefficients on an orthonormal basis of its other terms. Their prior is
then independent of the terms' units and coding, and they are uncorrelated for the sampler.
"""

from dataclasses import dataclass

import numpy as np

from ...data.groups import Groups
from ...models.parameters import Parameter
from ...utils.types import FloatArray
from .effects import Effects

REGRESSION_PRIOR_NOTE = (
    "A formula's intercept has the prior of a group mean. Its other terms are made orthonormal, "
    "and each of p of them is Normal(0, sd / √max(p, 2))."
)


@dataclass(frozen=True, eq=False)
class Regression:
    """The stacked design matrices and coefficient priors of several parameters."""

    design: FloatArray  # (subject, coefficient)
    assignment: FloatArray  # (coefficient, parameter); one-hot
    prior_mean: FloatArray  # (coefficient,)
    prior_sd: FloatArray  # (coefficient,)
    to_effects: FloatArray  # (coefficient, term); converts to the units of the predictors

    @classmethod
    def from_effects(
        cls, parameters: tuple[Parameter, ...], groups: Groups, effects: Effects
    ) -> Regression:
        """Stack the regression of each of `parameters` on its `effects`, or else on `groups`."""
        blocks = [
            build_parameter_regression(parameter, one_hot, groups, effects)
            for parameter, one_hot in zip(parameters, np.eye(len(parameters)), strict=True)
        ]
        return cls(
            design=np.ascontiguousarray(np.hstack([block.design for block in blocks])),
            assignment=np.concatenate([block.assignment for block in blocks]),
            prior_mean=np.concatenate([block.prior_mean for block in blocks]),
            prior_sd=np.concatenate([block.prior_sd for block in blocks]),
            to_effects=np.concatenate([block.to_effects for block in blocks]),
        )

    def compute_means(self, coefficients: FloatArray) -> FloatArray:
        """Return the means that `coefficients` give, of shape (subject, parameter)."""
        return (self.design * coefficients) @ self.assignment

    def estimate_coefficients(self, values: FloatArray, precision: FloatArray) -> FloatArray:
        """Return the MAP estimate from `values` with `precision`, both (subject, parameter)."""
        weighted_design = self.design * (precision @ self.assignment.T)
        gram = weighted_design.T @ self.design * (self.assignment @ self.assignment.T)
        moments = np.sum(weighted_design * (values @ self.assignment.T), axis=0)
        prior_precision = self.prior_sd**-2
        return np.linalg.solve(
            gram + np.diag(prior_precision), moments + prior_precision * self.prior_mean
        )


def build_parameter_regression(
    parameter: Parameter, one_hot: FloatArray, groups: Groups, effects: Effects
) -> Regression:
    """Return the regression of one `parameter`, whose column among all is marked by `one_hot`."""
    term_indices = effects.get_term_indices(parameter.name)
    coefficient_count = len(term_indices) or len(groups.labels)
    to_effects = np.zeros((coefficient_count, len(effects.terms)))
    mean = np.full(coefficient_count, float(parameter.prior.mean))
    sd = np.full(coefficient_count, float(parameter.prior.sd))
    if len(term_indices):
        scale = np.sqrt(len(groups.group_indices))
        basis, triangle = np.linalg.qr(effects.design[:, term_indices] / scale)
        signs = np.sign(np.diag(triangle))
        design = basis * signs * scale
        to_effects[:, term_indices] = np.linalg.inv(triangle * signs[:, None]).T
        mean[1:] = 0
        sd[1:] /= np.sqrt(max(coefficient_count - 1, 2))
    else:
        design = np.eye(coefficient_count)[groups.group_indices]
    return Regression(design, np.tile(one_hot, (coefficient_count, 1)), mean, sd, to_effects)
