"""Bayes factors of point null hypotheses, and marginal likelihoods of whole models."""
