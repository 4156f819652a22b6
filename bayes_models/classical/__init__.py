"""Per-subject point estimates, and the statistics that are computed from them."""
