"""Measurement and validation of MAT-files, before a library loads them."""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import DataError
from .limits import TableSize

HEADER_BYTES = 128
TAG_BYTES = 8
SUBSYSTEM_OFFSET = slice(116, 124)
HDF5_VERSIONS = (b"\x00\x02IM", b"\x02\x00MI")
MATRIX_TYPE = 14
COMPRESSED_TYPE = 15
DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
CHAR_CLASS = 4
SPARSE_CLASS = 5
NUMERIC_CLASSES = range(6, 16)
OPAQUE_CLASS = 17
COMPLEX_FLAG = 0x800
# An array of each class starts with this many data elements, and then has only nested arrays.
DATA_ELEMENT_COUNTS = {1: 3, 2: 5, 3: 6, 4: 4, 5: 6, 16: 3, 17: 4} | dict.fromkeys(
    NUMERIC_CLASSES, 4
)
MAX_DIMENSION_WITHOUT_DATA = 2**16


class Variable(NamedTuple):
    """The location of a variable in a file of version 6 or 7."""

    offset: int
    stored_bytes: int
    byte_count: int  # This is the size after decompression, without the tag.
    is_compressed: bool


def read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)


def is_hdf5_matlab(path: Path) -> bool:
    return read_header(path).endswith(HDF5_VERSIONS)


def is_version_4(header: bytes) -> bool:
    return 0 in header[:4]


def has_objects(path: Path) -> bool:
    """Return whether the file has a subsystem, in which MATLAB stores the data of objects."""
    header = read_header(path)
    if not header.endswith(HDF5_VERSIONS):
        return not is_version_4(header) and bool(header[SUBSYSTEM_OFFSET].strip(b"\0 "))
    import h5py

    with h5py.File(path) as file:
        return "#subsystem#" in file


def iter_variables(path: Path, byte_order: str) -> Iterator[Variable]:
    file_bytes = path.stat().st_size
    offset = HEADER_BYTES
    with path.open("rb") as file:
        while offset < file_bytes:
            file.seek(offset)
            tag = file.read(TAG_BYTES).ljust(TAG_BYTES, b"\xff")
            data_type, byte_count = struct.unpack(f"{byte_order}II", tag)
            stored_bytes = TAG_BYTES + byte_count
            if offset + stored_bytes > file_bytes:
                raise EOFError("the last variable is incomplete")
            if data_type == COMPRESSED_TYPE:
                inner_tag = zlib.decompressobj().decompress(file.read(1024), TAG_BYTES)
                _, byte_count = struct.unpack(f"{byte_order}II", inner_tag)
            yield Variable(offset, stored_bytes, byte_count, data_type == COMPRESSED_TYPE)
            offset += stored_bytes


def count_array_cells(content: bytes, start: int, tag: struct.Struct) -> int:
    """Count the numbers in the array whose tag is at `start`, and validate its layout.

    SciPy does not validate the types of data elements, and an invalid one ends the process.
    """
    data_type, byte_count = tag.unpack_from(content, start)
    if data_type != MATRIX_TYPE:
        raise ValueError(f"an array has the invalid type {data_type}")
    position = start + TAG_BYTES
    stop = min(position + byte_count, len(content))
    if not byte_count:
        return 0
    flags, _ = tag.unpack_from(content, position + TAG_BYTES)
    array_class = flags & 0xFF
    if array_class not in DATA_ELEMENT_COUNTS:
        raise ValueError(f"an array has the invalid class {array_class}")
    is_numeric = array_class in NUMERIC_CLASSES
    is_complex = bool(flags & COMPLEX_FLAG) and (is_numeric or array_class == SPARSE_CLASS)
    size = 0
    for index in range(DATA_ELEMENT_COUNTS[array_class] + is_complex):
        data_type, data_bytes = tag.unpack_from(content, position)
        if data_type >> 16:  # A small element has its size in its type, and its data in its tag.
            data_type &= 0xFFFF
            data_bytes = 0
        if data_type not in DATA_TYPES or position >= stop:
            raise ValueError(f"a data element has the invalid type {data_type}")
        if index == 1 and array_class not in (SPARSE_CLASS, OPAQUE_CLASS):
            shape_format = f"{tag.format[0]}{data_bytes // 4}I"
            size = math.prod(struct.unpack_from(shape_format, content, position + TAG_BYTES))
        position += TAG_BYTES + data_bytes + -data_bytes % TAG_BYTES
    if size > max(byte_count, MAX_DIMENSION_WITHOUT_DATA):
        raise ValueError(f"an array of {size} elements has only {byte_count} bytes")
    if is_numeric or array_class in (CHAR_CLASS, SPARSE_CLASS):
        return size if is_numeric else 1
    cell_count = 0
    while position < stop:
        cell_count += count_array_cells(content, position, tag)
        position += TAG_BYTES + tag.unpack_from(content, position)[1]
    return cell_count


def measure_version_5(path: Path, byte_order: str) -> TableSize:
    variables = list(iter_variables(path, byte_order))
    size = TableSize(sum(variable.byte_count for variable in variables))
    size.enforce_limits(path.name)
    tag = struct.Struct(f"{byte_order}II")
    with path.open("rb") as file:
        for variable in variables:
            file.seek(variable.offset)
            content = file.read(variable.stored_bytes)
            if variable.is_compressed:
                # The extra byte makes zlib reach the end of the stream, and verify its checksum.
                max_bytes = TAG_BYTES + variable.byte_count + 1
                content = zlib.decompressobj().decompress(content[TAG_BYTES:], max_bytes)
            size += TableSize(cell_count=count_array_cells(content, 0, tag))
            size.enforce_limits(path.name)
    return size


def measure_hdf5(path: Path) -> TableSize:
    """Measure a file of version 7.3, which must not refer to other files."""
    import h5py

    size = TableSize()

    def measure_link(name: str, link: object) -> None:
        nonlocal size
        is_internal = isinstance(link, h5py.HardLink)
        if is_internal and isinstance(item := file[name], h5py.Dataset):
            is_internal = not (item.external or item.is_virtual)
            size += TableSize(item.nbytes, cell_count=item.size)
        if not is_internal:
            external_names.append(name)

    external_names: list[str] = []
    with h5py.File(path) as file:
        file.visititems_links(measure_link)
    if external_names:
        raise DataError(
            f"{path.name}: {external_names[0]!r} is a link to other data, which MATLAB does not "
            "write. Save the file again from MATLAB."
        )
    return size


def measure_matlab(path: Path) -> TableSize:
    header = read_header(path)
    if header.endswith(HDF5_VERSIONS):
        return measure_hdf5(path)
    if is_version_4(header):
        return TableSize(path.stat().st_size)
    if len(header) < HEADER_BYTES:
        raise EOFError("the header is incomplete")
    return measure_version_5(path, "<" if header.endswith(b"IM") else ">")
