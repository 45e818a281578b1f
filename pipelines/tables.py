"""Reading and writing the Delta tables, by path or by catalog name."""

import json
import random
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from typing import Any, TypeVar

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.schemas import LATEST_LISTS, TABLES, Schema
from pipelines.times import show
from pipelines.workspace import Workspace

T = TypeVar("T")
ATTEMPTS = 8
CONFLICT = re.compile(r"Concurrent\w+Exception|DELTA_CONCURRENT|(Protocol|Metadata)Changed")


def literal(value: str | date) -> str:
    """`value` as Spark SQL. Delta's statements do not all take parameters."""
    if isinstance(value, datetime):
        return f"TIMESTAMP '{show(value)}'"
    if isinstance(value, date):
        return f"DATE '{value}'"
    # Spark would replace ${name} even inside quotes.
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'").replace("$", "\\u0024") + "'"


class Tables:
    """A table comes into being when it is first written. Until then it reads as empty."""

    def __init__(self, spark: SparkSession, workspace: Workspace) -> None:
        self.spark, self.workspace = spark, workspace

    def sql_name(self, name: str) -> str:
        if self.workspace.catalog:
            return ".".join(f"`{part}`" for part in (*self.workspace.catalog.split("."), name))
        return "delta.`" + (self.workspace.tables / name).for_spark.replace("`", "``") + "`"

    def exists(self, name: str) -> bool:
        if self.workspace.catalog:
            return self.spark.catalog.tableExists(self.sql_name(name))
        return is_delta_table(self.workspace, name)

    def version(self, name: str) -> int:
        """The latest version, or -1 if there is no such table yet."""
        if not self.exists(name):
            return -1
        history = self.spark.sql(f"DESCRIBE HISTORY {self.sql_name(name)} LIMIT 1")
        return history.select("version").collect()[0][0]

    def read(self, name: str, version: int | None = None) -> DataFrame:
        if version == -1 or not self.exists(name):
            return self.frame(name, [])
        reader = self.spark.read.format("delta")
        if version is not None:
            reader = reader.option("versionAsOf", version)
        if self.workspace.catalog:
            return reader.table(self.sql_name(name))
        return reader.load((self.workspace.tables / name).for_spark)

    def frame(self, name: str, rows: list[dict[str, Any]]) -> DataFrame:
        """A few rows in the table's schema. Missing columns are null."""
        text = F.lit(json.dumps(rows, default=datetime.isoformat))
        parsed = F.from_json(text, f"array<struct<{TABLES[name].ddl}>>", {"mode": "FAILFAST"})
        return self.spark.range(1 if rows else 0, numPartitions=1).select(F.inline(parsed))

    def append(self, name: str, rows: DataFrame) -> None:
        self._save(name, rows, "append")

    def replace(self, name: str, rows: DataFrame, where: str) -> None:
        """In one commit, put `rows` in the place of those that match `where`."""
        self._save(name, rows, "overwrite", replaceWhere=where)

    def merge(
        self,
        name: str,
        rows: DataFrame,
        keys: Sequence[str],
        update_if: str | None = None,
        update: str = "*",
        action: str = "WHEN NOT MATCHED THEN INSERT *",
    ) -> int:
        """Insert the `rows` (`new`) that the table (`old`) lacks, and update those that it has
        where `update_if` holds. Returns how many rows changed.

        The update is left out if it matches nothing, because Delta would commit all the same.
        """
        old, same = self.sql_name(name), " AND ".join(f"old.{key} <=> new.{key}" for key in keys)
        with self._view(rows) as view:
            matches = f"SELECT 1 FROM {old} old JOIN {view} new ON {same} WHERE {update_if}"
            if update_if and self.exists(name) and not self.spark.sql(matches).isEmpty():
                action = f"WHEN MATCHED AND {update_if} THEN UPDATE SET {update} {action}"
            statement = f"MERGE INTO {old} old USING {view} new ON {same} {action}"
            return self.change(name, lambda: self.spark.sql(statement).collect()[0][0])

    def run(self, name: str, statement: str, *values: str | date) -> list[Any]:
        """Run a statement that changes the table, if there is one. The first `{}` stands for
        the table, and the others for `values`."""
        if not self.exists(name):
            return []
        statement = statement.format(self.sql_name(name), *map(literal, values))
        return self.change(name, lambda: self.spark.sql(statement).collect())

    def change(self, name: str, write: Callable[[], T]) -> T:
        """Create the table if need be and write, trying again when another writer wins."""
        attempt = 1
        while True:
            try:
                with self.workspace.lock(f"table-{name}"):
                    self._create(name)
                    return write()
            except Exception as error:
                if attempt == ATTEMPTS or not CONFLICT.search(f"{type(error)} {error}"):
                    raise
            time.sleep(random.uniform(0, attempt))
            attempt += 1

    def _save(self, name: str, rows: DataFrame, mode: str, **options: str) -> None:
        writer = conform(rows, name).write.format("delta").mode(mode).options(**options)
        if self.workspace.catalog:
            self.change(name, lambda: writer.saveAsTable(self.sql_name(name)))
        else:
            self.change(name, lambda: writer.save((self.workspace.tables / name).for_spark))

    def _create(self, name: str) -> None:
        if self.exists(name):
            return
        log = self.workspace.tables / name / "_delta_log"
        if log.exists() and not log.children():  # from a killed job; it would pass for a table
            log.remove()
        schema = TABLES[name]
        columns = ", ".join(
            f"`{column}` {kind} COMMENT {literal(comment)}"
            for column, (kind, comment) in schema.columns.items()
        )
        namespace = self.sql_name(name).rpartition(".")[0]
        if self.workspace.catalog and not self.spark.catalog.databaseExists(namespace):
            self.spark.sql(f"CREATE SCHEMA IF NOT EXISTS {namespace}")
        self.spark.sql(
            f"CREATE TABLE IF NOT EXISTS {self.sql_name(name)} ({columns}) {_clauses(schema)}"
        )

    def recreate(self, name: str, where: str) -> None:
        """In one commit, keep only the rows that match `where`, and the columns of the schema."""
        schema = TABLES[name]
        columns = [
            F.col(column).alias(column, metadata={"comment": comment})
            for column, (_, comment) in schema.columns.items()
        ]
        with self._view(self.read(name).where(where).select(columns)) as view:
            statement = f"REPLACE TABLE {self.sql_name(name)} {_clauses(schema)} AS TABLE {view}"
            self.change(name, lambda: self.spark.sql(statement))

    @contextmanager
    def _view(self, rows: DataFrame) -> Iterator[str]:
        view = f"fum_{uuid.uuid4().hex}"
        rows.createTempView(view)
        try:
            yield view
        finally:
            self.spark.sql(f"DROP VIEW {view}")

    def create_latest_lists(self, temporary: bool) -> None:
        """The `latest_lists` view. Only a catalog can keep it beyond the session."""
        columns = ", ".join(
            f"`{name}` COMMENT {literal(comment)}"
            for name, (_, comment) in LATEST_LISTS.columns.items()
        )
        view = f"VIEW IF NOT EXISTS {self.sql_name('latest_lists')}"
        self.spark.sql(
            f"CREATE {'OR REPLACE TEMP VIEW latest_lists' if temporary else view} ({columns}) "
            f"COMMENT {literal(LATEST_LISTS.comment)} AS "
            "SELECT as_of, variant, user_id, place + 1 AS rank, article_id, title, category, "
            "scores[place] AS score, source, model_version "
            "FROM (SELECT *, posexplode(article_ids) AS (place, article_id) "
            f"FROM {self.sql_name('serving')} WHERE user_id IS NOT NULL) "
            f"LEFT JOIN {self.sql_name('articles')} USING (article_id)"
        )


