"""A JSON encoding of settings that preserves dictionary keys, tuples, sets, arrays and tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..utils.types import Json

COLLECTION_TYPES = {"tuple": tuple, "set": set, "frozenset": frozenset}


@dataclass(frozen=True)
class UnsavedValue:
    """A placeholder for a setting that only code can construct, such as a function."""

    type_name: str


def encode_value(value: object) -> object:
    """Return a JSON value. Every JSON object in it has a "type", which `decode_value` reads."""
    match value:
        case np.ndarray() | np.generic():
            return encode_array(value)
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [encode_value(item) for item in value]
        case tuple():
            return {"type": "tuple", "items": encode_value(list(value))}
        case set() | frozenset():
            type_name = "set" if isinstance(value, set) else "frozenset"
            return {"type": type_name, "items": encode_value(sorted(value, key=repr))}
        case Mapping():
            return {"type": "dict", "items": encode_value([list(item) for item in value.items()])}
        case range():
            return {"type": "range", "arguments": [value.start, value.stop, value.step]}
        case Path():
            return {"type": "path", "text": str(value)}
        case pd.Index():
            labels = encode_value(list(value))
            return {"type": "index", "labels": labels, "names": encode_value(list(value.names))}
        case pd.Series():
            arguments = {"data": value.to_numpy(), "index": value.index, "name": value.name}
            return {"type": "series", "arguments": encode_value(arguments)}
        case pd.DataFrame():
            return {"type": "frame", "content": encode_value(value.to_dict("tight"))}
        case UnsavedValue():
            return {"type": "unsaved", "type_name": value.type_name}
    return {"type": "unsaved", "type_name": type(value).__name__}


def encode_array(array: np.ndarray | np.generic) -> Json:
    """Encode a NumPy array or scalar with its dtype and shape."""
    is_json_native = array.dtype.kind in "biufUO"
    items = np.ravel(array if is_json_native else array.astype(str)).tolist()
    return {
        "type": "array" if isinstance(array, np.ndarray) else "scalar",
        "dtype": array.dtype.str,
        "shape": list(array.shape),
        "items": encode_value(items),
    }


def decode_value(encoded: object) -> Any:
    """Return the value that `encode_value` converted to `encoded`."""
    if isinstance(encoded, list):
        return [decode_value(item) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    match encoded["type"]:
        case "array" | "scalar":
            array = np.fromiter(decode_value(encoded["items"]), encoded["dtype"])
            return array.reshape(encoded["shape"]) if encoded["type"] == "array" else array[0]
        case "dict":
            return dict(decode_value(encoded["items"]))
        case "range":
            return range(*encoded["arguments"])
        case "path":
            return Path(encoded["text"])
        case "index":
            return pd.Index(decode_value(encoded["labels"])).set_names(
                decode_value(encoded["names"])
            )
        case "series":
            return pd.Series(**decode_value(encoded["arguments"]))
        case "frame":
            return pd.DataFrame.from_dict(decode_value(encoded["content"]), "tight")
        case "unsaved":
            return UnsavedValue(encoded["type_name"])
    return COLLECTION_TYPES[encoded["type"]](decode_value(encoded["items"]))


def has_unsaved_value(value: object) -> bool:
    """Return whether `value` is or contains an `UnsavedValue`."""
    if isinstance(value, Mapping):
        return has_unsaved_value(list(value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(has_unsaved_value, value))
    return isinstance(value, UnsavedValue)
