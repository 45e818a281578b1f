"""`fum evaluate`: rerank the impressions of a range."""

from jobs.job import Job, Summary
from pipelines.errors import FumError
from pipelines.evaluation import mean_metrics, rerank, write_predictions
from pipelines.files import Location
from pipelines.metrics_table import save_metrics
from pipelines.times import When, show


def evaluate(
    job: Job, start: When, end: When, model: str | None = None, predictions: str | None = None
) -> Summary:
    first, last = job.range(start, end)
    file = Location.of(predictions) if predictions else None
    if file and file.is_folder():
        raise FumError(f"--predictions needs a file name, and {file} is a folder")
    chosen = job.model(model, first)
    if first < chosen.until:
        raise FumError(
            f"version {chosen.version} has seen data until {show(chosen.until)}, "
            f"so it cannot be evaluated from {show(first)}"
        )
    with job.run("evaluate") as run:
        reranked = rerank(
            run.store, run.inputs, chosen, chosen.governing(job.settings), first, last
        )
        metrics = mean_metrics(reranked)
        if file:
            write_predictions(reranked, file)
        run.row["model_version"] = chosen.version
        period = {"period_start": first, "period_end": last}
        save_metrics(run.tables, {"all": {"all": metrics}}, command="evaluate", **run.row, **period)
        job.registry.log_metrics(chosen.run_id, metrics, "evaluation_")
        run.summary |= metrics | run.row
    return run.summary
