"""A descriptive error for a compilation cache directory that is not writable.

This module imports no library, because PyTensor checks that directory while it is imported.
"""

from collections.abc import Iterator
from contextlib import contextmanager

CACHE_HINT = (
    "Before Python starts, set the environment variable "
    "PYTENSOR_FLAGS=base_compiledir=DIRECTORY to a writable directory."
)
# These modules create PyTensor's cache directories.
DIRECTORY_MODULES = ("pytensor.configdefaults", "pytensor.link.numba.cache")


@contextmanager
def explain_unwritable_cache() -> Iterator[None]:
    """Add a hint to an import of PyTensor that fails on its cache directory."""
    try:
        yield
    except (OSError, ValueError) as error:
        import traceback  # At module level it would double the time to import the package.

        frames = traceback.walk_tb(error.__traceback__)
        is_from_pytensor = any(
            frame.f_globals["__name__"] in DIRECTORY_MODULES for frame, _ in frames
        )
        if is_from_pytensor and (isinstance(error, OSError) or "compiledir" in str(error)):
            message = f"The compilation cache is not writable ({error}). {CACHE_HINT}"
            raise PermissionError(message) from None
        raise
