"""What every source gives: rows in a table's columns, each with its origin and any problem."""

from functools import reduce
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.tables import conform

MAX_ROW_BYTES = 16_000_000
MAX_SHOWN = 10_000
MAX_HISTORY = 1_000_000
MAX_ID = 1_000
MAX_TEXT = 100_000
KINDS = ("articles", "entities", "impressions", "clicks", "candidates")


class Rows(NamedTuple):
    """`frame` has the columns of the table `kind`, then `file`, `problem` and `raw`.

    Impressions also have `history`, the undated reads that the row lists, oldest first, and
    `partial`, which says that the row adds to its impression and does not replace it.
    """

    kind: str
    frame: DataFrame


def checked(
    kind: str, frame: DataFrame, raw: Column, *problems: tuple[Column, str | Column]
) -> Rows:
    """`problems` are the source's own, as (condition, reason); the first that holds is given."""
    extra = {"history": "array<string>", "partial": "boolean"} if kind == "impressions" else {}
    carried = [
        (F.col(name) if name in frame.columns else F.lit(None)).cast(type_).alias(name)
        for name, type_ in extra.items()
    ]
    frame = conform(
        frame, kind, *carried, "file", raw.alias("raw"), _first(problems).alias("problem")
    )
    frame = frame.withColumn("problem", F.coalesce("problem", _first(_problems(kind))))
    return Rows(
        kind,
        frame.withColumn("raw", F.when(F.col("problem").isNotNull(), F.left("raw", F.lit(1000)))),
    )


def _first(problems: "tuple[tuple[Column, str | Column], ...]") -> Column:
    nothing = F.lit(None).cast("string")
    return reduce(lambda rest, case: F.when(*case).otherwise(rest), reversed(problems), nothing)


def _problems(kind: str) -> tuple[tuple[Column, str], ...]:
    def longer(name: str, limit: int) -> tuple[Column, str]:
        return F.length(name) > limit, f"{name} is longer than {limit:,} characters"

    def more(name: str, limit: int) -> tuple[Column, str]:
        return F.array_size(name) > limit, f"{name} lists more than {limit:,} items"

    def ids(*names: str) -> list[tuple[Column, str]]:
        return [p for n in names for p in ((F.isnull(n), f"{n} is empty"), longer(n, MAX_ID))]

    no_articles = F.coalesce(F.array_size("shown"), F.lit(0)) == 0, "no article was shown"
    by_kind = {
        "articles": (*ids("article_id"), longer("title", MAX_TEXT), longer("abstract", MAX_TEXT)),
        "entities": (*ids("entity_id"), longer("description", MAX_TEXT)),
        "impressions": (
            *ids("user_id"),
            (F.isnull("shown_at"), "shown_at is empty"),
            no_articles,
            more("shown", MAX_SHOWN),
            more("history", MAX_HISTORY),
        ),
        "clicks": (*ids("user_id", "article_id"), (F.isnull("clicked_at"), "clicked_at is empty")),
        "candidates": tuple(ids("article_id")),
    }
    return by_kind[kind]


def filled(text: Column) -> Column:
    """Trimmed, and null if nothing is left."""
    return F.nullif(F.btrim(text, F.lit(" \t\r\n\u00a0\ufeff")), F.lit(""))


def labelled_as(labels: Column) -> Column:
    """Entities that have a label and no id."""
    return F.transform(labels, lambda label: F.struct(label.alias("id"), label.alias("label")))


def source_file() -> Column:
    return F.url_decode(F.replace(F.col("_metadata.file_path"), F.lit("+"), F.lit("%2B"))).alias(
        "file"
    )
