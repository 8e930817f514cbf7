"""Reads cases, and any other rows, from CSV, TSV, JSON, JSONL and YAML files."""

from kensa.authoring.case_files.columns import Row
from kensa.authoring.case_files.loading import load_cases, loaded_files
from kensa.authoring.case_files.reading import read_rows

__all__ = ["Row", "load_cases", "loaded_files", "read_rows"]
