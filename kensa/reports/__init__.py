"""Renders a run. Nothing here decides a verdict."""
