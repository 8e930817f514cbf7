"""Measures a judge against examples that the user has labelled."""
