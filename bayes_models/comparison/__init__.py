"""Predictive model comparison by LOO, WAIC and forecasts, for a new subject or a new trial."""
