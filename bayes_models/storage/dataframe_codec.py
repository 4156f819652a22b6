"""Encoding of a DataFrame with arbitrary column names as a netCDF group, without pickle."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from ..utils.types import Json


def to_json_value(value: object) -> object:
    """Return a JSON-serialisable approximation of `value`."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return dict(value.items()) if hasattr(value, "items") else str(value)


def to_dataset(frame: pd.DataFrame) -> xr.Dataset:
    """Encode the index levels and columns of `frame` as numeric variables with a JSON layout."""
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    columns = [*map(pd.Series, levels), *(column for _, column in frame.items())]
    variables = {}
    schemas = []
    for column_index, column in enumerate(columns):
        schema: Json = {"dtype": str(column.dtype)}
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            values = column.to_numpy()
        elif isinstance(column.dtype, pd.CategoricalDtype):
            values = column.cat.codes.to_numpy()
            schema |= {"labels": list(column.cat.categories), "ordered": column.cat.ordered}
        else:
            values, labels = pd.factorize(
                column.map(to_hashable) if column.dtype == object else column
            )
            schema["labels"] = list(labels)
        variables[f"column_{column_index}"] = ("row", values)
        schemas.append(schema)
    layout = {"index": frame.index.names, "columns": list(frame.columns), "kinds": schemas}
    return xr.Dataset(variables, attrs={"layout": json.dumps(layout, default=to_json_value)})


def to_hashable(value: object) -> object:
    """Return `value` if it is a scalar, and otherwise its text."""
    return value if pd.api.types.is_scalar(value) else str(value)


def from_dataset(dataset: xr.Dataset) -> pd.DataFrame:
    """Return the DataFrame that `to_dataset` encoded as `dataset`."""
    layout = json.loads(dataset.attrs["layout"])
    columns = []
    for column_index, schema in enumerate(layout["kinds"]):
        values = dataset[f"column_{column_index}"].to_numpy()
        if schema["dtype"] == "category":
            values = pd.Categorical.from_codes(values, schema["labels"], schema["ordered"])
        elif "labels" in schema:
            values = pd.Series([*schema["labels"], None], dtype=object).iloc[values]
            values = values.astype(schema["dtype"]).array
        columns.append(values)
    level_count = len(layout["index"])
    index = pd.MultiIndex.from_arrays(columns[:level_count], names=layout["index"])
    return pd.DataFrame(
        dict(zip(layout["columns"], columns[level_count:], strict=True)),
        index if level_count > 1 else index.get_level_values(0),
    )
