"""Sees what an agent does, with no edit to it: spans, model requests, threads and processes."""
