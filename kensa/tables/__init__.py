"""Reads rows from CSV, TSV, JSON, JSONL and YAML files."""
