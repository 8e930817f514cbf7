"""Reads rows from CSV, TSV, JSON, JSONL, YAML, Excel and Parquet files."""
