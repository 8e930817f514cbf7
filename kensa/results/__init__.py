"""Pure folds from events to verdicts, statistics and comparisons, and their store."""
