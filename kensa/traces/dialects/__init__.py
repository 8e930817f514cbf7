"""Reads one span at a time, in whichever dialect it was written. Counts nothing."""
