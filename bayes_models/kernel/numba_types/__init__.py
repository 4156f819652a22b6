"""The Numba types that compiled model functions use."""
