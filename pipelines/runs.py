"""The `runs` table: what each job did, and so which cut-offs are done."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from pyspark.sql import functions as F

from pipelines.tables import Tables, collect

Run = dict[str, Any]
IS_WRITTEN = "as_of IS NOT NULL AND outcome = 'succeeded'"


def written_cutoffs(tables: Tables, variant: str) -> dict[datetime, Run]:
    """The latest run that wrote each cut-off of a variant."""
    if not tables.exists("runs"):
        return {}
    columns = (
        "as_of valid_until started_at seconds model_version model model_overlaps settings counts"
    )
    rows = tables.read("runs").where(IS_WRITTEN).where(F.col("variant") == variant)
    return latest_by_cutoff(collect(rows.select(*columns.split())))


def latest_by_cutoff(runs: Iterable[Run]) -> dict[datetime, Run]:
    by_end = sorted(runs, key=lambda r: (r["as_of"], r["started_at"].timestamp() + r["seconds"]))
    return {run["as_of"]: run | {"counts": dict(run["counts"])} for run in by_end}


def any_written(tables: Tables) -> bool:
    return tables.exists("recommendations")


def mark_outdated(tables: Tables, earliest: datetime) -> int:
    """Flag the cut-offs that an event at `earliest` comes too late for. Returns how many."""
    statement = (
        f"UPDATE {{}} SET outdated = true WHERE {IS_WRITTEN} AND NOT outdated AND as_of > {{}}"
    )
    return sum(row[0] for row in tables.run("runs", statement, earliest))
