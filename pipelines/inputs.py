"""The ingested tables as one job reads them: each at one version, whatever arrives meanwhile."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fum_model.text import TEXT_FIELDS
from pipelines.errors import FumError
from pipelines.tables import Tables
from pipelines.threads import together
from pipelines.times import EPOCH

EVENTS = ("impressions", "clicks", "undated_reads")


@dataclass
class Inputs:
    articles: DataFrame
    impressions: DataFrame
    clicks: DataFrame
    undated: DataFrame
    candidates: DataFrame | None
    versions: dict[str, int]

    @classmethod
    def read(cls, tables: Tables) -> "Inputs":
        names = ("articles", "entities", *EVENTS, "candidates")
        latest = together(tables.spark, *(partial(tables.version, name) for name in names))
        versions = {name: v for name, v in zip(names, latest, strict=True) if v >= 0}
        for name in ("articles", "impressions"):
            if name not in versions:
                raise FumError(f"the workspace has no {name} yet; run `fum ingest`")
        frames = {name: tables.read(name, version) for name, version in versions.items()}
        articles = readable_articles(frames["articles"], frames.get("entities"))
        impressions, clicks, undated = (
            frames[name] if name in frames else tables.read(name, -1) for name in EVENTS
        )
        return cls(articles, impressions, clicks, undated, frames.get("candidates"), versions)

    @property
    def reads(self) -> DataFrame:
        """`user_id`, `at` and `article_ids`: every click, and undated reads as of their listing."""
        undated = self.undated.select("user_id", F.col("listed_at").alias("at"), "article_ids")
        return undated.union(self.clicks.select("user_id", "clicked_at", F.array("article_id")))

    def shown_between(self, start: datetime, end: datetime) -> DataFrame:
        return self.impressions.where(between("shown_at", start, end))


def between(column: str, start: datetime, end: datetime) -> Column:
    return (F.col(column) >= start) & (F.col(column) < end)


def id_hash() -> Column:
    """Of `article_id`. Spark groups and looks up a number faster than a string."""
    return F.xxhash64("article_id")


def unknown_among(mentions: DataFrame, articles: DataFrame) -> DataFrame:
    """The rows of `mentions` whose `article_id` is not one of `articles`."""
    known = F.broadcast(articles.select(id_hash().alias("known")))
    return mentions.join(known, id_hash() == F.col("known"), "left_anti")


def readable_articles(articles: DataFrame, entities: DataFrame | None) -> DataFrame:
    """Articles with the text that the model reads, and a hash of it."""
    if entities is None:
        described = articles.withColumn("entities", F.col("entities.label"))
    else:
        mentions = articles.select("article_id", F.posexplode("entities").alias("place", "entity"))
        text = F.coalesce("description", "entity.label").alias("text")
        texts = (
            mentions.join(entities, F.col("entity.id") == F.col("entity_id"), "left")
            .groupBy("article_id")
            .agg(F.sort_array(F.collect_list(F.struct("place", text)))["text"].alias("entities"))
        )
        described = articles.drop("entities").join(texts, "article_id", "left")
    withdrawn_at = F.when(F.col("withdrawn"), F.coalesce("withdrawn_at", F.lit(EPOCH))).when(
        F.col("withdrawn").isNull(), F.col("withdrawn_at")
    )
    fields = [F.concat_ws(" ", name) for name in TEXT_FIELDS]
    return described.select(
        "article_id",
        *TEXT_FIELDS,
        F.conv(F.substring(F.sha2(F.concat_ws("\x1f", *fields), 256), 1, 15), 16, 10)
        .cast("long")
        .alias("text_key"),
        "published_at",
        withdrawn_at.alias("withdrawn_at"),
    )


def text_key(article: Mapping[str, Any]) -> int:
    """The `text_key` of `readable_articles`, for readers that run without Spark."""
    values = [article[name] or "" for name in TEXT_FIELDS]
    fields = [v if isinstance(v, str) else " ".join(x for x in v if x is not None) for v in values]
    return int(hashlib.sha256("\x1f".join(fields).encode()).hexdigest()[:15], 16)
