"""The posterior as the sampler evaluates it: the priors of the PyMC model, and the likelihood."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import graph_inputs, graph_replace

from ..hierarchy.hyperparameters import HyperparameterModel
from ..hierarchy.likelihood import LikelihoodTerm
from ..hierarchy.spec import Hierarchy
from ..kernel.cache import disable_gc
from ..utils.types import FloatArray, IndexArray
from .compilation import compile_graph

# With fewer trials, single precision would save less time than it takes to calibrate and compile.
MIN_SINGLE_PRECISION_TRIALS = 5_000


class Population(NamedTuple):
    """The subjects' prior at one position, or the gradient of a function with respect to it."""

    means: FloatArray  # (group, parameter), or (subject, parameter) with regression terms
    cholesky: FloatArray  # (group, parameter, parameter), of the covariance
    log_frequency: FloatArray  # (group, component)


class State(NamedTuple):
    """The state of a chain."""

    position: FloatArray  # the hyperparameters, in the unconstrained coordinates of PyMC
    subjects: FloatArray  # (subject, parameter)
    components: IndexArray  # (subject,)


@dataclass(frozen=True, eq=False)
class Block:
    """A likelihood term, which depends on the parameters `columns` alone."""

    term: LikelihoodTerm
    component_index: int
    columns: slice

    def compute_batches(self, points: FloatArray, subject_indices: IndexArray) -> FloatArray:
        """Return the log-likelihoods of `points`, of shape (row, parameter, particle).

        A subject in `subject_indices` who lacks the task has 0.
        """
        has_task = self.term.row_indices[subject_indices] >= 0
        if has_task.all():
            is_large = len(self.term.rows) >= MIN_SINGLE_PRECISION_TRIALS
            return self.term.compute_batches(points, subject_indices, single_precision=is_large)
        values = np.zeros(points[:, 0].shape)
        if has_task.any():
            values[has_task] = self.compute_batches(points[has_task], subject_indices[has_task])
        return values


class Target:
    """The hyperpriors of `hierarchy` as one compiled function, and its likelihood's blocks."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self.hierarchy = hierarchy
        self.hyperparameters = HyperparameterModel(hierarchy)
        self.layout = {variable.name: variable for variable in self.hyperparameters.layout}
        self.spreads = self.layout["pooled_spread"].indices
        self.group_indices = hierarchy.groups.group_indices
        self.subject_indices = np.arange(len(self.group_indices))
        self.mean_indices = self.subject_indices if hierarchy.effects.terms else self.group_indices
        columns = range(len(hierarchy.parameters))
        self.blocks = []
        # This holds the log-likelihood of a component without parameters, and 0 for the others.
        self.constant_terms = np.zeros((len(self.subject_indices), len(hierarchy.components)))
        for index, component in enumerate(hierarchy.components):
            for term in component.terms:
                if selected := columns[component.columns][term.columns]:
                    self.blocks.append(Block(term, index, slice(selected.start, selected.stop)))
                else:
                    rows = term.subject_indices
                    no_parameters = np.empty((len(rows), 0))
                    self.constant_terms[rows, index] = term.compute_log_likelihood(
                        no_parameters, rows
                    )
        bounds = [columns[component.columns].start for component in hierarchy.components]
        self.component_bounds = np.array([*bounds, len(columns)])
        self.column_components = np.arange(len(bounds)).repeat(np.diff(self.component_bounds))
        self.has_spikes = np.isin(columns, hierarchy.metropolis_columns)
        self.is_uncorrelated = ~np.isin(columns, hierarchy.correlations.pair_indices)
        self._compile_function()

    def _compile_function(self) -> None:
        model = self.hyperparameters.model
        means, sds, cholesky, frequency = self.hyperparameters.tensors
        # Operations on constant or unused outputs would take seconds to compile.
        outputs = [means, sds if cholesky is None else sds[..., None] * cholesky]
        outputs += [] if frequency is None else [pt.log(frequency)]
        outputs = model.replace_rvs_by_values(outputs)
        cotangents = [output.type() for output in outputs]
        log_prior = model.logp()
        total = pt.add(
            log_prior, *((x * y).sum() for x, y in zip(outputs, cotangents, strict=True))
        )
        shared = [value for value in graph_inputs([total]) if isinstance(value, SharedVariable)]
        inputs = {value: value.type() for value in shared}
        self._data = [np.require(x.get_value(borrow=True), None, ["C", "W"]) for x in shared]
        self._is_diagonal = cholesky is None
        group_count = len(self.hierarchy.groups.labels)
        self._identity = np.eye(len(self.hierarchy.parameters))
        self._zeros = Population(
            np.zeros((self.mean_indices.max() + 1, len(self._identity))),
            np.zeros((group_count, *self._identity.shape)),
            np.zeros((group_count, len(self.hierarchy.components))),
        )
        self._output_count = len(outputs)
        # With fastmath, fresh and cached code round sums differently, which changes the draws.
        with pytensor.config.change_flags(numba__fastmath=False), disable_gc():
            self._function = compile_graph(
                [*model.value_vars, *cotangents, *inputs.values()],
                graph_replace([total, log_prior, *outputs], inputs),
                len(model.value_vars),
            )
            self.compute_population(np.ones(self.hyperparameters.size))  # Numba compiles here.

    def _run_function(self, position: FloatArray, cotangents: Population) -> tuple:
        values = [position[x.indices].reshape(x.shape) for x in self.layout.values()]
        scale = cotangents.cholesky
        scale = scale.diagonal(0, 1, 2).copy() if self._is_diagonal else scale
        arrays = (cotangents.means, scale, cotangents.log_frequency)[: self._output_count]
        return self._function(*values, *arrays, *self._data)

    def compute_population(self, position: FloatArray) -> Population:
        """Return the subjects' prior at `position`."""
        _, means, scale, *rest = self._run_function(position, self._zeros)
        cholesky = scale[..., None] * self._identity if self._is_diagonal else scale
        log_frequency = rest[0] if self.hierarchy.is_mixture else self._zeros.log_frequency
        return Population(means, cholesky, log_frequency)

    def add_log_prior(
        self, position: FloatArray, log_density: float, gradient: Population
    ) -> tuple[float, FloatArray]:
        """Add the log prior to a function of the population, with `log_density` and `gradient`.

        Return the sum, and its gradient with respect to `position`.
        """
        results = self._run_function(position, gradient)
        total_gradient = np.concatenate(results[1 + self._output_count :], axis=None)
        return log_density + float(results[0]), total_gradient

    def get_moments(self, population: Population) -> tuple[FloatArray, FloatArray]:
        """Return the means and SDs of `population`, each of shape (subject, parameter)."""
        sds = np.sqrt(np.vecdot(population.cholesky, population.cholesky))
        return population.means[self.mean_indices], sds[self.group_indices]

    def find_coordinate_columns(self) -> IndexArray:
        """Return the parameter whose mean or spread each coordinate sets, or -1 for none."""
        columns = np.full(self.hyperparameters.size, -1)
        for name, variable in self.layout.items():
            if name == "regression":
                columns[variable.indices] = self.hierarchy.regression.assignment.argmax(axis=1)
            elif name in ("group_mean", "pooled_spread", "spread_offset"):
                columns[variable.indices] = np.indices(variable.shape)[-1].ravel()
        return columns
