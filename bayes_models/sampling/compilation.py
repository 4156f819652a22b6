"""Compilation of the sampler's PyTensor graph and Numba routines, with caching on disk."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numba
import pytensor
from numba.core.dispatcher import Dispatcher

from ..kernel.cache import compile_cached
from ..kernel.frozen_source import describe_toolchain

# isort: split
# These imports follow `kernel.cache`, which explains their failure on an unwritable directory.
from pytensor.compile import Mode, get_mode
from pytensor.graph import FunctionGraph, clone_replace, rewrite_graph
from pytensor.graph.basic import equal_computations
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key
from pytensor.link.numba.linker import NumbaLinker
from pytensor.tensor import TensorVariable

type GraphFunction = Callable[..., tuple]

# Reassociation lets sums over particles vectorise. NaN and infinity keep their meaning.
ROUTINE_OPTIONS: dict[str, object] = {"error_model": "numpy", "fastmath": {"contract", "reassoc"}}
compile_helper = numba.njit(**ROUTINE_OPTIONS, no_cpython_wrapper=True, no_cfunc_wrapper=True)
TOOLCHAIN = repr(describe_toolchain())


def make_routine(function: Callable) -> Dispatcher:
    """Decorate `function`, which takes C-contiguous arrays, for cached compilation."""
    name = function.__name__
    source = inspect.getsource(function).removeprefix("@make_routine\n")
    # A routine may call helpers in its module, which TOOLCHAIN does not cover.
    module_source = Path(inspect.getfile(function)).read_bytes()
    key = hashlib.sha256(f"{TOOLCHAIN}{ROUTINE_OPTIONS}{name}".encode() + module_source).hexdigest()
    return compile_cached(source, name, function.__globals__, key, **ROUTINE_OPTIONS)


class DirectLinker(NumbaLinker):
    """A linker that omits the wrapper which would be optimised again, and keeps the GIL."""

    def fgraph_convert(self, fgraph: FunctionGraph, **options: object) -> tuple[Dispatcher, str]:
        return numba_funcify_and_cache_key(fgraph, **options)

    def jit_compile(self, function_and_key: tuple[Dispatcher, str]) -> GraphFunction:
        function, key = function_and_key
        graph = function.py_func
        # The graph takes microseconds, which is less than a transfer of the GIL.
        source = inspect.getsource(graph)
        return compile_cached(source, graph.__name__, graph.__globals__, key, nogil=False)


class CompiledGraph(NamedTuple):
    """An entry of the in-memory cache of compiled graphs."""

    inputs: list[TensorVariable]
    outputs: list[TensorVariable]
    function: GraphFunction

    def is_equivalent(self, inputs: list[TensorVariable], outputs: list[TensorVariable]) -> bool:
        """Return whether the graph from `inputs` to `outputs` equals this one."""
        if [x.type for x in inputs + outputs] != [x.type for x in self.inputs + self.outputs]:
            return False
        return equal_computations(outputs, self.outputs, inputs, self.inputs)


_compiled_graphs: list[CompiledGraph] = []


def compile_graph(
    inputs: list[TensorVariable], outputs: list[TensorVariable], variable_count: int
) -> GraphFunction:
    """Compile `outputs` and the gradient of the first, or reuse the function of an equal graph.

    The gradient is with respect to the first `variable_count` of `inputs`.
    """
    for graph in _compiled_graphs:
        if graph.is_equivalent(inputs, outputs):
            return graph.function
    # Rewriting is in place, and the cache needs the original outputs for comparison.
    rewritten = rewrite_graph(
        clone_replace(outputs), include=["canonicalize", "local_remove_check_parameter"]
    )
    mode = Mode(DirectLinker(), get_mode("NUMBA").provided_optimizer)
    results = [*rewritten[1:], *pytensor.grad(rewritten[0], inputs[:variable_count])]
    function = pytensor.function(inputs, results, mode, on_unused_input="ignore").vm.jit_fn
    _compiled_graphs.append(CompiledGraph(inputs, outputs, function))
    return function
