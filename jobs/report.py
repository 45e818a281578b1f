"""`fum report`: one self-contained HTML page on the lists of a range."""

from itertools import islice
from typing import Any

from pyspark.sql import functions as F

from jobs.backtest import backtest_range
from jobs.job import Job, Run, Summary, check_variant
from jobs.show import explain
from pipelines import runs
from pipelines.errors import FumError
from pipelines.files import Location
from pipelines.lists.publishing import of_cutoffs
from pipelines.progress import stage
from pipelines.report.page import render
from pipelines.tables import collect
from pipelines.times import DAY, TICK, When

READERS, MODELS, CURVES, MEASUREMENTS = 3, 10, 4, 20


def report(
    job: Job,
    start: When | None = None,
    end: When | None = None,
    variant: str = "main",
    output: str | None = None,
) -> Summary:
    """Backtests the range first, by default the last seven days that have lists."""
    first, last = (
        job.range(start, end)
        if start and end
        else (job.time(t) if t else None for t in (start, end))
    )
    check_variant(variant)
    file = Location.of(output) if output else job.workspace.root / f"report-{variant}.html"
    if file.is_folder():
        raise FumError(f"--output needs a file name, and {file} is a folder")
    with job.run("report") as run:
        if not (written := runs.written_cutoffs(run.tables, variant)):
            raise FumError(f"there are no {variant} lists yet; run `fum score` or `fum backfill`")
        last = last or max(written) + TICK
        result = backtest_range(job, run, first or max(min(written), last - 7 * DAY), last, variant)
        cutoffs = sorted(result.segments["cutoff"])
        with stage("Drawing the report"):
            folders = {written[t]["model_version"]: written[t]["model"] for t in reversed(cutoffs)}
            losses = {
                version: (job.workspace.models / folder / "training.json").read_json()["losses"]
                for version, folder in islice(folders.items(), CURVES)
            }
            histories = run.tables.read("histories").where(of_cutoffs(cutoffs[-1:], variant))
            lists = run.tables.read("recommendations").where(of_cutoffs(cutoffs[-1:], variant))
            users = histories.where("size(history) > 1").join(
                lists.where("rank = 1"), "user_id", "left_semi"
            )
            chosen = collect(users.orderBy(F.xxhash64("user_id")).select("user_id").limit(READERS))
            page = render(
                result,
                losses,
                [explain(job, row["user_id"], cutoffs[-1], variant, top=3) for row in chosen],
                variant=variant,
                first=cutoffs[0],
                last=cutoffs[-1],
                generated=(job.workspace.root / "demo.json").exists(),
                models=_models(job),
                measured=_measurements(run),
            )
        file.write_bytes(page.encode())
        run_id = job.registry.named(next(iter(folders))).run_id
        job.registry.client.log_text(run_id, page, f"report-{variant}.html")
        run.summary |= {"path": file.url, "run_id": run_id}
    return run.summary


def _models(job: Job) -> list[dict[str, Any]]:
    registry = job.registry
    return [
        {"version": v.version} | v.tags | registry.client.get_run(v.run_id).data.metrics
        for v in islice(registry.versions(), MODELS)
    ]


def _measurements(run: Run) -> list[dict[str, Any]]:
    rows = run.tables.read("metrics").where("dimension = 'all' AND metric IN ('auc', 'recall10')")
    order = F.desc("period_end"), "period_start", "command", "variant", "model_version"
    return collect(rows.orderBy(*order).limit(MEASUREMENTS))
