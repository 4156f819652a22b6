"""Compilation of entry points into PyTensor's on-disk cache."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import numba
from numba.core.dispatcher import Dispatcher

from ..utils.cache_errors import explain_unwritable_cache

with explain_unwritable_cache():
    import pytensor
    from pytensor.link.numba.cache import compile_numba_function_src

    from .cache_files import install_cache_format

install_cache_format()


def compile_cached(
    source: str, name: str, scope: dict, key: str | None, **options: object
) -> Dispatcher:
    """Return function `name` of `source`, which compiles at its first call and releases the GIL.

    `scope` has its globals and `options` are passed to Numba. The machine code is cached under
    `key`, unless that is None. Numba's default key, a file's modification time, misses edits to
    helpers.
    """
    entry = compile_numba_function_src(source, name, scope | {"__name__": __name__}, cache_key=key)
    use_cache = key is not None and pytensor.config.numba__cache
    options = {"nogil": True} | options
    return numba.njit(entry, no_cfunc_wrapper=True, cache=use_cache, **options)


@contextmanager
def disable_gc() -> Iterator[None]:
    """Disable the garbage collector, which takes about 5% of a compilation and frees little."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
