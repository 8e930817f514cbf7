"""Explains a flaky case from the recorded steps of its trials, with no model call."""
