"""The sets of parameters that correlate across subjects, each of which has an LKJ prior."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ..utils.types import FloatArray, IndexArray


def merge_overlapping_sets(sets: Iterable[Iterable[str]], order: Sequence[str]) -> list[list[str]]:
    """Return the unions of overlapping `sets` that have several names, each sorted by `order`."""
    merged: list[set[str]] = []
    for names in map(set, sets):
        union = names.union(*(other for other in merged if other & names))
        merged = [other for other in merged if not other & union] + [union]
    return [sorted(names, key=order.index) for names in merged if len(names) > 1]


@dataclass(frozen=True, eq=False)
class Correlations:
    """The block structure of the correlation matrix."""

    sets: Sequence[Sequence[str]]
    names: list[str]  # of all free parameters
    by_group: bool = False  # If True, each group has its own matrix.

    @property
    def dims(self) -> tuple[str, ...]:
        """The dimensions of the correlations and of the partial correlations."""
        return ("group", "pair") if self.by_group else ("pair",)

    @property
    def prior_note(self) -> str:
        sharing = "independently in each group" if self.by_group else "the same for all groups"
        return (
            f"Correlated parameters have an LKJ(1) prior, {sharing}: among n of them, each "
            "correlation has mean 0 and SD 1 / √(n + 1)."
        )

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return [pair for names in self.sets for pair in combinations(names, 2)]

    @property
    def labels(self) -> list[str]:
        return [" with ".join(pair) for pair in self.pairs]

    @property
    def pair_indices(self) -> IndexArray:
        """The row and column of each pair below the diagonal, of shape (2, pair)."""
        indices = [(self.names.index(b), self.names.index(a)) for a, b in self.pairs]
        return np.array(indices, dtype=int).reshape(-1, 2).T

    @property
    def beta_shapes(self) -> FloatArray:
        """The shape of the symmetric Beta prior of each partial correlation under LKJ(1)."""
        shapes = [
            (len(names) - first) / 2
            for names in self.sets
            for first, _ in combinations(range(len(names)), 2)
        ]
        return np.array(shapes)

    def build_matrices(self, values: FloatArray) -> FloatArray:
        """Return a correlation matrix for each vector in `values`, of shape (..., pair)."""
        matrices = np.tile(np.eye(len(self.names)), (*values.shape[:-1], 1, 1))
        rows, columns = self.pair_indices
        matrices[..., rows, columns] = matrices[..., columns, rows] = values
        return matrices
