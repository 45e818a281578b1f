"""`fum run`: every stage, in one Spark session."""

import time
from collections.abc import Sequence
from pathlib import Path

from pyspark.sql import functions as F

from jobs.evaluate import evaluate
from jobs.ingest import ingest
from jobs.job import Job, Summary
from jobs.score import score
from jobs.train import train
from pipelines.errors import FumError
from pipelines.tables import Tables, collect
from pipelines.times import DAY, TICK, When, cutoff_before


def run(
    job: Job,
    paths: Sequence[str | Path] = (),
    until: When | None = None,
    start: When | None = None,
    end: When | None = None,
    as_of: When | None = None,
    workers: int = 1,
    top_k: int | None = None,
) -> Summary:
    """By default: train until the last midnight before the final event, evaluate on the rest,
    and score the first cut-off after that event."""
    began = time.monotonic()
    job = job if top_k is None else job.changed({"top_k": top_k})
    given = [value and job.time(value) for value in (until, start, end, as_of)]
    summary: Summary = {"ingest": ingest(job, paths)}
    impressions = Tables(job.spark, job.workspace).read("impressions")
    final = collect(impressions.agg(F.max("shown_at").alias("at")))[0]["at"]
    if not final:
        raise FumError("the input has no impressions to train on")
    until = given[0] or cutoff_before(final - TICK, DAY)
    start, end = given[1] or until, given[2] or final + TICK
    refresh = job.settings.refresh
    summary["train"] = trained = train(job, until, workers)
    if given[1] or given[2] or until <= final:
        summary["evaluate"] = evaluate(job, start, end, trained["model_version"])
    model = trained["model_version"] if trained["promoted"] else None
    summary["score"] = score(job, given[3] or cutoff_before(final, refresh) + refresh, model)
    headline = {
        "train": ("model_version", "clicks_trained"),
        "evaluate": ("auc", "mrr", "ndcg5", "ndcg10", "impressions"),
        "score": ("as_of", "users", "users_encoded"),
    }
    figures = {
        key: summary[stage][key]
        for stage in headline
        if stage in summary
        for key in headline[stage]
    }
    return figures | {"stages": summary, "seconds": round(time.monotonic() - began, 1)}
