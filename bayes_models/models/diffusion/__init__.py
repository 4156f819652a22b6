"""Drift-diffusion models."""
