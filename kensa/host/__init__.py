"""The pytest process of a run: collects once, then starts, supervises and reaps trials."""
