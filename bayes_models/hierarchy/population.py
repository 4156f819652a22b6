"""Draws of the hyperparameters, and the distribution of subjects that they define."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.groups import Groups
from ..utils.types import FloatArray, IndexArray
from .correlations import Correlations
from .design.effects import Effects
from .subject_parameters import Selector, SubjectParameters

VARIABLES = ("group_mean", "group_spread", "pooled_spread", "effect", "correlation", "frequency")


@dataclass(frozen=True, eq=False)
class PopulationDraws:
    """Draws of those of `VARIABLES` that a model has. Indexing selects draws."""

    values: Mapping[str, FloatArray]  # each (draw, ...)
    groups: Groups
    effects: Effects
    correlations: Correlations

    def __len__(self) -> int:
        return len(self.values["group_mean"])

    def __getitem__(self, draws: Selector) -> PopulationDraws:
        return replace(self, values={name: x[draws] for name, x in self.values.items()})

    @cached_property
    def correlation(self) -> FloatArray:
        """The correlation matrices, of shape (draw, group or 1, parameter, parameter)."""
        pair_values = self.values.get("correlation", np.empty((len(self), 0)))
        if not self.correlations.by_group:
            pair_values = pair_values[:, None]
        return self.correlations.build_matrices(pair_values)

    @cached_property
    def cholesky(self) -> FloatArray:
        """The Cholesky factors of the covariance, of shape (draw, group, parameter, parameter)."""
        return self.compute_cholesky(np.arange(len(self.correlations.names)))

    def compute_cholesky(self, columns: IndexArray | list[int]) -> FloatArray:
        """Return the Cholesky factors of the covariance of the parameters `columns`."""
        cholesky = np.linalg.cholesky(self.correlation[..., columns, :][..., columns])
        return self.values["group_spread"][..., columns, None] * cholesky

    @cached_property
    def _precision_cache(self) -> dict[tuple[int, ...], tuple[FloatArray, FloatArray]]:
        return {}

    def compute_precision(
        self, group_index: int, columns: IndexArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each draw's precision of `columns` in one group, and the log normaliser."""
        if (key := (group_index, *columns)) not in self._precision_cache:
            cholesky = self.compute_cholesky(columns)[:, group_index]
            inverse = np.linalg.inv(cholesky)
            diagonal = np.diagonal(cholesky, axis1=1, axis2=2)
            log_normalizer = -np.log(np.sqrt(2 * np.pi) * diagonal).sum(axis=1)
            self._precision_cache[key] = (inverse.mT @ inverse, log_normalizer)
        return self._precision_cache[key]

    @cached_property
    def log_frequency(self) -> FloatArray:
        """The log probability of each component, of shape (draw, group, component)."""
        single_component = np.ones((len(self), len(self.groups.labels), 1))
        return np.log(self.values.get("frequency", single_component))

    def compute_subject_means(self, subject_indices: Selector = slice(None)) -> FloatArray:
        """Return the prior means of `subject_indices`, of shape (draw, subject, parameter)."""
        means = self.values["group_mean"][:, self.groups.group_indices[subject_indices]]
        for column, name in enumerate(self.correlations.names):
            if len(term_indices := self.effects.get_term_indices(name)):
                design = self.effects.design[subject_indices][:, term_indices]
                means[..., column] = self.values["effect"][:, term_indices] @ design.T
        return means

    def without_covariates(self) -> PopulationDraws:
        """Return a copy in which each subject's prior mean is the group mean."""
        return replace(self, effects=Effects())

    def sample_subjects(self, generator: np.random.Generator) -> SubjectParameters:
        """Draw a new subject with the group and covariates of each subject, for each draw."""
        means = self.compute_subject_means()
        group_indices = self.groups.group_indices
        offsets = generator.normal(size=means.shape)
        values = means + np.matvec(self.cholesky[:, group_indices], offsets)
        if "frequency" not in self.values:
            return SubjectParameters.from_single_component(values)
        logits = self.log_frequency[:, group_indices]
        component = np.argmax(logits + generator.gumbel(size=logits.shape), axis=-1)
        return SubjectParameters(values, component)
