"""Turns exported files into spans, recognising each record by its shape."""
