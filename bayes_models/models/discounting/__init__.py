"""Models of intertemporal choices without response times."""
