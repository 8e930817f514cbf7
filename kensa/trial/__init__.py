"""A trial's runtime: the call of the agent, its trace, and the checks on it."""
