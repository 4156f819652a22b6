"""Design matrices from the formulas of `effects=`."""
