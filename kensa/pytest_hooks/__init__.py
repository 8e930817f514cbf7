"""Runs a pytest item as a trial, the same under the runner and under plain pytest."""
