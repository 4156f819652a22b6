"""Probability distributions that model functions can call."""
