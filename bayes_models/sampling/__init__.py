"""Markov chain Monte Carlo on a hierarchy."""
