"""Reader of MAT-files of every version.

SciPy reads versions 4 to 7, and pymatreader reads version 7.3. Neither decodes MATLAB's objects,
such as tables and strings, so mat-io reads a file that has any. It is an extra, because its
installation compiles C.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from .matlab_sizes import has_objects, is_hdf5_matlab
from .nested import UnreadableObject, find_table
from .request import FileTable, TableRequest

OBJECT_MARKER = 0xDD000000  # In version 7.3, an object is a uint32 array that starts with this.
OBJECT_REMEDY = (
    "To read MATLAB's tables and strings, run: pip install 'bayes-models[matlab]'. Or convert them "
    "in MATLAB, with table2struct or char."
)
STRUCT_REMEDY = "In MATLAB, convert it with struct, and save it again."


def convert_structure(value: np.ndarray) -> object:
    """Return a dict for each element of the structured array `value`, in MATLAB's order."""
    names = value.dtype.names or ()
    if "_Class" in names:
        return UnreadableObject(f"a MATLAB {value['_Class'].flat[0]}", OBJECT_REMEDY)
    records = [
        dict(zip(names, map(convert_value, record), strict=True))
        for record in value.ravel(order="F").tolist()
    ]
    return records[0] if len(records) == 1 else records


def convert_array(value: np.ndarray) -> object:
    """Return `value` without its axes of length 1, with numbers as int64 or float64."""
    if value.dtype.names:
        return convert_structure(value)
    if value.size == 1:
        return convert_value(value.item())
    if not value.size:
        return None
    array = np.squeeze(np.asarray(value))
    if array.dtype.kind == "O":
        cells = list(map(convert_value, array.flat))
        return cells if array.ndim == 1 else np.fromiter(cells, object).reshape(array.shape)
    if array.dtype.kind in "UT":
        return array.astype(object)
    if array.dtype == np.uint32 and array.flat[0] == OBJECT_MARKER:
        return UnreadableObject("a MATLAB table, string or other object", OBJECT_REMEDY)
    if array.dtype.kind in "iuf":
        return array.astype(np.int64 if np.can_cast(array.dtype, np.int64) else np.float64)
    return array if array.dtype.kind in "bMm" else None


def convert_column(column: pd.Series) -> list | np.ndarray:
    """Return a table's `column`, in which mat-io leaves each element of a cell as an array."""
    return list(map(convert_value, column)) if column.dtype == object else column.to_numpy()


def convert_value(value: Any) -> object:
    """Convert a `value` from any of the three libraries to a node of `find_table`."""
    if isinstance(value, float | int | str):
        return value
    if isinstance(value, np.ndarray):
        return convert_array(value)
    if isinstance(value, dict):
        return {name: convert_value(item) for name, item in value.items() if name[:2] != "__"}
    if isinstance(value, list):
        return list(map(convert_value, value))
    if isinstance(value, pd.Categorical):
        return convert_array(np.asarray(value, dtype=object))
    if isinstance(value, pd.DataFrame):
        if not any(dtype == np.dtype(object) for dtype in value.dtypes):
            return value.reset_index(drop=True)
        return {str(name): convert_column(column) for name, column in value.items()}
    if value is None:  # pymatreader returns None for a string.
        return UnreadableObject("a MATLAB string", OBJECT_REMEDY)
    # mat-io gives an instance of any other class a `classname`. Its properties may be cyclic.
    class_name = getattr(value, "classname", None)
    return class_name and UnreadableObject(f"an object of the class {class_name}", STRUCT_REMEDY)


def load_variables(path: Path) -> dict[str, Any]:
    if has_objects(path) and find_spec("matio"):
        from matio import load_from_mat

        return load_from_mat(path)
    if is_hdf5_matlab(path):
        from pymatreader import read_mat

        return read_mat(path, ignore_fields=["#subsystem#"])
    from scipy.io import loadmat

    try:
        return loadmat(path, appendmat=False)
    except (OSError, TypeError, ValueError) as error:
        if not has_objects(path):
            raise
        raise DataError(
            f"{path.name} holds MATLAB objects, and SciPy cannot read it ({error!s:.100}). "
            f"{OBJECT_REMEDY}"
        ) from None


def read_matlab(path: Path, request: TableRequest) -> FileTable:
    return find_table(convert_value(load_variables(path)), request, path.name, is_log=True)
