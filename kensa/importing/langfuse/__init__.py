"""Connects to a Langfuse server and fetches its traces."""

from kensa.importing.langfuse.connection import CONNECTION_FILE, check_connection

__all__ = ["CONNECTION_FILE", "check_connection"]
