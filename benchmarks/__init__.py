"""Measurements of speed and ranking quality. docs/speed.md and docs/quality.md give the method."""
