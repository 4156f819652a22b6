"""Unpickling of models and tasks that may be defined in a notebook or a script."""

import pickle

from ..utils.config import FrozenConfig


def find_subclasses(base: type) -> set[type]:
    """Return the direct and indirect subclasses of `base`."""
    children: set[type] = set(base.__subclasses__())
    return children.union(*map(find_subclasses, children))


def load_preserving_classes(payload: bytes) -> dict[str, object]:
    """Unpickle a cloudpickle `payload` without changing the models and tasks of this process.

    cloudpickle reuses a class that this process pickled by value, and replaces its methods with
    copies that no longer see their module's globals. A later fit would ignore an edited global.
    """
    namespaces = {subclass: dict(vars(subclass)) for subclass in find_subclasses(FrozenConfig)}
    try:
        return pickle.loads(payload)
    finally:
        for subclass, namespace in namespaces.items():
            for name, value in namespace.items():
                if vars(subclass).get(name) is not value:
                    setattr(subclass, name, value)
