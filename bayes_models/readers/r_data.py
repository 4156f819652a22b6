"""Reader of R's .rds, .rda and .RData files. Functions and other code in them are never run."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import DataError
from .limits import TableSize
from .nested import UnreadableObject, convert_cells, find_table
from .request import FileTable, TableRequest
from .sizes import BLOCK_BYTES

if TYPE_CHECKING:
    from rdata.parser import RData, RObject

OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7": lzma.open,
}
DATA_TYPE_NAMES = {"VEC", "STR", "REAL", "INT", "LGL"}
TABLE_CLASSES = {"data.frame", "list", "matrix", "factor", "haven_labelled"}
SEQUENCE_CLASSES = (b"compact_intseq", b"compact_realseq")
SAVE_REMEDY = "In R, save the data frame alone with saveRDS, or with write.csv."


def open_r_file(path: Path) -> IO[bytes]:
    """Open the file at `path`, which R may compress in three ways, for reading."""
    with path.open("rb") as file:
        signature = file.read(2)
    return OPENERS.get(signature, open)(path, "rb")


def measure_r_file(path: Path) -> TableSize:
    size = TableSize()
    with open_r_file(path) as stream:
        while block := stream.read(BLOCK_BYTES):
            size += TableSize(len(block))
            size.enforce_limits(path.name)
    return size


def parse_r_file(path: Path) -> RData:
    """Parse the file at `path`, with the limits applied to each sequence such as 1:n."""
    from rdata.parser import DEFAULT_ALTREP_MAP, parse_file

    size = TableSize()

    def expand_sequence(class_name: bytes, state: RObject) -> Any:
        nonlocal size
        length = int(state.value[0])
        TableSize(row_count=length).enforce_limits(path.name)
        size += TableSize(np.dtype(float).itemsize * length, cell_count=length)
        size.enforce_limits(path.name)
        return DEFAULT_ALTREP_MAP[class_name](state)

    constructors = {name: partial(expand_sequence, name) for name in SEQUENCE_CLASSES}
    try:
        return parse_file(path, altrep_constructor_dict={**DEFAULT_ALTREP_MAP, **constructors})
    except NotImplementedError as error:
        if "RObjectType" not in str(error):
            raise
        raise DataError(
            f"{path.name} holds a type of R object that cannot be read ({error}). {SAVE_REMEDY}"
        ) from None


def convert_vector(value: Any) -> Any:
    """Return an R vector or matrix as a plain array, with NaN for NA."""
    array = getattr(value, "data", value) if hasattr(value, "coords") else value
    if np.ma.is_masked(array):
        return array.astype(float).filled(np.nan)
    return np.asarray(array)


def construct_factor(codes: Any, attributes: Mapping[str, Any]) -> pd.Categorical:
    levels = pd.Index(attributes["levels"].tolist(), dtype="str")
    indices = np.nan_to_num(convert_vector(codes) - 1, nan=-1).astype(int)
    # A level may itself be NA.
    return pd.Categorical(levels.array.take(indices, allow_fill=True), levels.dropna().unique())


def construct_labelled(values: Any, attributes: Mapping[str, Any]) -> pd.Series:
    """Construct a vector of the package haven, which holds SPSS's labels and missing values."""
    column = pd.Series(convert_vector(values))
    column = column.mask(column.isin(convert_vector(attributes.get("na_values", []))))
    if "na_range" in attributes:
        column = column.mask(column.between(*attributes["na_range"]))
    labels: Any = attributes.get("labels")
    if hasattr(labels, "coords"):
        names = labels.coords[labels.dims[0]].to_numpy().tolist()
        column.attrs["labels"] = dict(zip(convert_vector(labels).tolist(), names, strict=True))
    return column


def construct_data_frame(
    value_labels: dict[str, Any], columns: Mapping[str, Any], attributes: Mapping[str, Any]
) -> pd.DataFrame | dict[str, Any]:
    """Construct a data frame, and add the labels of its columns to `value_labels`."""
    table: dict[str, Any] = {}
    for name, column in columns.items():
        if isinstance(column, pd.Series):
            value_labels[str(name)] = column.attrs.get("labels", {})
        node = convert_object(column)
        is_scalar = not isinstance(node, np.ndarray | pd.Categorical | pd.DataFrame | list | dict)
        table[str(name)] = [node] if is_scalar else node
    if any(isinstance(node, pd.DataFrame | dict) for node in table.values()):
        return table
    vectors = {}
    for name, node in table.items():
        if isinstance(node, list):
            if any(isinstance(cell, pd.DataFrame) for cell in node):
                return table
            vectors[name] = convert_cells(node).array
        elif node.ndim == 2:
            vectors |= {f"{name}{index}": column for index, column in enumerate(node.T, 1)}
        else:
            vectors[name] = node
    return pd.DataFrame(vectors)


def convert_object(value: Any) -> object:
    """Convert a `value` from rdata to a node of `find_table`."""
    if isinstance(value, pd.DataFrame | pd.Categorical | UnreadableObject):
        return value
    if isinstance(value, dict):
        return {str(name): convert_object(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(convert_object, value))
    if isinstance(value, str | float | int):
        return value
    if not hasattr(value, "ndim"):
        return None
    array = np.squeeze(convert_vector(value))
    if array.ndim == 2 and hasattr(value, "coords") and value.dims[1] in value.coords:
        return pd.DataFrame(array, columns=value.coords[value.dims[1]].to_numpy().tolist())
    return array.item() if array.ndim == 0 else array


def iter_variables(parsed: RData) -> Iterator[tuple[RObject, RObject]]:
    """Yield the name and the value of each variable of a workspace, which is a linked list."""
    node = parsed.object
    while node.info.type.name == "LIST" and node.tag is not None:
        yield node.tag, node.value[0]
        node = node.value[1]


def read_r_file(path: Path, request: TableRequest) -> FileTable:
    from rdata.conversion import SimpleConverter, convert_attrs

    parsed = parse_r_file(path)
    value_labels: dict[str, Any] = {}
    constructors: dict[str | bytes, Any] = {
        "data.frame": partial(construct_data_frame, value_labels),
        "factor": construct_factor,
        "haven_labelled": construct_labelled,
    }
    converter = SimpleConverter(constructors, default_encoding=parsed.extra.encoding or "utf_8")

    def convert_variable(variable: RObject) -> object:
        if variable.info.type.name not in DATA_TYPE_NAMES:
            return None
        try:
            classes = convert_attrs(variable, converter.convert).get("class", ["list"])
            # An object of another class, such as a fitted model, may hold a copy of some columns.
            if TABLE_CLASSES.isdisjoint(classes):
                return UnreadableObject(f"an R object of the class {classes[0]}", SAVE_REMEDY)
            return convert_object(converter.convert(variable))
        except MemoryError:
            raise
        except Exception:  # rdata raises various types for a list that holds code.
            return UnreadableObject("an R object that cannot be converted", SAVE_REMEDY)

    variables = {
        converter.convert(name): convert_variable(value) for name, value in iter_variables(parsed)
    }
    if any(isinstance(value, pd.DataFrame) for value in variables.values()):
        # The single values of a workspace do not describe the rows of its data frames.
        variables = {name: value for name, value in variables.items() if not np.isscalar(value)}
    node = variables or convert_variable(parsed.object)
    table = find_table(node, request, path.name, is_log=False)
    return FileTable(table.frame, notes=table.notes, value_labels=value_labels)
