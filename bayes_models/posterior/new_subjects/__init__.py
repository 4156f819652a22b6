"""Estimates for subjects who were not in a fit, with its population as their prior."""
