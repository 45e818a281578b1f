"""`fum rollback`, `fum maintain` and `fum erase`."""

from jobs.job import Job, Summary, check_variant
from pipelines import runs, upkeep
from pipelines.errors import FumError
from pipelines.lists import publishing
from pipelines.progress import stage
from pipelines.times import When, parse_duration, show


def rollback(job: Job, what: str, as_of: When | None = None, variant: str = "main") -> Summary:
    """`model`: the champion before this one. `lists`: the cut-off `as_of`, or the one before."""
    if what == "model":
        if as_of:
            raise FumError("--as-of is for `rollback lists`")
        with job.workspace.lock("champion"):
            dropped, champion = job.registry.roll_back()
        return {"model_version": champion.version, "rolled_back": dropped.version}
    check_variant(variant)
    target = job.time(as_of) if as_of else None
    with job.run("rollback") as run, job.workspace.lock(f"lists-{variant}"):
        written = runs.written_cutoffs(run.tables, variant)
        published = publishing.published_cutoff(run.tables, variant)
        target = target or max((t for t in written if published and t < published), default=None)
        if not target or target not in written:
            when = f"at {as_of}" if as_of else "before the published ones"
            raise FumError(f"there are no {variant} lists {when}")
        rows = run.tables.read("recommendations").where(publishing.of_cutoffs([target], variant))
        version = written[target]["model_version"]
        publishing.publish(run.tables, publishing.as_lists(rows), target, variant, version)
        run.row |= {"variant": variant, "model_version": version}
        run.summary |= {"as_of": show(target)} | run.row
    return run.summary


def maintain(job: Job, keep: str | None = None) -> Summary:
    """Compact the tables and clear leftovers. Lists are dropped only if `keep` is given."""
    span = parse_duration(keep) if keep else None
    with job.run("maintain") as run, stage("Compacting the tables"):
        run.summary["rows_expired"] = upkeep.expire_lists(run.tables, span) if span else 0
        upkeep.compact(run.tables)
        run.summary["folders_removed"] = upkeep.remove_leftovers(job.workspace)
    return run.summary


def erase(job: Job, user: str) -> Summary:
    if not user.strip():
        raise FumError("the user id is empty")
    with job.run("erase") as run, job.workspace.lock("ingest"), stage("Erasing"):
        run.summary |= upkeep.erase_user(run.tables, user)
    return run.summary
