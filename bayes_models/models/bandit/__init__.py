"""Models of the bandit and dynamic tasks."""
