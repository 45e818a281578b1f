"""How good lists are: against the clicks that followed them, and as lists."""

from collections.abc import Mapping
from datetime import datetime

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from pipelines.histories import at_cutoff, cutoff_of
from pipelines.inputs import Inputs
from pipelines.lists.drafts import draft_lists
from pipelines.models import Model
from pipelines.settings import Settings
from pipelines.store import Store
from pipelines.tables import collect
from pipelines.times import DAY, cutoff_before, cutoffs_between

K = 10
LIST = ["as_of", "user_id"]
Spans = Mapping[datetime, tuple[datetime, datetime]]  # for each cut-off, [start, end)


def clicks_in(store: Store, inputs: Inputs, spans: Spans) -> DataFrame:
    """The logged clicks in each cut-off's span, with that cut-off as `as_of`."""
    days = [
        {"as_of": as_of, "start": start, "end": end, "day": day}
        for as_of, (start, end) in spans.items()
        for day in cutoffs_between(cutoff_before(start, DAY), end, DAY)
    ]
    clicks = inputs.clicks.where(F.col("origin") == "impression")
    clicks = clicks.where(F.col("clicked_at") >= min(day["start"] for day in days))
    return (
        clicks.withColumn("day", cutoff_of("clicked_at", DAY))
        .join(F.broadcast(store.spark.createDataFrame(pa.Table.from_pylist(days))), "day", "inner")
        .where((F.col("clicked_at") >= F.col("start")) & (F.col("clicked_at") < F.col("end")))
        .select(*LIST, "article_id", "clicked_at")
    )


def by_list(clicks: DataFrame) -> DataFrame:
    return clicks.groupBy(LIST).agg(F.collect_set("article_id").alias("clicked"))


def recall(top: Column) -> Column:
    """The share of `clicked` that is in `top`."""
    return F.array_size(F.array_intersect("clicked", top)) / F.array_size("clicked")


def ndcg(top: Column) -> Column:
    """Gain 1 / log2(1 + rank) for each of `clicked`, over the most that `K` places can give."""

    def total(ranks: Column) -> Column:
        return F.aggregate(
            ranks,
            F.lit(0.0),
            lambda sum_, rank: sum_ + F.when(rank > 0, 1 / F.log2(1 + rank)).otherwise(0),
        )

    ideal = F.sequence(F.lit(1), F.least(F.array_size("clicked"), F.lit(K)))
    return total(F.transform("clicked", lambda article: F.array_position(top, article))) / total(
        ideal
    )


def recall_of_model(
    store: Store, inputs: Inputs, model: Model, settings: Settings, clicked: DataFrame
) -> float | None:
    """Mean recall@10 of the lists that `model` would make for the rows of `by_list`."""
    cutoffs = [row["as_of"] for row in collect(clicked.select("as_of").distinct())]
    if not cutoffs:
        return None
    moments, short = at_cutoff(clicked.select(LIST)), settings.updated({"top_k": K})
    lists = draft_lists(store, inputs, model, short, moments, cutoffs).lists
    return (
        clicked.join(lists, LIST, "inner").agg(F.avg(recall(F.col("article_ids")))).collect()[0][0]
    )


def list_traits(top: DataFrame, pools: DataFrame, articles: DataFrame) -> DataFrame:
    """For each cut-off, what its lists are like. `top` holds their first `K` rows."""
    cutoff = Window.partitionBy("as_of")
    smoothed = F.col("clicks_24h") + 1
    pools = pools.select(
        "as_of",
        "article_id",
        F.count("*").over(cutoff).alias("pool"),
        F.log2(F.sum(smoothed).over(cutoff) / smoothed).alias("surprise"),
    )
    places = (
        top.groupBy("as_of", "article_id").count().join(pools, ["as_of", "article_id"], "inner")
    )
    leading = F.row_number().over(cutoff.orderBy(F.desc("count"), "article_id")) <= K
    of_articles = (
        places.withColumn("leading", leading)
        .groupBy("as_of")
        .agg(
            (F.count("*") / F.max("pool")).alias("coverage"),
            (F.sum(F.col("count") * F.col("leading").cast("int")) / F.sum("count")).alias(
                "concentration"
            ),
            (F.sum(F.col("count") * F.col("surprise")) / F.sum("count")).alias("novelty"),
        )
    )
    lists = (
        top.join(articles.select("article_id", "category"), "article_id", "left")
        .groupBy(*LIST, "source")
        .agg(
            F.collect_set("article_id").alias("ids"), F.collect_set("category").alias("categories")
        )
    )
    before = F.lag("ids").over(Window.partitionBy("user_id").orderBy("as_of"))
    changed = F.array_size(F.array_except("ids", before)) / F.array_size("ids")
    of_lists = (
        lists.withColumn("changed", changed)
        .groupBy("as_of")
        .agg(
            F.avg(F.array_size("categories")).alias("category_diversity"),
            F.avg((F.col("source") == "popular").cast("int")).alias("fallback_share"),
            F.avg("changed").alias("churn"),
        )
    )
    return of_articles.join(of_lists, "as_of", "inner")
