"""Saving, loading and pickling of fits."""
