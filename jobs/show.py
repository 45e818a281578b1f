"""`fum show`: one reader's history and list, and why. Also for notebooks."""

from dataclasses import asdict
from typing import Any

from jobs.job import Job, Summary
from pipelines import times
from pipelines.lookup import Lookup
from pipelines.reasons import Explanation, explain_list
from pipelines.schemas import TABLES
from pipelines.tables import Tables


def explain(
    job: Job, user: str, as_of: times.When | None = None, variant: str = "main", top: int = 10
) -> Explanation:
    cutoff = job.time(as_of) if as_of else None
    job.workspace.require()
    return explain_list(Lookup(job.workspace, lambda: job.spark), user, cutoff, variant, top)


def show(job: Job, user: str, **options: Any) -> Summary:
    explanation = explain(job, user, **options)
    return asdict(explanation) | {"as_of": times.show(explanation.as_of)}


def open_tables(job: Job) -> None:
    """Let Spark SQL in this session name every table, and `latest_lists`, without a prefix."""
    tables = Tables(job.spark, job.workspace)
    for name in TABLES:
        tables.read(name).createOrReplaceTempView(name)
    if tables.exists("serving"):
        tables.create_latest_lists(temporary=True)
