"""Simulation of data from a model and a population."""
