"""From the histories that impressions list to rows of `undated_reads`."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from pipelines.tables import Tables

LISTING_KEY = ["user_id", "listed_at", "article_ids"]


def newly_listed(tables: Tables, impressions: DataFrame) -> DataFrame | None:
    """What each history adds to those listed before it, stored or not. None if there are none."""
    if "history" not in impressions.columns:
        return None
    arriving = impressions.where(F.array_size("history") > 0).select(
        "user_id", F.col("shown_at").alias("listed_at"), F.col("history").alias("article_ids")
    )
    if arriving.isEmpty():
        return None
    stored = tables.read("undated_reads").join(arriving, "user_id", "left_semi")
    rows = arriving.unionByName(stored, allowMissingColumns=True).repartition("user_id")
    firsts = rows.groupBy("user_id", "position", "article_ids").agg(
        F.min("listed_at").alias("listed_at")
    )
    earlier = (
        Window.partitionBy("user_id")
        .orderBy("listed_at", F.asc_nulls_last("position"), "article_ids")
        .rowsBetween(Window.unboundedPreceding, -1)
    )
    ids, known = F.col("article_ids"), F.col("known")
    new = F.reverse(F.array_except(F.reverse(ids), known))
    is_arriving = F.isnull("position")
    has_new = (F.array_size(known) == 0) | (F.array_size(new) > 0)  # the first spares the second
    return (
        firsts.withColumn("known", F.flatten(F.collect_list(ids).over(earlier)))
        .where(is_arriving & has_new)
        .withColumns({"position": F.array_size(known), "article_ids": new})
        .drop("known")
    )
