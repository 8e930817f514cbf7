"""Owns a run: schedules trials, keeps the budget and the journal. Imports no user code."""
