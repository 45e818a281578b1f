"""Written lists against the clicks up to the next cut-off, beside the most-clicked list."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.histories import at_cutoff, with_histories
from pipelines.inputs import Inputs
from pipelines.lists.quality import LIST, K, by_list, clicks_in, list_traits, ndcg, recall
from pipelines.store import Store
from pipelines.tables import collect
from pipelines.threads import together

WINDOWS = (1, 2, 3, 6, 12, 24, 48)  # hours of clicks that the most-clicked list may count
MOST_CLICKED_DEPTH = 2_000  # enough to leave K after what any user has read
TRAITS = ("coverage", "concentration", "novelty", "category_diversity", "fallback_share", "churn")
Figures = dict[str, Any]


@dataclass
class Backtest:
    overall: Figures
    segments: dict[str, dict[Any, Figures]]  # by dimension, then by its value
    lists: DataFrame  # those followed by a click: `as_of`, `user_id`, `clicked`, `top`, `popular`


def measure(store: Store, inputs: Inputs, variant: str, ends: dict[datetime, datetime]) -> Backtest:
    """`ends` gives, for each cut-off to measure, when the next one took over."""

    def written(table: str) -> DataFrame:
        days = F.col("as_of_date").between(min(ends).date(), max(ends).date())
        rows = store.tables.read(table).where((F.col("variant") == variant) & days)
        return rows.where(F.col("as_of").isin(list(ends)))

    top, pools = written("recommendations").where(F.col("rank") <= K), written("pools")
    clicked = by_list(
        clicks_in(store, inputs, {as_of: (as_of, end) for as_of, end in ends.items()})
    )
    in_order = F.sort_array(F.collect_list(F.struct("rank", "article_id")))["article_id"]
    lists = clicked.join(top.groupBy(LIST).agg(in_order.alias("top")), LIST, "inner")
    lists = with_histories(at_cutoff(lists), inputs, 1).select(*LIST, "clicked", "top", "read")
    lists = store.stage(_with_most_clicked(store, inputs, lists, pools, list(ends)))

    recalls = lists.agg(*(F.avg(recall(F.col(f"popular_{hours}"))) for hours in WINDOWS)).collect()[
        0
    ]
    hours = max(WINDOWS, key=lambda hours: recalls[WINDOWS.index(hours)] or 0)
    lists = lists.withColumn("popular", F.col(f"popular_{hours}"))
    items = (
        lists.select("*", F.explode("clicked").alias("article_id"))
        .join(pools.select("as_of", "article_id", "shared"), ["as_of", "article_id"], "left")
        .join(inputs.articles.select("article_id", "category"), "article_id", "left")
    )
    reachable = F.isnotnull("shared") & ~F.array_contains("read", F.col("article_id"))
    one_click = items.withColumn("clicked", F.array("article_id")).fillna("(none)", "category")
    traits, by_cutoff, by_length, by_category, (overall,), (reach,) = together(
        store.spark,
        partial(_by, list_traits(top, pools, inputs.articles), "as_of"),
        partial(_by, lists.groupBy("as_of").agg(*_accuracy()), "as_of"),
        partial(_by, lists.groupBy(_length_band()).agg(*_accuracy()), "band"),
        partial(_by, one_click.groupBy("category").agg(*_accuracy()), "category"),
        partial(collect, lists.agg(*_accuracy())),
        partial(collect, items.agg(F.avg(reachable.cast("int")).alias("reachable_share"))),
    )
    overall |= {"most_clicked_hours": hours, "cutoffs": len(ends)} | reach
    for name in TRAITS:
        values = [figures[name] for figures in traits.values() if figures[name] is not None]
        overall[name] = sum(values) / len(values) if values else None
    segments = {
        "cutoff": {as_of: traits[as_of] | by_cutoff.get(as_of, {}) for as_of in traits},
        "history_length": by_length,
        "category": by_category,
    }
    return Backtest(overall, segments, lists.select(*LIST, "clicked", "top", "popular"))


def _with_most_clicked(
    store: Store, inputs: Inputs, lists: DataFrame, pools: DataFrame, cutoffs: list[datetime]
) -> DataFrame:
    """Adds `popular_<hours>`: the most-clicked candidates that the user has not read."""
    names = {hours: f"popular_{hours}" for hours in WINDOWS}
    spans = {as_of: (as_of - timedelta(hours=WINDOWS[-1]), as_of) for as_of in cutoffs}
    age = F.unix_micros("as_of") - F.unix_micros("clicked_at")
    counts = (
        clicks_in(store, inputs, spans)
        .groupBy("as_of", "article_id")
        .agg(
            *(F.count_if(age <= hours * 3_600_000_000).alias(name) for hours, name in names.items())
        )
        .join(pools.where("shared"), ["as_of", "article_id"], "left_semi")
    )

    def ranking(name: str) -> Column:  # the longest window breaks ties
        entry = F.struct(-F.col(name), -F.col(names[WINDOWS[-1]]), "article_id")
        return F.slice(
            F.sort_array(F.collect_list(entry))["article_id"], 1, MOST_CLICKED_DEPTH
        ).alias(name)

    def unread(name: str) -> Column:
        enough = F.slice(name, 1, F.array_size("read") + K)
        return F.coalesce(F.slice(F.array_except(enough, "read"), 1, K), F.array())

    rankings = counts.groupBy("as_of").agg(*map(ranking, names.values()))
    return lists.join(F.broadcast(rankings), "as_of", "left").withColumns(
        {name: unread(name) for name in names.values()}
    )


def _accuracy() -> list[Column]:
    columns = [F.count("*").alias("lists")]
    for suffix, top in (("", F.col("top")), ("_most_clicked", F.col("popular"))):
        columns += [
            F.avg(recall(top)).alias(f"recall10{suffix}"),
            F.avg(ndcg(top)).alias(f"ndcg10{suffix}"),
        ]
    return columns


def _length_band() -> Column:
    size = F.array_size("read")
    band = (
        F.when(size == 0, "0")
        .when(size < 5, "1-4")
        .when(size < 20, "5-19")
        .when(size < 50, "20-49")
    )
    return band.otherwise("50+").alias("band")


def _by(frame: DataFrame, key: str) -> dict[Any, Figures]:
    return {row.pop(key): row for row in collect(frame)}
