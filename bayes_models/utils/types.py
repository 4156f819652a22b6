"""Type aliases that several packages share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]
# Inside a model function this is a float or a dual number, which has the same operators.
type Scalar = float
# This is a JSON object, or keyword options whose values have several types.
type Json = dict[str, Any]
