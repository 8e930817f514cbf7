"""The pytest side of a run: collects once, then starts, supervises and reaps trials."""
