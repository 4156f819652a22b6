"""Figures of results. Each plotting function returns its figure."""
