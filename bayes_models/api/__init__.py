"""The public functions and `Fit`: signatures, documentation and argument checks."""
