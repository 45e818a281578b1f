"""MIND's layout: `news.tsv` and `behaviors.tsv`, split on tabs, with no quoting."""

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.files import Location
from pipelines.sources.dates import parse_times
from pipelines.sources.rows import MAX_ROW_BYTES, Rows, checked, filled, source_file

ENTITIES = "array<struct<WikidataId: string, Label: string>>"


def read_news(spark: SparkSession, file: Location) -> Rows:
    lines = _lines(spark, file)
    in_title, in_abstract = (F.from_json(_field(n), ENTITIES) for n in (6, 7))
    mentions = F.concat(*(F.coalesce(found, F.array()) for found in (in_title, in_abstract)))
    entities = F.transform(
        mentions, lambda e: F.struct(e["WikidataId"].alias("id"), e["Label"].alias("label"))
    )
    names = ("article_id", "category", "subcategory", "title", "abstract", "url")
    articles = lines.withColumns(
        {name: _field(n) for n, name in enumerate(names)} | {"entities": F.array_distinct(entities)}
    )
    unreadable = (_field(6).isNotNull() & in_title.isNull()) | (
        _field(7).isNotNull() & in_abstract.isNull()
    )
    return checked(
        "articles",
        articles,
        F.col("value"),
        *_line_problems(4, 8),
        (unreadable, "the entities are not a JSON list"),
    )


def read_behaviors(spark: SparkSession, file: Location) -> Rows:
    """Shown items are `id-1`, `id-0` or, in an unlabelled split, `id`.

    Labels are cut off by replacing text, which is several times faster than a function for each
    item: every skipped item comes to end in a tab, and every clicked one in `-1 `.
    """

    def words(number: int) -> Column:
        text = F.trim(F.get("fields", number))
        return F.when(text.contains("  "), F.regexp_replace(text, " +", " ")).otherwise(text)

    lines = _lines(spark, file).withColumns(
        {"items": words(4), "reads": words(3), "time": _field(2)}
    )
    lines = lines.withColumn(
        "marked", F.replace(F.concat("items", F.lit(" ")), F.lit("-0 "), F.lit("\t"))
    )
    lines = lines.withColumns(
        {"bare": F.replace("marked", F.lit("-1 "), F.lit("\t")), "parts": F.split("marked", "-1 ")}
    )
    has_labels, lacks_labels = F.col("bare").contains("\t"), F.col("bare").contains(" ")
    before_labels = F.slice("parts", 1, F.array_size("parts") - 1)
    time = F.col("time")
    usual_time = F.try_to_timestamp(time, F.lit("M/d/yyyy h:mm:ss a"))
    impressions = lines.withColumns(
        {
            "impression_id": _field(0),
            "user_id": _field(1),
            "shown_at": F.coalesce(usual_time, parse_times(time, "mdy")),
            "history": F.split(F.nullif("reads", F.lit("")), " "),
            "shown": F.when(has_labels, F.array_remove(F.split("bare", "\t"), "")).otherwise(
                F.split(F.nullif("items", F.lit("")), " ")
            ),
            "clicked": F.when(
                has_labels,
                F.array_distinct(
                    F.transform(before_labels, lambda p: F.substring_index(p, "\t", -1))
                ),
            ),
        }
    )
    return checked(
        "impressions",
        impressions,
        F.col("value"),
        *_line_problems(5, 5),
        (time.isNotNull() & F.isnull("shown_at"), "the time is not a date"),
        (has_labels & lacks_labels, "some items have no label, or one that is not 0 or 1"),
    )


def _lines(spark: SparkSession, file: Location) -> DataFrame:
    lines = spark.read.text(file.spark_pattern).select("value", source_file())
    readable = F.when(F.octet_length("value") <= MAX_ROW_BYTES, F.col("value"))
    return lines.where(F.col("value").rlike("[^ \t]")).withColumn("fields", F.split(readable, "\t"))


def _field(number: int) -> Column:
    return filled(F.get("fields", number))


def _line_problems(least: int, most: int) -> list[tuple[Column, str | Column]]:
    count = F.array_size("fields")
    beyond = F.array_join(F.slice("fields", most + 1, MAX_ROW_BYTES), "")
    return [
        (F.isnull("fields"), f"the row is longer than {MAX_ROW_BYTES:,} bytes"),
        (~F.is_valid_utf8("value"), "the text is not UTF-8"),
        (
            (count < least) | (F.trim(beyond) != ""),
            F.format_string(f"expected {most} fields between tabs, found %d", count),
        ),
    ]
