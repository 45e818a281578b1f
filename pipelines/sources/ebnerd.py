"""EB-NeRD's layout: `articles.parquet`, and `behaviors.parquet` and `history.parquet` by split.

Its `total_*` article columns count the future, and are never read.
"""

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.errors import FumError
from pipelines.files import Location
from pipelines.sources.rows import Rows, checked, filled, labelled_as, source_file


def is_articles(spark: SparkSession, file: Location) -> bool:
    types = dict(spark.read.parquet(file.spark_pattern).dtypes)
    return "subtitle" in types and types.get("subcategory", "").startswith("array")


def read_articles(spark: SparkSession, file: Location) -> Rows:
    """A category that comes only as a number becomes the word `c` and that number."""
    rows = _read(spark, file, "article_id", "title", "subtitle", "category", "subcategory")

    def optional(name: str, kind: str) -> Column:
        return (F.col(name) if name in rows.columns else F.lit(None)).cast(kind)

    numbered = F.transform("subcategory", lambda n: F.concat(F.lit("s"), n.cast("string")))
    articles = rows.withColumns(
        {
            "category": F.coalesce(
                filled(optional("category_str", "string")),
                F.concat(F.lit("c"), F.col("category").cast("string")),
            ),
            "subcategory": filled(F.array_join(numbered, " ")),
            "title": filled(F.col("title")),
            "abstract": filled(F.col("subtitle")),
            "entities": labelled_as(F.array_distinct(optional("ner_clusters", "array<string>"))),
            "published_at": optional("published_time", "timestamp"),
        }
    )
    return checked("articles", articles, F.to_json(F.struct("article_id", "title")))


def read_behaviors(spark: SparkSession, file: Location) -> Rows:
    names = ("impression_id", "user_id", "impression_time", "article_ids_inview")
    rows = _read(spark, file, *names)
    impressions = rows.withColumns({"shown_at": F.col(names[2]), "shown": F.col(names[3])})
    if "article_ids_clicked" in rows.columns:
        clicked = F.array_distinct("article_ids_clicked")
        shown = F.concat("shown", F.array_except(clicked, "shown"))
        impressions = impressions.withColumns(
            {"clicked": clicked, "shown": F.coalesce(shown, "shown")}
        )
    return checked("impressions", impressions, F.to_json(F.struct(*names)))


def read_history(spark: SparkSession, file: Location) -> Rows:
    rows = _read(spark, file, "user_id", "article_id_fixed", "impression_time_fixed")
    reads = F.inline(F.arrays_zip("article_id_fixed", "impression_time_fixed"))
    clicks = rows.select("user_id", "file", reads).toDF(
        "user_id", "file", "article_id", "clicked_at"
    )
    clicks = clicks.withColumns({"origin": F.lit("history"), "position": F.lit(0)})
    return checked("clicks", clicks, F.to_json(F.struct("user_id", "article_id", "clicked_at")))


def _read(spark: SparkSession, file: Location, *required: str) -> DataFrame:
    rows = spark.read.parquet(file.spark_pattern)
    if missing := [name for name in required if name not in rows.columns]:
        raise FumError(f"{file} is not in EB-NeRD's layout: it has no column {missing[0]}")
    return rows.select("*", source_file())
