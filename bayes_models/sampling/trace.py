"""The iterations of all chains, including the warm-up."""

from dataclasses import dataclass

import numpy as np

from .target import State, Target
from .transition import MoveRecord

MOVES = ("ensemble", "joint")


@dataclass(eq=False)
class Trace:
    """Arrays of shape (chain, iteration, ...), by name, of which `length` iterations are valid.

    A move's statistics are NaN for an iteration in which it did not run.
    """

    arrays: dict[str, np.ndarray]
    length: int = 0

    @classmethod
    def allocate(cls, target: Target, chain_count: int, capacity: int) -> Trace:
        """Return an empty trace. The system commits its memory only as it is written."""
        subjects = (len(target.subject_indices),)
        position = (target.hyperparameters.size,)
        layouts = {
            "position": (position, float),
            "subjects": ((*subjects, len(target.hierarchy.parameters)), float),
            "components": (subjects, np.int8),
            "has_moved": (subjects, bool),
        }
        for move in MOVES:
            for name in MoveRecord._fields:
                layouts[f"{move}_{name}"] = (
                    position if name in ("gradient", "jump") else (),
                    float,
                )
        shape = (chain_count, capacity)
        return cls({name: np.empty(shape + x, dtype) for name, (x, dtype) in layouts.items()})

    def copy_from(self, other: Trace) -> Trace:
        """Write the iterations of `other` to this trace, and return it."""
        self.length = other.length
        for name in self.arrays:
            self[name][:] = other[name]
        return self

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name][:, : self.length]

    def write_values(self, chain_index: int, iteration: int, values: dict[str, object]) -> None:
        """Store `values`, and NaN in the other arrays."""
        for name, array in self.arrays.items():
            array[chain_index, iteration] = values.get(name, np.nan)

    def get_state(self, chain_index: int, iteration: int) -> State:
        position, subjects, components = (self[x][chain_index, iteration] for x in State._fields)
        return State(position, subjects, components.astype(int))

    def get_records(self, move: str, start: int) -> MoveRecord[np.ndarray]:
        """Return the stacked records of all runs of `move` from the iteration `start`."""
        has_run = ~np.isnan(self[f"{move}_accept"][:, start:])
        return MoveRecord(*(self[f"{move}_{x}"][:, start:][has_run] for x in MoveRecord._fields))
