"""The sampling options of a fit."""

from dataclasses import dataclass

import numpy as np

from .diagnostics import MIN_DRAWS


def validate_integer(name: str, value: object, minimum: int) -> None:
    """Raise a ValueError unless the `value` of option `name` is an integer >= `minimum`."""
    if not (isinstance(value, int | np.integer) and value >= minimum):
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")


@dataclass(frozen=True)
class SamplerOptions:
    """The sampling keywords of `fit`. None selects the driver's default."""

    draws: int | None = None
    tune: int | None = None
    chains: int = 4
    cores: int | None = None
    target_accept: float | None = None
    seed: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        minimums = {"draws": MIN_DRAWS, "tune": MIN_DRAWS, "chains": 1, "cores": 1, "seed": 0}
        for name, minimum in minimums.items():
            if (value := getattr(self, name)) is not None:
                validate_integer(name, value, minimum)
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must lie between 0 and 1; got {self.target_accept}.")
