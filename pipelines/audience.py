"""A sample of clicks, each with what its reader had read before."""

from dataclasses import replace
from datetime import datetime

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from fum_model.audience import SPAN
from fum_model.timeline import BUCKET
from pipelines.histories import cutoff_of, with_histories
from pipelines.inputs import Inputs, between
from pipelines.store import Store
from pipelines.times import TICK, cutoff_before

CLICKS_PER_BUCKET = 200  # workers hold the sample whole, so it must not grow with traffic


def sample_readers(
    store: Store, inputs: Inputs, first: datetime, end: datetime, reads: int
) -> DataFrame:
    """`article_id`, `bucket`, `place` and `history`, for cut-offs from `first` to `end`.

    Buckets follow the clock and clicks are drawn by a hash, so every job draws the same ones.
    """
    length = BUCKET * TICK
    start, stop = cutoff_before(first - SPAN * TICK, length), cutoff_before(end, length)
    drawn = F.xxhash64("user_id", "article_id", "clicked_at")
    place = F.row_number().over(Window.partitionBy("as_of").orderBy(drawn))
    moments = store.hold(
        inputs.clicks.where((F.col("origin") == "impression") & between("clicked_at", start, stop))
        .withColumn("as_of", cutoff_of("clicked_at", length))
        .withColumn("place", place)
        .where(F.col("place") <= CLICKS_PER_BUCKET)
        .groupBy("user_id", "as_of")
        .agg(
            F.max("clicked_at").alias("known_by"),
            F.collect_list(F.struct("article_id", "place")).alias("sampled"),
        )
    )
    users = F.broadcast(moments.select("user_id"))
    clicks, undated = (
        rows.join(users, "user_id", "left_semi") for rows in (inputs.clicks, inputs.undated)
    )
    return with_histories(moments, replace(inputs, clicks=clicks, undated=undated), reads).select(
        F.inline("sampled"), (F.unix_micros("as_of") + BUCKET).alias("bucket"), "history"
    )
