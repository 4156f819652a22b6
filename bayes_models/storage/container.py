"""The netCDF file of a saved fit: its format number, its checksum and its I/O.

HDF5 operates only on an in-memory buffer. On disk it terminates the process after a failed write,
and cannot open a file that another process has locked.
"""

import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import h5py
import xarray as xr

from ..errors import DataError, ModelError
from ..utils.atomic_write import describe_access_error, write_atomically
from ..utils.types import Json
from .dataframe_codec import to_json_value
from .migration import migrate_format_1

FORMAT = 2
FORMAT_KEY = "bayes_models_format"
RECORD_KEY = "bayes_models_record"
CHECKSUM_KEY = "bayes_models_checksum"
CHECKPOINT_KEY = "checkpoint"  # Only the record of an unfinished fit has this key.
CHECKSUM_PREFIX = b"bayes-models-sha256:"
DIGEST_LENGTH = 64
# HDF5 sets the superblock's consistency flags at this offset while the file is open for writing.
OPEN_FLAG_OFFSET = 20
COMPRESSED_GROUP_PREFIXES = ("table_", "coded_")


def locate_digest(content: bytes | bytearray) -> slice:
    """Return the slice of `content` that holds the hexadecimal digest."""
    start = content.index(CHECKSUM_PREFIX) + len(CHECKSUM_PREFIX)
    return slice(start, start + DIGEST_LENGTH)


def compute_digest(content: bytes | bytearray, digest_slice: slice) -> bytes:
    """Hash every byte of the file but the open flag and the digest itself."""
    view = memoryview(content)
    digest = hashlib.sha256(view[:OPEN_FLAG_OFFSET])
    digest.update(view[OPEN_FLAG_OFFSET + 1 : digest_slice.start])
    digest.update(view[digest_slice.stop :])
    return digest.hexdigest().encode()


def write_container(path: str | PathLike, record: Json, groups: dict[str, xr.Dataset]) -> None:
    """Write `record` and `groups` to `path` atomically, with a checksum."""
    # The checksum is the first string written, so no user text precedes its prefix.
    attributes = {
        CHECKSUM_KEY: CHECKSUM_PREFIX.decode() + "0" * DIGEST_LENGTH,
        FORMAT_KEY: FORMAT,
        RECORD_KEY: json.dumps(record, default=to_json_value),
    }
    encoding = {
        f"/{name}": {
            variable: {"fletcher32": True, "zlib": name.startswith(COMPRESSED_GROUP_PREFIXES)}
            for variable in group.data_vars
        }
        for name, group in groups.items()
    }
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes)} | groups)
    content = bytearray(tree.to_netcdf(engine="h5netcdf", encoding=encoding))
    # HDF5 keeps variable-length strings in its global heap, which has no built-in checksum.
    digest_slice = locate_digest(content)
    content[digest_slice] = compute_digest(content, digest_slice)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_content(path: Path) -> bytes:
    """Return the bytes of `path`, or raise a `DataError` if there is no such file."""
    try:
        return path.read_bytes()
    except FileNotFoundError, IsADirectoryError, NotADirectoryError:
        raise DataError(f"There is no saved fit at {path}. Check the path.") from None
    except OSError as error:
        raise describe_access_error(path, error) from None


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Convert an error in decoding the file `path` to a `DataError`."""
    try:
        yield
    except DataError, ModelError, MemoryError:
        raise
    # HDF5, xarray and json raise unrelated exception types for a corrupt file.
    except Exception as error:
        raise DataError(
            f"{path} is truncated, damaged or not a saved fit ({error!s:.120}). "
            "Copy it again from where it was saved, or fit again."
        ) from error


def parse_container(content: bytes, path: Path) -> tuple[Json, dict[str, xr.Dataset]]:
    """Verify `content`, and return its record in the current format and its netCDF groups."""
    # HDF5 can loop forever on a corrupt heap, so only the format is read before the checksum.
    with h5py.File(io.BytesIO(content)) as file:
        format_number = file.attrs[FORMAT_KEY].item() if FORMAT_KEY in file.attrs else None
    if format_number is None:
        raise DataError(f"{path} was not saved by bayes-models. Try arviz.from_netcdf.")
    if format_number > FORMAT:
        raise DataError(
            f"{path} has the newer format {format_number}. Upgrade bayes-models to open it."
        )
    if format_number > 1:
        digest_slice = locate_digest(content)
        if content[digest_slice] != compute_digest(content, digest_slice):
            raise ValueError("its checksum differs, so it has changed since it was saved")
    tree = xr.load_datatree(content, engine="h5netcdf")
    record = json.loads(tree.attrs[RECORD_KEY])
    if format_number == 1:
        migrate_format_1(record)
    return record, {name: node.to_dataset().drop_encoding() for name, node in tree.children.items()}
