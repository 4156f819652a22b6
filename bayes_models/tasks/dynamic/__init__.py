"""The dynamic decision task."""

from .task import Dynamic

__all__ = ["Dynamic"]
