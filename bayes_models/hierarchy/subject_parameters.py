"""Subjects' parameter values, with the mixture component that each subject uses."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..utils.types import FloatArray, IndexArray

type Selector = int | slice | list[int] | IndexArray


@dataclass(frozen=True, eq=False)
class SubjectParameters:
    """Parameter vectors and their components. Indexing applies to the leading axes of both."""

    values: FloatArray  # (..., parameter), for the parameters of all components
    component: NDArray[np.integer]  # (...); 0 throughout unless the model is a mixture

    @classmethod
    def from_single_component(cls, values: FloatArray) -> SubjectParameters:
        """Return `values` as the parameters of a model that is not a mixture."""
        return cls(values, np.broadcast_to(np.int8(0), values.shape[:-1]))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: Selector | tuple[Selector, ...]) -> SubjectParameters:
        return SubjectParameters(self.values[key], self.component[key])
