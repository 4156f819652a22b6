"""Estimation of what each option of a bandit paid on each trial, from the observed rewards."""
