"""How often each article was shown and clicked over time: the raw form of its statistics."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fum_model.timeline import BUCKET, LOOKBACK
from pipelines.inputs import Inputs
from pipelines.settings import Candidates
from pipelines.times import TICK, micros


def count_activity(
    inputs: Inputs, cutoffs: Sequence[datetime], end: datetime, candidates: Candidates
) -> DataFrame:
    """`views`, `clicks` and `chance` by `article_id` and `bucket`, from before `end`.

    Every cut-off is the edge of a bucket. `chance` is the clicks that the article would have had
    if they had fallen evenly within each impression.
    """
    first = min(cutoffs)
    spans = [micros(candidates.max_age), micros(candidates.popular_window)]
    step = math.gcd(BUCKET, *spans, *(micros(as_of - first) for as_of in cutoffs))
    lookback: timedelta = max(LOOKBACK, *spans) * TICK
    at = F.unix_micros("shown_at")
    impressions = inputs.shown_between(first - lookback, end).withColumn(
        "bucket", at - F.pmod(at - micros(first), step) + step
    )
    # Whole 4,096ths add up exactly, so the order of the rows cannot change a sum.
    share = F.floor(F.try_divide(F.array_size("clicked") * 4096, F.array_size("shown"))) / 4096
    items = impressions.select(
        "bucket", "clicked", "shown", F.coalesce(share, F.lit(0.0)).alias("share")
    )
    return (
        items.sortWithinPartitions("bucket")  # so that the counts being added to stay in the cache
        .select("*", F.explode("shown").alias("article_id"))
        .groupBy("article_id", "bucket")
        .agg(
            F.count("*").alias("views"),
            F.count_if(F.array_contains("clicked", F.col("article_id"))).alias("clicks"),
            F.sum("share").alias("chance"),
        )
    )
