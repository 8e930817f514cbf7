"""Reads other systems' traces, redacts them and stores them."""
