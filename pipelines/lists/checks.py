"""What must hold before the lists of a cut-off are written."""

from datetime import datetime
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fum_model.timeline import LOOKBACK, Timeline
from pipelines.settings import Checks
from pipelines.tables import collect
from pipelines.times import DAY, micros, show_duration


def tally(lists: DataFrame) -> dict[datetime, dict[str, int]]:
    """For each cut-off, counts of its lists and of their faults."""
    repeated = F.count("*") - F.countDistinct("user_id")
    counts = lists.groupBy("as_of").agg(
        F.count_if(F.col("size") > 0).alias("users"),
        F.count_if("encoded").alias("users_encoded"),
        F.count_if((F.col("size") > 0) & (F.col("source") == "popular")).alias("users_popular"),
        F.sum("size").alias("rows"),
        F.count_if(~F.col("finite")).alias("not_finite"),
        (F.count_if(~F.col("distinct")) + repeated).alias("not_whole"),
    )
    return {row.pop("as_of"): row for row in collect(counts)}


def fault(
    as_of: datetime, counts: dict[str, Any], timeline: Timeline, checks: Checks
) -> str | None:
    """Why these lists must not be written, if anything is wrong."""
    now, day = micros(as_of), micros(DAY)
    if not timeline.traffic(now, micros(checks.max_staleness))[0]:
        silence = show_duration(checks.max_staleness)
        return (
            f"the input is stale: no impression in the {silence} before it (checks.max_staleness)"
        )
    last, *earlier = timeline.traffic(now - day * np.arange(LOOKBACK // day), day)[:, 0]
    usual = np.median([views for views in earlier if views] or [0])
    if last < checks.min_volume * usual:
        return (
            f"the input is thin: {last:,.0f} views in the last day, against a usual {usual:,.0f} "
            "(checks.min_volume)"
        )
    if not counts.get("users"):
        return "the lists are empty: there is no active user, or no candidate"
    if counts["not_finite"]:
        return f"{counts['not_finite']:,} lists have scores that are not finite"
    if counts["not_whole"]:
        return f"{counts['not_whole']:,} lists are repeated or repeat an article"
    return None
