"""The PyTensor operation that adds an evaluator's log-likelihood to a PyMC model."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.extending import register_jitable
from pytensor.gradient import DisconnectedType, disconnected_type, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from ...utils.types import FloatArray, IndexArray
from ..evaluator import LikelihoodEvaluator
from ..frozen_source import FrozenSource
from ..modes.gradient import GradientMode
from ..trial_matrix import TrialMatrix


class ValueAndGradientOp(Op):
    """An operation that returns each subject's log-likelihood and its gradient."""

    def make_node(self, *inputs: pt.TensorLike) -> Apply:
        return Apply(self, list(map(pt.as_tensor, inputs)), [pt.dvector(), pt.dmatrix()])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[index == 0] * 2 for index in range(len(node.inputs))]

    def pullback(self, inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
        disconnected = [disconnected_type() for _ in inputs[1:]]
        if not isinstance(cotangents[1].type, DisconnectedType):
            undefined = grad_not_implemented(self, 0, inputs[0], "no second derivatives")
            return [undefined, *disconnected]
        return [cotangents[0][:, None] * outputs[1], *disconnected]


class LogLikelihoodOp(ValueAndGradientOp):
    """An operation that calls the driver of `source` in the gradient mode `mode`."""

    __props__ = ("key",)

    def __init__(self, source: FrozenSource, mode: GradientMode) -> None:
        self.source = source
        self.mode = mode
        self.key = mode.get_cache_key(source)

    def __str__(self) -> str:
        return f"LogLikelihood({self.source.function.__name__})"

    def build_function(self) -> Callable:
        """Return a function that validates the parameters' shape and calls the driver."""
        driver = self.mode.get_driver(self.source)

        def call_driver(unconstrained: FloatArray, *arrays: np.ndarray) -> tuple:
            return driver(validate_parameter_shape(unconstrained, arrays), *arrays)

        return call_driver

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Sequence[list]) -> None:
        outputs[0][0], outputs[1][0] = self.build_function()(*inputs)


@register_jitable
def validate_parameter_shape(unconstrained: FloatArray, arrays: tuple) -> FloatArray:
    """Return `unconstrained` in C order. `arrays` has the inputs of `build_log_likelihood`."""
    free = arrays[0]
    subject_indices = arrays[4]
    if unconstrained.shape != (len(subject_indices), len(free)):
        raise ValueError("the likelihood needs one row of parameters for each subject")
    return np.ascontiguousarray(unconstrained)


@register_funcify_and_cache_key(LogLikelihoodOp)
def compile_log_likelihood(
    op: LogLikelihoodOp, node: Apply, **options: object
) -> tuple[Callable, str]:
    return numba_njit(op.build_function()), f"{op.key}_op"


def build_log_likelihood(
    evaluator: LikelihoodEvaluator,
    trial_matrix: TrialMatrix,
    unconstrained: pt.TensorVariable,
    subject_indices: IndexArray,
) -> pt.TensorVariable:
    """Return the log-likelihood of each subject in `subject_indices`, as a PyTensor vector.

    `unconstrained` has shape (len(subject_indices), free parameter count).
    """
    arrays = {
        "free": evaluator.free,
        "links": evaluator.links,
        "fixed": evaluator.fixed,
        "constants": evaluator.constants,
        "subject_indices": trial_matrix.resolve_subject_indices(subject_indices),
        "trials": trial_matrix.values,
        "starts": trial_matrix.starts,
    }
    # Shared variables, unlike constants, keep the compiled graph independent of the data.
    inputs = [pytensor.shared(array, name=name, borrow=True) for name, array in arrays.items()]
    return LogLikelihoodOp(evaluator.source, evaluator.gradient_mode)(unconstrained, *inputs)[0]
