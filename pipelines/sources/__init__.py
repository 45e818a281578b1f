"""Readers that turn logs, in whatever layout, into rows for the ingested tables."""
