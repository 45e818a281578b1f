"""Sets bad rows apart and counts unknown articles, before anything is written."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial, reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.errors import FumError
from pipelines.inputs import unknown_among
from pipelines.settings import Source
from pipelines.sources.rows import KINDS, Rows
from pipelines.store import Store
from pipelines.tables import collect
from pipelines.threads import together


@dataclass
class Screened:
    good: dict[str, DataFrame] = field(default_factory=dict)  # by kind; `order` ranks the rows
    bad: list[DataFrame] = field(default_factory=list)
    rejected: int = 0
    unknown: int = 0


def screen(store: Store, sources: Sequence[Rows], settings: Source) -> Screened:
    result = Screened()
    parts: dict[str, list[DataFrame]] = {kind: [] for kind in KINDS}
    for number, source in enumerate(sources):
        parts[source.kind].append(source.frame.withColumn("part", F.lit(number)))

    def read(kind: str) -> tuple[str, DataFrame, int]:
        rows = _recent(store, reduce(DataFrame.union, parts[kind]), kind, settings.reread)
        rows = rows.withColumn("line", F.monotonically_increasing_id())
        rows = store.hold(_without_erased(store, rows))
        return kind, rows, _count_bad(rows, kind, settings.max_bad_share)

    reads = [partial(read, kind) for kind in KINDS if parts[kind]]
    for kind, rows, rejected in together(store.spark, *reads):
        if rejected:
            result.rejected += rejected
            bad = rows.where(F.col("problem").isNotNull())
            reason = F.col("problem").alias("reason")
            result.bad.append(bad.select(F.lit(kind).alias("kind"), "file", reason, "raw"))
        good = rows.where(F.isnull("problem")).withColumn("order", F.struct("part", "file", "line"))
        result.good[kind] = good.drop("problem", "raw", "part", "file", "line")
    result.unknown = _count_unknown(store, result.good, settings.max_unknown_share)
    return result


def _recent(store: Store, rows: DataFrame, kind: str, span: timedelta | None) -> DataFrame:
    time = {"impressions": "shown_at", "clicks": "clicked_at"}.get(kind)
    if not time or not span:
        return rows
    stored = store.tables.read(kind)
    newest = collect(stored.agg(F.max(time).alias("at")))[0]["at"]
    return rows.where(F.isnull(time) | (F.col(time) >= newest - span)) if newest else rows


def _without_erased(store: Store, rows: DataFrame) -> DataFrame:
    if "user_id" not in rows.columns or not store.tables.exists("erased"):
        return rows
    is_erased = F.sha2("user_id", 256) == F.col("user_hash")
    return rows.join(F.broadcast(store.tables.read("erased")), is_erased, "left_anti")


def _count_bad(rows: DataFrame, kind: str, limit: float) -> int:
    counts = {row["problem"]: row["count"] for row in collect(rows.groupBy("problem").count())}
    total = sum(counts.values())
    bad = total - counts.pop(None, 0)
    if bad > limit * total:
        worst = max(counts, key=counts.__getitem__)
        first = rows.where(F.col("problem") == worst).agg(F.min(F.struct("file", "raw")))
        file, raw = first.collect()[0][0]
        raise FumError(
            f"{bad:,} of {total:,} rows of {kind} are bad, more than source.max_bad_share "
            f"({limit:g}), so nothing was written. Most often {worst}, as in "
            f"{file}: {(raw or '')[:120]!r}"
        )
    return bad


def _count_unknown(store: Store, good: dict[str, DataFrame], limit: float) -> int:
    """Items that name an article which is neither stored nor arriving. They are stored, and left
    out wherever they are used until their article comes."""
    lists = [good[k].select(F.array("article_id")) for k in ("clicks", "candidates") if k in good]
    if "impressions" in good:
        lists += [good["impressions"].select(column) for column in ("shown", "history")]
    if not lists:
        return 0
    known = store.tables.read("articles").select("article_id")
    if "articles" in good:
        known = known.union(good["articles"].select("article_id"))
    mentions = reduce(DataFrame.union, lists).toDF("ids")
    strangers = unknown_among(mentions.select(F.explode("ids").alias("article_id")), known)
    ((unknown, example),) = strangers.agg(F.count("*"), F.min("article_id")).collect()
    total = unknown and mentions.agg(F.sum(F.array_size("ids"))).collect()[0][0]
    if unknown > limit * total:
        raise FumError(
            f"{unknown:,} of {total:,} article ids, such as {example!r}, are unknown, more than "
            f"source.max_unknown_share ({limit:g}), so nothing was written; ingest the articles too"
        )
    return unknown
