"""The model client of the judge and the simulated user. Knows nothing of trials."""
