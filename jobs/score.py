"""`fum score`: the lists of one cut-off."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from pyspark.sql import functions as F

from jobs.job import Job, Run, Summary, check_variant
from pipelines import runs
from pipelines.catalogues import load_outline
from pipelines.errors import FumError
from pipelines.histories import active_users
from pipelines.lists import checks, publishing
from pipelines.lists.drafts import Drafts, draft_lists
from pipelines.lists.vector_cache import keep_vectors
from pipelines.models import Model
from pipelines.progress import log, stage
from pipelines.settings import Settings
from pipelines.store import Store
from pipelines.threads import together
from pipelines.times import When, show

SHAPING = ("top_k", "users", "candidates", "rules")
COUNTS = ("users", "users_encoded", "users_popular", "rows")


def score(
    job: Job,
    as_of: When,
    model: str | None = None,
    variant: str = "main",
    top_k: int | None = None,
    force: bool = False,
) -> Summary:
    """A cut-off that is done is left as it is, unless forced or asked for in another way."""
    job = job if top_k is None else job.changed({"top_k": top_k})
    cutoff = job.time(as_of)
    check_variant(variant)
    chosen = job.model(model, cutoff)
    settings = chosen.governing(job.settings)
    with job.run("score") as run:
        written, _ = together(
            job.spark, lambda: runs.written_cutoffs(run.tables, variant), lambda: run.inputs
        )
        earlier = written.get(cutoff)
        if earlier and not force and is_same(earlier, settings, chosen if model else None):
            log.info(f"{show(cutoff)} is already done; --force scores it again")
            counts, version = earlier["counts"] | {"users_encoded": 0}, earlier["model_version"]
        else:
            (row,) = score_cutoffs(run, chosen, settings, [cutoff], variant, settings.refresh)
            if row["outcome"] == "failed":
                raise FumError(f"no lists were written for {show(cutoff)}: {row['message']}")
            counts, version, earlier = row["counts"], chosen.version, None
        run.row |= {"variant": variant, "model_version": version}
        run.summary |= {"as_of": show(cutoff), "skipped": bool(earlier)} | run.row | counts
    return run.summary


def is_same(earlier: runs.Run, settings: Settings, named: Model | None) -> bool:
    same_model = not named or named.version == earlier["model_version"]
    return same_model and json.loads(earlier["settings"]) == settings.part(*SHAPING)


def score_cutoffs(
    run: Run,
    model: Model,
    settings: Settings,
    cutoffs: Sequence[datetime],
    variant: str,
    every: timedelta,
) -> list[dict[str, Any]]:
    """Make, check and write the lists of some cut-offs together. Returns their rows of `runs`."""
    with run.store.nested() as store:
        moments = active_users(run.inputs, cutoffs, settings.users.active_within)
        drafts = draft_lists(store, run.inputs, model, settings, moments, cutoffs)
        with stage("Ranking"):
            tally, timeline = together(
                store.spark,
                lambda: checks.tally(drafts.lists),
                lambda: load_outline(drafts.order.catalogue).timeline,
            )
        faults = {t: checks.fault(t, tally.get(t, {}), timeline, settings.checks) for t in cutoffs}
        if good := [as_of for as_of in cutoffs if not faults[as_of]]:
            _write(store, drafts, model, good, variant, sum(tally[t]["rows"] for t in good))
        if (last := tally.get(max(cutoffs))) and not last["not_finite"]:
            lists = drafts.lists.where(F.col("as_of") == max(cutoffs))
            encoded = sum(counts["users_encoded"] for counts in tally.values())
            keep_vectors(run.tables, lists, model, last["users"], encoded)
    recorded = [
        {
            "as_of": as_of,
            "valid_until": as_of + every,
            "outcome": "failed" if faults[as_of] else "succeeded",
            "message": faults[as_of],
            "counts": {name: tally.get(as_of, {}).get(name, 0) for name in COUNTS},
            "variant": variant,
            "model_version": model.version,
            "model": model.folder.name,
            "settings": json.dumps(settings.part(*SHAPING)),
            "model_overlaps": model.until > as_of,
            "outdated": False,
        }
        for as_of in cutoffs
    ]
    for row in recorded:
        run.record(**row)
    return recorded


def _write(
    store: Store, drafts: Drafts, model: Model, cutoffs: list[datetime], variant: str, rows: int
) -> None:
    """The last of `cutoffs` is also published, unless a later one already is."""
    with stage(f"Writing {rows:,} rows"), store.workspace.lock(f"lists-{variant}"):
        publishing.write_lists(store, drafts, model, cutoffs, variant, rows)
        last = max(cutoffs)
        if (publishing.published_cutoff(store.tables, variant) or last) <= last:
            lists = drafts.lists.where(F.col("as_of") == last)
            publishing.publish(store.tables, lists, last, variant, model.version)
