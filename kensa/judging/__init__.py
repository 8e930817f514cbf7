"""The judge, the simulated user and the model client that they share."""
