"""The statistics that predictive checks compare, and their tables by subject."""
