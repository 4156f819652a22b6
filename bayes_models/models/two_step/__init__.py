"""Models of the two-step task."""
