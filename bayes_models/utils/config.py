"""The immutable, keyword-only base class of tasks and models."""

import inspect
from dataclasses import dataclass, fields
from typing import dataclass_transform

from .types import Json


@dataclass_transform(frozen_default=True, kw_only_default=True)
class FrozenConfig:
    """An immutable object whose annotated attributes are its keyword arguments."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, repr=False)(cls)

    @property
    def settings(self) -> Json:
        """The constructor's keyword arguments, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    @property
    def constructor_repr(self) -> str:
        """The constructor call that creates this object, without default arguments."""
        arguments = [
            f"{name}={value!r}"
            for name, value in self.settings.items()
            if repr(value) not in ("{}", repr(getattr(type(self), name, inspect.Parameter.empty)))
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __repr__(self) -> str:
        return self.constructor_repr
