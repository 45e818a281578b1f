"""Who needs a history at which cut-off, and that history.

A moment is a row of `user_id`, `as_of` and `known_by`. Training, evaluation and scoring differ
only in their moments.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.inputs import Inputs, between
from pipelines.times import micros


def cutoff_of(time: str, refresh: timedelta) -> Column:
    """The last cut-off at or before `time`."""
    at = F.unix_micros(time)
    return F.timestamp_micros(at - F.pmod(at, micros(refresh)))


def at_cutoff(users: DataFrame) -> DataFrame:
    """Moments of lists: `users` has `user_id` and `as_of`, and nothing later is known."""
    return users.withColumn("known_by", F.timestamp_micros(F.unix_micros("as_of") - 1))


def active_users(inputs: Inputs, cutoffs: Sequence[datetime], within: timedelta) -> DataFrame:
    """The moments of users with a dated event in the span `within` before each cut-off."""
    reads = inputs.clicks.where((F.col("origin") == "history") & F.col("clicked_at").isNotNull())
    events = inputs.impressions.select("user_id", F.col("shown_at").alias("at")).union(
        reads.select("user_id", "clicked_at")
    )
    events = events.where(between("at", min(cutoffs) - within, max(cutoffs)))
    active = [
        F.max(F.when(between("at", as_of - within, as_of), F.lit(as_of))) for as_of in cutoffs
    ]
    by_user = events.groupBy("user_id").agg(F.array(*active).alias("cutoffs"))
    moments = by_user.select("user_id", F.explode("cutoffs").alias("as_of"))
    return at_cutoff(moments.where(F.col("as_of").isNotNull()))


def with_histories(
    moments: DataFrame, inputs: Inputs, length: int, frozen: bool = False
) -> DataFrame:
    """Adds `read` (every distinct known article clicked, newest first), `history` (its first
    `length`) and `history_key` (a hash of those and their texts).

    A dated click counts if it is before `as_of`. An undated one comes before all dated ones, and
    counts once the log has listed it, by `known_by`.
    """
    clicks = inputs.clicks.where(F.col("origin") == "history") if frozen else inputs.clicks
    edition = F.xxhash64("article_id", "text_key").alias("edition")
    click = F.struct(
        F.col("clicked_at").isNotNull().alias("dated"),
        F.unix_micros(F.coalesce("clicked_at", "listed_at")).alias("at"),
        "position",
        "article_id",
        "edition",
    )
    by_user = (
        clicks.join(
            F.broadcast(inputs.articles.select("article_id", edition)), "article_id", "inner"
        )
        .repartition("user_id")
        .groupBy("user_id")
        .agg(F.sort_array(F.collect_list(click), asc=False).alias("clicks"))
    )
    as_of, known_by = F.unix_micros("as_of"), F.unix_micros("known_by")
    seen = F.filter(
        "clicks", lambda c: c["at"] <= F.when(c["dated"], as_of - 1).otherwise(known_by)
    )
    read = F.coalesce(F.array_distinct("seen.article_id"), F.array())
    key = F.xxhash64(F.slice(F.array_distinct("seen.edition"), 1, length))
    return (
        moments.join(by_user, "user_id", "left")
        .select(*moments.columns, seen.alias("seen"))
        .select(*moments.columns, read.alias("read"), key.alias("history_key"))
        .withColumn("history", F.slice("read", 1, length))
        .drop("known_by")
    )


def impressions_with_histories(
    impressions: DataFrame, inputs: Inputs, refresh: timedelta, length: int, frozen: bool
) -> DataFrame:
    """Adds each impression's `as_of` and `history`. It knows the history that its own row lists."""
    moments = impressions.withColumns(
        {"as_of": cutoff_of("shown_at", refresh), "known_by": F.col("shown_at")}
    )
    return with_histories(moments, inputs, length, frozen).drop("read", "history_key")
