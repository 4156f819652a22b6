"""Simulation studies: recovery, calibration and power."""
