"""Puts the agent's tools under the test's control, with no edit to the agent."""
