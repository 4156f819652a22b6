"""The evaluation modes of a model function."""
