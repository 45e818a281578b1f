"""`fum backfill`: the lists of a range of cut-offs, in one Spark session."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby

from jobs.job import Job, Run, Summary, check_variant
from jobs.score import COUNTS, is_same, score_cutoffs
from jobs.train import fit_model, recipe_of
from pipelines import runs
from pipelines.errors import FumError
from pipelines.histories import active_users
from pipelines.models import Model
from pipelines.progress import log
from pipelines.tables import collect
from pipelines.times import When, cutoffs_between, parse_duration, show

MAX_CUTOFFS = 100_000
CUTOFFS_AT_ONCE = 48
LISTS_AT_ONCE = 2_000_000  # bounds the work that a crash can lose


def backfill(
    job: Job,
    start: When,
    end: When,
    every: str | None = None,
    retrain_every: str | None = None,
    model: str | None = None,
    variant: str = "main",
    force: bool = False,
    dry_run: bool = False,
) -> Summary:
    """A cut-off that fails its checks does not stop the others, but fails the job at the end."""
    first, last = job.range(start, end)
    check_variant(variant)
    if model and retrain_every:
        raise FumError("give --model or --retrain-every, not both")
    period = parse_duration(retrain_every) if retrain_every else None
    step = parse_duration(every) if every else None
    job.workspace.require()
    named = job.registry.named(model) if model else None
    guide = None if period else named or job.registry.serving_at(last)
    settings = guide.governing(job.settings) if guide else job.settings
    step = step or settings.refresh
    if (last - first) / step > MAX_CUTOFFS:
        raise FumError(f"that range has more than {MAX_CUTOFFS:,} cut-offs")
    if not (cutoffs := cutoffs_between(first, last, step)):
        raise FumError(f"there is no cut-off from {show(first)} to {show(last)}")
    models = {} if period else _models(job, cutoffs, named)

    with job.run("backfill", recorded=not dry_run) as run:
        done = {} if force else runs.written_cutoffs(run.tables, variant)
        todo = [t for t in cutoffs if not (t in done and is_same(done[t], settings, named))]
        run.summary |= {"cutoffs": len(todo), "skipped": len(cutoffs) - len(todo)}
        if dry_run:
            run.summary |= _plan(job, run, todo)
            return run.summary
        rows: list[runs.Run] = []
        owner = (
            (lambda t: t - (t - cutoffs[0]) % period) if period else (lambda t: models[t].version)
        )
        for key, group in groupby(todo, owner):
            times = list(group)
            chosen = (
                _trained_until(job, run, key) if isinstance(key, datetime) else models[times[0]]
            )
            own = chosen.governing(job.settings)
            for batch in _batches(job, run, times):
                log.info(f"Cut-offs {len(rows) + 1} to {len(rows) + len(batch)} of {len(todo)}")
                rows += score_cutoffs(run, chosen, own, batch, variant, step)
                run.flush()
        if failed := [row for row in rows if row["outcome"] == "failed"]:
            raise FumError(
                f"{len(failed)} of {len(todo)} cut-offs failed their checks, first "
                f"{show(failed[0]['as_of'])}: {failed[0]['message']}; the others were written"
            )
        run.row["variant"] = variant
        run.summary |= {name: sum(row["counts"][name] for row in rows) for name in COUNTS}
    return run.summary


def _models(job: Job, cutoffs: list[datetime], named: Model | None) -> dict[datetime, Model]:
    """The model of each cut-off, asking the registry only where the model changes."""
    models, current = {}, named
    for as_of in reversed(cutoffs):
        if not current or (not named and current.until > as_of):
            current = job.registry.serving_at(as_of)
        models[as_of] = current
    return models


def _trained_until(job: Job, run: Run, until: datetime) -> Model:
    """A backfill's own model, which is never promoted. A rerun finds it again."""
    recipe = recipe_of(job, until)
    with job.workspace.lock(f"train-{recipe}"):
        found = job.registry.latest(recipe=recipe, verdict="backfill")
        return found or fit_model(job, run, until, 1, verdict="backfill")


def _users(job: Job, run: Run, cutoffs: list[datetime]) -> dict[datetime, int]:
    moments = active_users(run.inputs, cutoffs, job.settings.users.active_within)
    counts = {row["as_of"]: row["count"] for row in collect(moments.groupBy("as_of").count())}
    return {as_of: counts.get(as_of, 0) for as_of in cutoffs}


def _batches(job: Job, run: Run, cutoffs: list[datetime]) -> Iterator[list[datetime]]:
    while cutoffs:
        size = min(CUTOFFS_AT_ONCE, len(cutoffs))
        if size > 1:
            most = max(_users(job, run, [cutoffs[0], cutoffs[size - 1]]).values())
            size = min(size, max(1, LISTS_AT_ONCE // max(1, most)))
        yield cutoffs[:size]
        cutoffs = cutoffs[size:]


def _plan(job: Job, run: Run, cutoffs: list[datetime]) -> Summary:
    """`rows` is an upper bound: a list is shorter when the user has read most candidates."""
    plan = [
        {"as_of": show(as_of), "users": users, "rows": users * job.settings.top_k}
        for start in range(0, len(cutoffs), CUTOFFS_AT_ONCE)
        for as_of, users in _users(job, run, cutoffs[start : start + CUTOFFS_AT_ONCE]).items()
    ]
    return {"plan": plan} | {
        name: sum(int(str(row[name])) for row in plan) for name in ("users", "rows")
    }
