"""Storage of machine code in PyTensor's cache directory, with one checksummed file per entry.

Numba's format has an index that maps each signature and CPU to a numbered data file. It has no
checksum, so a corrupt file raises an error or is executed. It has no lock, so concurrent processes
can choose the same number, and one then executes code for another signature or CPU.
"""

import hashlib
import pickle
import warnings
from functools import cache
from pathlib import Path

import numba
from numba.core import caching, serialize
from numba.core.caching import IndexDataCacheFile
from pytensor.link.numba.cache import NUMBA_CACHE_PATH

from ..utils.atomic_write import write_atomically
from ..utils.cache_errors import CACHE_HINT

CHECKSUM_SIZE = hashlib.sha256().digest_size


class ChecksummedCacheFile:
    """The entries of one function, with the interface of Numba's `IndexDataCacheFile`.

    Numba's `key` holds the signature, the CPU's name and features, and a hash of the bytecode.
    """

    def __init__(self, cache_path: str | Path, filename_base: str, source_stamp: object) -> None:
        self.directory = Path(cache_path)
        self.filename_base = filename_base
        self.source_stamp = source_stamp

    def get_path(self, key: tuple) -> Path:
        identity = repr((numba.__version__, self.source_stamp, key)).encode()
        digest = hashlib.sha256(identity).hexdigest()[:20]
        return self.directory / f"{self.filename_base}.{digest}.nbc"

    def load(self, key: tuple) -> object | None:
        """Return the entry for `key`, or None if it is missing or corrupt."""
        path = self.get_path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        payload = content[CHECKSUM_SIZE:]
        if content[:CHECKSUM_SIZE] != compute_checksum(path, payload):
            return None
        saved_key, data = pickle.loads(payload)
        return data if saved_key == key else None

    def save(self, key: tuple, data: object) -> None:
        """Write `data` atomically as the entry for `key`, and warn if the write fails."""
        path = self.get_path(key)
        payload = serialize.dumps((key, data))
        try:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(compute_checksum(path, payload) + payload)
        except OSError as error:
            warn_unwritable(self.directory, error.strerror or str(error))

    def flush(self) -> None:
        for path in self.directory.glob(f"{self.filename_base}.*.nbc"):
            path.unlink(missing_ok=True)


def compute_checksum(path: Path, payload: bytes) -> bytes:
    """Hash `payload` with the name of `path`, so that it is invalid under another file name."""
    return hashlib.sha256(path.name.encode() + payload).digest()


@cache  # Numba resets the warning registry, so the default filter would repeat the warning.
def warn_unwritable(directory: Path, reason: str) -> None:
    warnings.warn(
        f"Compiled code cannot be saved in {directory} ({reason}), so every process compiles it "
        f"again. {CACHE_HINT}",
        RuntimeWarning,
        stacklevel=1,
    )


def open_cache_file(
    cache_path: str | Path, filename_base: str, source_stamp: object
) -> ChecksummedCacheFile | IndexDataCacheFile:
    """Return the storage of a cached function. Other libraries' directories keep Numba's format."""
    is_pytensor_cache = Path(cache_path) == NUMBA_CACHE_PATH
    storage = ChecksummedCacheFile if is_pytensor_cache else IndexDataCacheFile
    return storage(cache_path, filename_base, source_stamp)


def install_cache_format() -> None:
    """Replace Numba's storage class: PyTensor creates its operations' caches, and has no hook."""
    caching.IndexDataCacheFile = open_cache_file
