"""Spans in, calls out: capture, one normaliser and pricing. Needs no pytest."""
