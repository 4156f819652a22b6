"""Posterior draws, and the tables that summarise them."""
