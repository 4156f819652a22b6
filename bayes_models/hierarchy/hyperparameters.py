"""The hyperpriors of the PyMC model, evaluated at batches of unconstrained positions."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile import Mode
from pytensor.graph import vectorize_graph
from pytensor.tensor import TensorVariable

from ..utils.types import FloatArray
from .population import VARIABLES, PopulationDraws
from .pymc_model import add_hyperpriors, create_empty_model
from .spec import Hierarchy

type BatchedFunction = Callable[[FloatArray], list[FloatArray]]

# For a few passes over the draws, compilation would take longer than evaluation in NumPy.
NUMPY_MODE = Mode("py", None)
MAX_CHUNK_ELEMENTS = 2**22


class VariableLayout(NamedTuple):
    """The `indices` of a free variable in a flat position, and its unconstrained `shape`."""

    name: str
    indices: slice
    shape: tuple[int, ...]


def compute_layout(model: pm.Model) -> list[VariableLayout]:
    """Return the layout of each free variable of `model`, in the order of definition."""
    shapes = model.eval_rv_shapes()
    layout = []
    start = 0
    for variable in model.free_RVs:
        shape = tuple(map(int, shapes[model.rvs_to_values[variable].name]))
        stop = start + math.prod(shape)
        layout.append(VariableLayout(variable.name, slice(start, stop), shape))
        start = stop
    return layout


class HyperparameterModel:
    """The population-level variables, which are the leading coordinates of a sampled position."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self.hierarchy = hierarchy
        with create_empty_model(hierarchy) as self.model:
            self.tensors = add_hyperpriors(hierarchy)
        self.names = [name for name in VARIABLES if name in self.model.named_vars]

    @cached_property
    def layout(self) -> list[VariableLayout]:
        return compute_layout(self.model)

    @property
    def size(self) -> int:
        """The length of a position."""
        return self.layout[-1].indices.stop

    def _vectorize_outputs(self, outputs: list[TensorVariable]) -> BatchedFunction:
        batches = {x: pt.tensor(shape=(None, *x.type.shape)) for x in self.model.value_vars}
        function = pytensor.function(
            list(batches.values()),
            vectorize_graph(outputs, batches),
            NUMPY_MODE,
            on_unused_input="ignore",
        )

        def evaluate_outputs(positions: FloatArray) -> list[FloatArray]:
            element_count = len(positions) * self.hierarchy.regression.design.size
            chunk_count = min(1 + element_count // MAX_CHUNK_ELEMENTS, len(positions))
            results = [
                function(*(chunk[:, x.indices].reshape(-1, *x.shape) for x in self.layout))
                for chunk in np.array_split(positions, chunk_count)
            ]
            return list(map(np.concatenate, zip(*results, strict=True)))

        return evaluate_outputs

    @cached_property
    def _value_function(self) -> BatchedFunction:
        variables = [self.model[name] for name in self.names]
        return self._vectorize_outputs(self.model.replace_rvs_by_values(variables))

    @cached_property
    def _log_prior_function(self) -> BatchedFunction:
        return self._vectorize_outputs([self.model.logp(jacobian=x) for x in (False, True)])

    def compute_log_priors(self, positions: FloatArray) -> list[FloatArray]:
        """Return the log prior at each row of `positions`, without and with the Jacobian."""
        return self._log_prior_function(positions)

    def _create_population(self, arrays: list[FloatArray]) -> PopulationDraws:
        return self.hierarchy.make_population(dict(zip(self.names, arrays, strict=True)))

    def compute_population(self, positions: FloatArray) -> PopulationDraws:
        """Return the hyperparameters at `positions`, of shape (draw, size)."""
        return self._create_population(self._value_function(positions))

    def sample_prior(self, draw_count: int, generator: np.random.Generator) -> PopulationDraws:
        """Return `draw_count` draws from the hyperpriors."""
        variables = [self.model[name] for name in self.names]
        arrays = pm.draw(variables, draw_count, random_seed=generator, mode="FAST_COMPILE")
        if draw_count == 1:  # PyMC omits the draw axis.
            arrays = [array[None] for array in arrays]
        return self._create_population(arrays)
