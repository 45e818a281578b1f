"""Writes lists to `recommendations`, `histories` and `pools`, and publishes them in `serving`."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.lists.drafts import Drafts
from pipelines.models import Model
from pipelines.store import Store
from pipelines.tables import Tables, collect, literal
from pipelines.threads import together
from pipelines.times import DAY, micros

ROWS_PER_FILE = 5_000_000


def of_cutoffs(cutoffs: Sequence[datetime], variant: str) -> str:
    """A predicate that names the partitions too, so that other days are never touched."""
    times = ", ".join(map(literal, cutoffs))
    days = ", ".join(sorted({literal(as_of.date()) for as_of in cutoffs}))
    return f"variant = {literal(variant)} AND as_of_date IN ({days}) AND as_of IN ({times})"


def write_lists(
    store: Store,
    drafts: Drafts,
    model: Model,
    cutoffs: Sequence[datetime],
    variant: str,
    rows: int,
) -> None:
    """Each file holds one range of users, so that looking up a user reads few of them."""
    day = F.date_from_unix_date(F.floor(F.unix_micros("as_of") / micros(DAY)).cast("int"))
    labels = {"as_of_date": day, "variant": F.lit(variant)} | _model_columns(model)
    where, chosen = of_cutoffs(cutoffs, variant), F.col("as_of").isin(list(cutoffs))

    def by_user(frame: DataFrame, files: int) -> DataFrame:
        ranged = (
            frame.where(chosen)
            .withColumns(labels)
            .repartitionByRange(files, "as_of_date", "user_id")
        )
        return ranged.sortWithinPartitions("as_of_date", "user_id", "as_of")

    files = 2 * -(-rows // (2 * ROWS_PER_FILE))
    lists = by_user(
        drafts.lists.select("user_id", "as_of", "source", "article_ids", "scores"), files
    )
    ranks = lists.select("*", F.posexplode("article_ids").alias("place", "article_id")).withColumns(
        {"rank": F.col("place") + 1, "score": F.col("scores")[F.col("place")]}
    )
    beside = {
        "pools": drafts.pools(cutoffs).withColumns(labels),
        "histories": by_user(drafts.histories, files),
    }
    together(store.spark, *(partial(store.tables.replace, *part, where) for part in beside.items()))
    store.tables.replace("recommendations", ranks, where)


def published_cutoff(tables: Tables, variant: str) -> datetime | None:
    if not tables.exists("serving"):
        return None
    rows = collect(
        tables.read("serving").where(F.col("variant") == variant).select("as_of").limit(1)
    )
    return rows[0]["as_of"] if rows else None


def publish(tables: Tables, lists: DataFrame, as_of: datetime, variant: str, version: str) -> None:
    """In one commit, make `lists` and the cut-off's fallback list the variant's published ones."""
    pool = tables.read("pools").where(of_cutoffs([as_of], variant)).where("fallback_rank > 0")
    fallback = pool.agg(*_as_one_row("fallback_rank", "fallback_score")).withColumn(
        "source", F.lit("popular")
    )
    rows = (
        lists.where(F.array_size("article_ids") > 0)
        .select("user_id", "source", "article_ids", "scores")
        .unionByName(fallback, allowMissingColumns=True)
        .withColumns(
            {"as_of": F.lit(as_of), "variant": F.lit(variant), "model_version": F.lit(version)}
        )
    )
    tables.replace("serving", rows, f"variant = {literal(variant)}")
    if tables.workspace.catalog:
        tables.create_latest_lists(temporary=False)


def as_lists(recommendations: DataFrame) -> DataFrame:
    """Rows of `recommendations`, gathered into one for each list again."""
    return recommendations.groupBy("as_of", "user_id", "source").agg(*_as_one_row("rank", "score"))


def _as_one_row(rank: str, score: str) -> tuple[Column, Column]:
    in_order = F.sort_array(F.collect_list(F.struct(rank, "article_id", score)))
    return in_order["article_id"].alias("article_ids"), in_order[score].alias("scores")


def _model_columns(model: Model) -> dict[str, Column]:
    return {"model_version": F.lit(model.version), "run_id": F.lit(model.run_id)}
