"""Compilation of one model function into a likelihood, a gradient, a simulator and latent values.

This is the only package that uses Numba's extension interface or LLVM.
"""
