"""`fum backtest`: how well the written lists foretold the next clicks."""

import json
from datetime import datetime
from itertools import groupby
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from jobs.job import Job, Run, Summary, check_variant
from pipelines import runs
from pipelines.errors import FumError
from pipelines.lists.backtest import Backtest, measure
from pipelines.lists.quality import recall_of_model
from pipelines.metrics_table import save_metrics
from pipelines.models import Model
from pipelines.progress import log, stage
from pipelines.settings import Rules
from pipelines.times import When, show


def backtest(job: Job, start: When, end: When, variant: str = "main") -> Summary:
    first, last = job.range(start, end)
    check_variant(variant)
    with job.run("backtest") as run:
        result = backtest_range(job, run, first, last, variant)
        if not result.overall["lists"]:
            raise FumError(f"no user with a list clicked from {show(first)} to {show(last)}")
        run.row["variant"] = variant
        run.summary |= result.overall
        if "rule" in result.segments:
            run.summary["rules"] = result.segments["rule"]
    return run.summary


def backtest_range(job: Job, run: Run, first: datetime, last: datetime, variant: str) -> Backtest:
    """Measure, and save the figures. A list holds until the next that was written."""
    written = runs.written_cutoffs(run.tables, variant)
    successor = dict(zip(written, list(written)[1:], strict=False))
    in_range = {as_of: row for as_of, row in written.items() if first <= as_of < last}
    fair = {as_of: row for as_of, row in in_range.items() if not row["model_overlaps"]}
    if not fair:
        why = ", but for some whose model had seen later data" * bool(in_range)
        raise FumError(f"there are no {variant} lists from {show(first)} to {show(last)}{why}")
    if len(fair) < len(in_range):
        log.info(
            f"Leaving out {len(in_range) - len(fair)} cut-offs whose model had seen later data"
        )
    with stage(f"Backtesting {len(fair)} cut-offs"):
        ends = {as_of: successor.get(as_of) or row["valid_until"] for as_of, row in fair.items()}
        result = measure(run.store, run.inputs, variant, ends)
        result.overall["cutoffs_left_out"] = len(in_range) - len(fair)
        if result.overall["lists"] and (costs := _rule_costs(job, run, fair, result.lists)):
            result.segments["rule"] = costs
    versions = {row["model_version"] for row in fair.values()}
    save_metrics(
        run.tables,
        result.segments | {"all": {"all": result.overall}},
        command="backtest",
        variant=variant,
        model_version=versions.pop() if len(versions) == 1 else None,
        period_start=first,
        period_end=last,
    )
    return result


def _rule_costs(
    job: Job, run: Run, written: dict[datetime, runs.Run], lists: DataFrame
) -> dict[Any, Any]:
    """The recall that each rule alone takes away, found by ranking again without and with it.

    The rules are those of this job's settings, or else those of the latest lists.
    """
    rules = job.settings.rules.model_dump(exclude_defaults=True)
    latest = json.loads(written[max(written)]["settings"])
    rules = rules or Rules(**latest["rules"]).model_dump(exclude_defaults=True)
    if not rules:
        return {}
    totals, count = dict.fromkeys(["none", *rules], 0.0), 0
    for folder, cutoffs in groupby(written, lambda as_of: written[as_of]["model"]):
        model = Model.stored(job.workspace, folder)
        clicked = lists.where(F.col("as_of").isin(list(cutoffs))).select(
            "as_of", "user_id", "clicked"
        )
        count += (size := clicked.count())
        for name in totals:
            only = Rules().model_dump() | ({name: rules[name]} if name in rules else {})
            settings = model.governing(job.settings.updated(latest | {"rules": only}))
            totals[name] += size * (
                recall_of_model(run.store, run.inputs, model, settings, clicked) or 0
            )
    return {
        name: {"recall10": total / count, "recall10_cost": (totals["none"] - total) / count}
        for name, total in totals.items()
    }
