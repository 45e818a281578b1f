"""Who needs a history at which cut-off, and that history.

A moment is a row of `user_id`, `as_of` and `known_by`. Training, evaluation and scoring differ
only in their moments.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial, reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.inputs import Inputs, between, id_hash, unknown_among
from pipelines.settings import Settings
from pipelines.times import EPOCH, micros

MOMENT = ["user_id", "as_of", "known_by"]


def cutoff_of(time: str, refresh: timedelta) -> Column:
    """The last cut-off at or before `time`."""
    at = F.unix_micros(time)
    return F.timestamp_micros(at - F.pmod(at, micros(refresh)))


def at_cutoff(users: DataFrame) -> DataFrame:
    """Moments of lists: `users` has `user_id` and `as_of`, and nothing later is known."""
    return users.withColumn("known_by", F.timestamp_micros(F.unix_micros("as_of") - 1))


def active_users(inputs: Inputs, cutoffs: Sequence[datetime], within: timedelta) -> DataFrame:
    """The moments of users with a dated event in the span `within` before each cut-off."""
    reads = inputs.clicks.where(F.col("origin") == "history")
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
    moments: DataFrame,
    inputs: Inputs,
    length: int,
    frozen: bool = False,
    tasks: int | None = None,
) -> DataFrame:
    """Adds `read` (every distinct known article clicked, newest first) and `history` (its first
    `length`).

    A dated click counts if it is before `as_of`. An undated one comes before all dated ones, and
    counts once the log has listed it, by `known_by`.
    """
    clicks = inputs.clicks.where(F.col("origin") == "history") if frozen else inputs.clicks
    known = F.broadcast(inputs.articles.select("article_id"))
    listed = inputs.undated.select("user_id", F.explode("article_ids").alias("article_id"))

    def timed(time: str, ids: str) -> Column:
        return F.struct(F.unix_micros(time).alias("at"), "position", F.col(ids).alias("ids"))

    # Undated reads stay in their lists, which are far cheaper to shuffle and sort than their items.
    kinds = {
        "undated": (inputs.undated, timed("listed_at", "article_ids")),
        "unknown": (unknown_among(listed, inputs.articles), F.col("article_id")),
        "dated": (clicks.join(known, "article_id", "left_semi"), timed("clicked_at", "article_id")),
    }
    rows = reduce(
        partial(DataFrame.unionByName, allowMissingColumns=True),
        (frame.select("user_id", value.alias(kind)) for kind, (frame, value) in kinds.items()),
    )
    by_user = (
        (rows.repartition(tasks, "user_id") if tasks else rows.repartition("user_id"))
        .sortWithinPartitions("user_id")  # so that each user's lists are built in one step
        .groupBy("user_id")
        .agg(*(F.sort_array(F.collect_list(kind)).alias(kind) for kind in kinds))
    )

    def before(kind: str, end: Column) -> Column:
        return F.slice(f"{kind}.ids", 1, _count_below(F.col(f"{kind}.at"), end))

    undated = F.array_except(F.flatten(before("undated", F.unix_micros("known_by") + 1)), "unknown")
    read = F.array_distinct(F.reverse(F.concat(undated, before("dated", F.unix_micros("as_of")))))
    return (
        moments.join(by_user, "user_id", "left")
        .select(*moments.columns, F.coalesce(read, F.array()).alias("read"))
        .withColumn("history", F.slice("read", 1, length))
    )


def with_keys(histories: DataFrame, inputs: Inputs, cutoffs: Sequence[datetime]) -> DataFrame:
    """Adds `history_key`: a hash of `history`, and of the texts of all that was read by then."""
    # Hashes of 40 bits, so that they can be added up.
    edition = F.shiftright(F.xxhash64("article_id", "text_key"), 24).alias("edition")
    editions = F.broadcast(inputs.articles.select(id_hash().alias("hash"), edition))
    sums = [F.sum(F.when(F.col("at") < as_of, F.col("edition"))) for as_of in cutoffs]
    texts = (
        inputs.reads.select("user_id", "at", F.explode("article_ids").alias("article_id"))
        .join(editions, id_hash() == F.col("hash"))
        .groupBy("user_id")
        .agg(F.map_from_arrays(F.array(*map(F.lit, cutoffs)), F.array(*sums)).alias("texts"))
    )
    return (
        histories.join(texts.hint("shuffle_hash"), "user_id", "left")
        .withColumn("history_key", F.xxhash64("history", F.col("texts")[F.col("as_of")]))
        .drop("texts")
    )


def _count_below(values: Column, limit: Column) -> Column:
    """By sorting, which Spark compiles. It would interpret the lambda of a `filter`, slowly."""
    return F.array_position(F.sort_array(F.concat(values, F.array(limit))), limit).cast("int") - 1


def impressions_with_histories(
    impressions: DataFrame, inputs: Inputs, settings: Settings, tasks: int
) -> DataFrame:
    """Adds each impression's `as_of` and `history`. It knows the history that its own row lists.

    Impressions that must see the same share a moment, so a user with very many of them costs one
    pass over their clicks for each cut-off. The result has `tasks` partitions, by user.
    """
    undated = inputs.undated.groupBy("user_id")
    listed = undated.agg(F.max("listed_at").alias("last_listed")).repartition(tasks, "user_id")
    known_by = F.least("shown_at", F.coalesce("last_listed", F.lit(EPOCH)))
    rows = (
        impressions.repartition(tasks, "user_id")
        .join(listed.hint("shuffle_hash"), "user_id", "left")
        .withColumns({"as_of": cutoff_of("shown_at", settings.refresh), "known_by": known_by})
    )
    length, frozen = settings.clicks_kept, settings.history.frozen
    moments = with_histories(rows.select(MOMENT).distinct(), inputs, length, frozen, tasks)
    own = moments.select("user_id", F.struct(MOMENT[1:]).alias("moment"), "history")
    # As an equality, the moment would be a join key, and both sides would be shuffled again.
    is_same = F.struct(MOMENT[1:]).between(F.col("moment"), F.col("moment"))
    return (
        rows.join(own.hint("merge"), "user_id", "inner")
        .where(is_same)
        .select(*impressions.columns, "as_of", "history")
        .repartition(tasks, "user_id")  # a join may have taken the session's number instead
    )
