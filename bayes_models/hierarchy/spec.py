"""The description of a hierarchical model: its data, likelihoods, priors and design."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ..data.dataset import Data
from ..data.groups import Groups
from ..data.joint import JointData
from ..models.parameter_set import ParameterSet, compute_column_slices
from ..models.parameters import Parameter
from ..utils.types import FloatArray, IndexArray
from .binding import BoundModel
from .correlations import Correlations
from .design.effects import Effects
from .design.regression import Regression
from .likelihood import LikelihoodTerm, MixtureComponent, TaskBlock
from .population import PopulationDraws

# This is the SD of the log ratio of a group's between-subject SD to the pooled one. The SDs of two
# groups are then within a factor of 3 of each other with probability .95.
SPREAD_VARIATION = 0.4
SPREAD_NOTE = (
    "Each group's spread is the pooled spread times a log-normal factor "
    f"(log SD {SPREAD_VARIATION}, centred over the groups)."
)


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A model in which each subject's parameters are normal, given the subject's group."""

    bound_models: Mapping[str, BoundModel]  # by task label
    quantities: ParameterSet  # of all models, with the effective priors
    data: JointData
    groups: Groups
    effects: Effects
    correlations: Correlations
    ignored_subjects: tuple[int, ...] = ()  # indices of the subjects whose likelihood is omitted

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.quantities.free

    def get_prior_values(self, field: Literal["mean", "sd", "spread"]) -> FloatArray:
        """Return the `field` of each parameter's prior."""
        return np.array([getattr(x.prior, field) for x in self.parameters], dtype=float)

    @cached_property
    def regression(self) -> Regression:
        return Regression.from_effects(self.parameters, self.groups, self.effects)

    @cached_property
    def task_blocks(self) -> list[TaskBlock]:
        slices = compute_column_slices(self.bound_models.values())
        return [
            TaskBlock(
                label, self.bound_models[label], data, self.get_subject_indices(data), columns
            )
            for (label, data), columns in zip(self.data.parts.items(), slices, strict=True)
        ]

    def with_parts(self, parts: Mapping[str, Data]) -> Hierarchy:
        """Return a copy in which `parts` replaces each task's data."""
        return replace(self, data=replace(self.data, parts=parts))

    def get_subject_indices(self, data: Data) -> IndexArray:
        """Return the index of each subject of `data` among the subjects of all tasks."""
        return self.data.subjects.index.get_indexer(data.subjects.index)

    def _create_term(
        self, bound_model: BoundModel, block: TaskBlock, columns: slice
    ) -> LikelihoodTerm:
        row_indices = np.full(len(self.data.subjects), -1)
        row_indices[block.subject_indices] = np.arange(len(block.subject_indices))
        row_indices[list(self.ignored_subjects)] = -1
        return LikelihoodTerm(bound_model, block.data.rows, columns, row_indices)

    @cached_property
    def components(self) -> list[MixtureComponent]:
        """The components of a mixture, or else one component with a term for each task."""
        block = self.task_blocks[0]
        if members := block.bound_model.members:
            slices = compute_column_slices(members.values())
            return [
                MixtureComponent(columns, (self._create_term(member, block, slice(None)),))
                for member, columns in zip(members.values(), slices, strict=True)
            ]
        terms = tuple(self._create_term(x.bound_model, x, x.columns) for x in self.task_blocks)
        return [MixtureComponent(slice(0, len(self.parameters)), terms)]

    @property
    def component_names(self) -> list[str]:
        """The names of a mixture's components; empty for any other model."""
        return list(self.task_blocks[0].bound_model.members)

    @property
    def is_mixture(self) -> bool:
        return bool(self.component_names)

    @property
    def metropolis_columns(self) -> IndexArray:
        """The indices of the parameters along which the likelihood has spikes."""
        terms = [term for component in self.components for term in component.terms]
        masks = [term.bound_model.is_metropolis_parameter for term in terms]
        return np.flatnonzero(np.concatenate(masks))

    def make_population(self, values: Mapping[str, FloatArray]) -> PopulationDraws:
        """Return the hyperparameter draws `values` with the design of this hierarchy."""
        return PopulationDraws(values, self.groups, self.effects, self.correlations)