def _clauses(schema: Schema) -> str:
    """What follows the columns in the statement that creates a table."""
    partitions = f"PARTITIONED BY ({', '.join(schema.partitions)})" * bool(schema.partitions)
    # Some platforms turn deletion vectors on, and then `deltalake` cannot read the table.
    properties = "'delta.enableDeletionVectors' = 'false'"
    if schema.ranged:
        properties += f", 'delta.dataSkippingStatsColumns' = '{','.join(schema.ranged)}'"
    comment = literal(schema.comment)
    return f"USING delta {partitions} COMMENT {comment} TBLPROPERTIES ({properties})"


def is_delta_table(workspace: Workspace, name: str) -> bool:
    log = workspace.tables / name / "_delta_log"
    return (log / f"{0:020}.json").exists() or (log / "_last_checkpoint").exists()


def conform(rows: DataFrame, name: str, *extra: str | Column) -> DataFrame:
    """The table's columns, in its order and types; those that `rows` lacks are null."""
    present = set(rows.columns)
    columns = [
        (F.col(column) if column in present else F.lit(None)).cast(kind).alias(column)
        for column, (kind, _) in TABLES[name].columns.items()
    ]
    return rows.select(*columns, *extra)


def collect(frame: DataFrame) -> list[dict[str, Any]]:
    """A small result. Unlike `DataFrame.collect`, it keeps times out of the machine's zone."""
    return frame.toArrow().to_pylist()
