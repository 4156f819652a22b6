"""The hierarchical model: its description, and its translation to PyMC."""
