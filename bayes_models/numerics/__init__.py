"""Numerical algorithms on plain arrays."""
