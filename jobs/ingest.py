"""`fum ingest`: logs into `articles`, `impressions`, `clicks` and the tables beside them."""

from collections.abc import Sequence
from pathlib import Path

from jobs.job import Job, Summary
from pipelines.ingestion import merge_all
from pipelines.progress import stage
from pipelines.screening import screen
from pipelines.sources.layouts import find_parts, read_part


def ingest(job: Job, paths: Sequence[str | Path] = ()) -> Summary:
    source = job.settings.source
    parts = find_parts([str(path) for path in paths], source)
    job.workspace.create()
    with job.run("ingest") as run, job.workspace.lock("ingest"):
        with stage("Reading and checking the input"):
            sources = [rows for part in parts for rows in read_part(job.spark, part, source)]
            screened = screen(run.store, sources, source)
        with stage("Writing the tables"):
            run.summary |= dict.fromkeys(("articles", "impressions", "clicks", "undated_reads"), 0)
            run.summary |= merge_all(run.store, screened)
        run.summary |= {"rejected": screened.rejected, "unknown_articles": screened.unknown}
    return run.summary
