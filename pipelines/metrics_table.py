"""The `metrics` table: one row for each figure."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pipelines.schemas import TABLES
from pipelines.tables import Tables
from pipelines.times import show

KEY = [name for name in TABLES["metrics"].columns if name != "value"]


def save_metrics(
    tables: Tables, segments: Mapping[str, Mapping[Any, Mapping[str, Any]]], **about: Any
) -> None:
    """`segments` holds figures by dimension, then by segment, then by name."""
    rows = [
        about
        | {"dimension": dimension, "metric": metric, "value": float(value)}
        | {"segment": show(segment) if isinstance(segment, datetime) else segment}
        for dimension, by_segment in segments.items()
        for segment, figures in by_segment.items()
        for metric, value in figures.items()
        if value is not None
    ]
    tables.merge("metrics", tables.frame("metrics", rows), KEY, "new.value <> old.value")
