"""The two-step task."""

from .task import TwoStep

__all__ = ["TwoStep"]
