"""Atomic writes, and errors for files that cannot be read or written."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeGuard


def validate_file_target(path: Path) -> None:
    """Raise an `OSError` if `path` exists and is not a regular file."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory. Pass the path of a file.")
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is a device or a pipe. Pass the path of a regular file.")


def is_replaceable_path(
    destination: object, suffixes: tuple[str, ...]
) -> TypeGuard[str | os.PathLike]:
    """Return whether `destination` is a local path, new or a regular file, with one of `suffixes`.

    pandas infers compression and file formats from other suffixes, which a temporary file lacks.
    """
    if not isinstance(destination, str | os.PathLike) or "://" in str(destination):
        return False
    path = Path(destination).expanduser()
    return path.suffix.lower() in suffixes and (path.is_file() or not path.exists())


@contextmanager
def write_atomically(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` once it is complete and on disk."""
    target = Path(path).expanduser().resolve()
    validate_file_target(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        # The mode is set before writing, so that a private file is never readable by other users.
        temporary_path.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666)
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:
            raise
        # The original error names the temporary file or no file, so report `target` instead.
        raise OSError(error.errno, error.strerror, str(target)) from error


def validate_output_directory(directory: Path) -> None:
    """Raise OSError unless files can be written in `directory`, without creating it."""
    candidates = [directory, *directory.absolute().parents]
    existing_path = next(path for path in candidates if path.exists(follow_symlinks=False))
    try:
        with tempfile.TemporaryFile(dir=existing_path, buffering=0) as file:
            file.write(b"0")
    except OSError as error:
        raise OSError(
            f"Cannot write to the output directory {directory} ({existing_path}: "
            f"{error.strerror}). Choose another directory."
        ) from error


def describe_access_error(path: Path, error: OSError) -> OSError:
    """Return an error of the same errno with a hint for the unreadable `path`."""
    is_denied = error.errno in (errno.EACCES, errno.EPERM, errno.EAGAIN, errno.EBUSY)
    hint = (
        "Close it in any program that has locked it, and check that you have read permission"
        if is_denied
        else "Check that its drive is available"
    )
    return OSError(error.errno, f"Cannot read the file ({error.strerror}). {hint}", str(path))
