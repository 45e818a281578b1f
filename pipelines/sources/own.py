"""The user's own tables, through a mapping from our column names to theirs."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.errors import FumError
from pipelines.files import Location
from pipelines.schemas import TABLES
from pipelines.settings import Source, Table
from pipelines.sources.dates import date_order, parse_times
from pipelines.sources.formats import MARKS, marked, open_files
from pipelines.sources.rows import Rows, checked, filled, labelled_as

COLUMNS = {kind: list(TABLES[kind].columns) for kind in ("articles", "entities", "candidates")} | {
    "impressions": [*TABLES["impressions"].columns, "article_id"],
    "clicks": ["user_id", "article_id", "clicked_at"],
}
REQUIRED = {
    "articles": ["article_id"],
    "entities": ["entity_id", "description"],
    "impressions": ["user_id", "shown_at", "shown|article_id"],
    "clicks": COLUMNS["clicks"],
    "candidates": ["article_id"],
}
NOTHING = ("null", "nan", "n/a", "na", "none", "nat", "\\n", "-", "#n/a")  # in times and flags


def check_mapping(kind: str, table: Table) -> None:
    for name in table.columns.keys() - set(COLUMNS[kind]):
        raise FumError(f"source.{kind}.columns has no {name}; it takes {', '.join(COLUMNS[kind])}")


def read_own(
    spark: SparkSession, kind: str, place: Location | None, source: Source
) -> Iterator[Rows]:
    """From `place`, or else from the catalog table that the settings name."""
    table: Table = getattr(source, kind)
    lacks = partial(_lacks, kind, table)
    if place:
        frames: Iterable[DataFrame] = open_files(spark, place, table.format, lacks)
    elif table.table and spark.catalog.tableExists(table.table):
        frames = [marked(spark.table(table.table), table.table)]
    else:
        raise FumError(f"there is no table {table.table} (source.{kind}.table)")
    for frame in frames:
        if missing := lacks(frame.columns):
            raise FumError(f"{place or table.table} has no {missing[0]}")
        yield _Mapped(frame, kind, table, source.date_order, str(place or table.table)).rows()


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _lacks(kind: str, table: Table, header: Iterable[str]) -> list[str]:
    present = {_plain(name) for name in header if name not in MARKS}
    return [
        f"column {' or '.join(table.columns.get(n, n) for n in names)} "
        f"(source.{kind}.columns.{names[0]})"
        for names in (wanted.split("|") for wanted in [*REQUIRED[kind], *table.columns])
        if not any(_plain(table.columns.get(name, name)) in present for name in names)
    ]


class _Mapped:
    """Converts one frame's columns, and collects the problems that rows may have."""

    def __init__(self, frame: DataFrame, kind: str, table: Table, order: str | None, where: str):
        self.kind, self.order, self.where = kind, order, where
        theirs = [_plain(name) if name not in MARKS else "" for name in frame.columns]
        self.frame = frame.toDF(
            *(n if n in MARKS else f"c{i}" for i, n in enumerate(frame.columns))
        )
        self.columns: dict[str, tuple[Column, str]] = {}
        for name in COLUMNS[kind]:
            wanted = _plain(table.columns.get(name, name))
            if theirs.count(wanted) > 1:
                raise FumError(f"{where} has two columns named {table.columns.get(name, name)}")
            if wanted in theirs:
                column, type_ = self.frame.dtypes[theirs.index(wanted)]
                self.columns[name] = F.col(column), type_
        self.problems: list[tuple[Column, str | Column]] = [
            (F.col("_broken").isNotNull(), F.col("_broken"))
        ]

    def rows(self) -> Rows:
        types = {name: type_ for name, (type_, _) in TABLES[self.kind].columns.items()}
        readers = {"string": self.text, "timestamp": self.time, "boolean": self.flag}
        values = {n: readers[types[n]](n) for n in self.columns if types.get(n) in readers}
        if self.kind == "articles":
            values |= {
                n: self.items(n, "[,;|]") for n in ("topics", "entities") if n in self.columns
            }
            if "entities" in values:
                values["entities"] = labelled_as(values["entities"])
        if self.kind == "clicks":
            values |= {"origin": F.lit("history"), "position": F.lit(0)}
        if self.kind == "impressions":
            values |= self.lists() if "shown" in self.columns else self.one_item()
        rows = self.frame.withColumns(values | {"file": F.col("_file")})
        return checked(self.kind, rows, F.col("_raw"), *self.problems)

    def lists(self) -> dict[str, Column]:
        shown = self.items("shown", r"[\s,;|]")
        if "clicked" not in self.columns:
            return {"shown": shown}
        clicked = F.array_distinct(F.coalesce(self.items("clicked", r"[\s,;|]"), F.array()))
        self.problems.append(
            (
                F.array_size(F.array_except(clicked, shown)) > 0,
                "a clicked id is not among those shown",
            )
        )
        return {"shown": shown, "clicked": clicked}

    def one_item(self) -> dict[str, Column]:
        shown = F.array_compact(F.array(self.text("article_id")))
        values = {"shown": shown, "partial": F.lit(True)}
        if "clicked" in self.columns:
            values["clicked"] = F.when(self.flag("clicked"), shown).otherwise(F.array())
        return values

    def text(self, name: str) -> Column:
        column, type_ = self.columns[name]
        if type_ in ("double", "float"):  # whole numbers, after a trip through pandas
            return F.when(column == F.floor(column), F.floor(column).cast("string")).when(
                ~F.isnan(column), column.cast("string")
            )
        return filled(column.cast("string"))

    def value(self, name: str) -> Column:
        return F.when(~F.lower(self.text(name)).isin(*NOTHING), self.text(name))

    def time(self, name: str) -> Column:
        column, type_ = self.columns[name]
        if type_.startswith(("timestamp", "date")):
            return column.cast("timestamp")
        text = self.value(name)
        order = self.order or date_order(self.frame, text, f"{self.where}, {name}")
        self.frame = self.frame.withColumn(f"_{name}", text)
        self.frame = self.frame.withColumn(name, parse_times(F.col(f"_{name}"), order))
        self.problems.append(
            (F.col(f"_{name}").isNotNull() & F.isnull(name), f"{name} is not a date")
        )
        return F.col(name)

    def flag(self, name: str) -> Column:
        text = self.value(name)
        flag = F.regexp_replace(text, r"[.,]0+$", "").try_cast("boolean")
        self.problems.append(
            (text.isNotNull() & flag.isNull(), f"{name} is not true, false, 1 or 0")
        )
        return flag

    def items(self, name: str, separators: str) -> Column:
        """A real list, a JSON list, or items between separators."""
        column, type_ = self.columns[name]
        if type_.startswith("array"):
            found = column.cast("array<string>")
        else:
            text = self.text(name)
            split = F.transform(
                F.split(text, separators), lambda item: F.btrim(item, F.lit(" []'\""))
            )
            found = F.coalesce(
                F.when(text.startswith('["'), F.from_json(text, "array<string>")), split
            )
        return F.array_compact(F.transform(found, filled))
