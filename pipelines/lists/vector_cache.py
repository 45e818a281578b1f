"""Keeps new user vectors, and keeps both vector caches bounded."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.models import Model
from pipelines.tables import Tables, collect, literal

MODELS_KEPT = 3
SLACK = 1.5  # a model's rows may grow to this many times its users


def keep_vectors(tables: Tables, lists: DataFrame, model: Model, users: int, encoded: int) -> None:
    """`lists` are those of one cut-off. New vectors are appended until stale ones pile up; then
    the model's rows are rewritten as one for each of these users."""
    if not encoded:
        return
    name, keys = model.folder.name, ["user_id", "history_key"]
    cache = tables.read("user_vectors")
    sizes = {row["model"]: row["count"] for row in collect(cache.groupBy("model").count())}
    new = lists.where(F.col("vector").isNotNull()).select(
        F.lit(name).alias("model"), *keys, "vector"
    )
    if sizes.get(name, 0) + min(encoded, users) <= SLACK * users:
        tables.append("user_vectors", new)
    else:
        in_use = cache.where(F.col("model") == name).join(lists.select(keys), keys, "left_semi")
        rows = new.unionByName(in_use).dropDuplicates(keys)
        tables.replace("user_vectors", rows, f"model = {literal(name)}")
    if name not in sizes and len(sizes) >= MODELS_KEPT:
        # Model folders sort by their time of creation.
        kept = [name, *sorted(sizes)[1 - MODELS_KEPT :]]
        for table in ("user_vectors", "article_vectors"):
            tables.run(
                table, f"DELETE FROM {{}} WHERE model NOT IN ({', '.join(map(literal, kept))})"
            )
