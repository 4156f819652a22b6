"""Validation and encoding of raw tables as `Data`."""
