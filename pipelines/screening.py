"""Sets bad rows apart and counts unknown articles, before anything is written."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.errors import FumError
from pipelines.settings import Source
from pipelines.sources.rows import KINDS, Rows
from pipelines.store import Store
from pipelines.tables import collect


@dataclass
class Screened:
    good: dict[str, DataFrame] = field(default_factory=dict)  # by kind; `order` ranks the rows
    bad: list[DataFrame] = field(default_factory=list)
    rejected: int = 0
    unknown: int = 0


def screen(store: Store, sources: Sequence[Rows], settings: Source) -> Screened:
    result = Screened()
    for kind in KINDS:
        frames = [
            rows.frame.withColumn("part", F.lit(number))
            for number, rows in enumerate(sources)
            if rows.kind == kind
        ]
        if not frames:
            continue
        rows = _recent(store, reduce(DataFrame.union, frames), kind, settings.reread)
        rows = rows.withColumn("line", F.monotonically_increasing_id())
        rows = store.hold(_without_erased(store, rows))
        if rejected := _count_bad(rows, kind, settings.max_bad_share):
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
    counts = collect(
        rows.groupBy("problem").agg(
            F.count("*").alias("rows"), F.min(F.struct("file", "raw")).alias("first")
        )
    )
    faults = [row for row in counts if row["problem"]]
    bad, total = sum(row["rows"] for row in faults), sum(row["rows"] for row in counts)
    if bad > limit * total:
        worst = max(faults, key=lambda row: row["rows"])
        raise FumError(
            f"{bad:,} of {total:,} rows of {kind} are bad, more than source.max_bad_share "
            f"({limit:g}), so nothing was written. Most often {worst['problem']}, as in "
            f"{worst['first']['file']}: {(worst['first']['raw'] or '')[:120]!r}"
        )
    return bad


def _count_unknown(store: Store, good: dict[str, DataFrame], limit: float) -> int:
    """Items that name an article which is neither stored nor arriving. They are stored, and left
    out wherever they are used until their article comes."""
    mentions = [good[k].select("article_id") for k in ("clicks", "candidates") if k in good]
    if "impressions" in good:
        for column in ("shown", "history"):
            mentions.append(good["impressions"].select(F.explode(column).alias("article_id")))
    if not mentions:
        return 0
    known = store.tables.read("articles").select("article_id")
    if "articles" in good:
        known = known.union(good["articles"].select("article_id"))
    counts = reduce(DataFrame.union, mentions).groupBy("article_id").count()
    joined = counts.join(known.distinct().withColumn("known", F.lit(True)), "article_id", "left")
    strangers = [F.when(F.isnull("known"), F.col(name)) for name in ("count", "article_id")]
    ((total, unknown, example),) = joined.agg(
        F.sum("count"), F.sum(strangers[0]), F.min(strangers[1])
    ).collect()
    if unknown and unknown > limit * total:
        raise FumError(
            f"{unknown:,} of {total:,} article ids, such as {example!r}, are unknown, more than "
            f"source.max_unknown_share ({limit:g}), so nothing was written; ingest the articles too"
        )
    return unknown or 0
