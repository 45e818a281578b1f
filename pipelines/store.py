"""What every stage works with: Spark, the workspace, its tables, and room for interim results."""

import time
import uuid
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession

from pipelines.files import Location
from pipelines.tables import Tables
from pipelines.workspace import Workspace


class Store:
    """As a context manager, it drops its interim results on the way out."""

    def __init__(self, spark: SparkSession, workspace: Workspace) -> None:
        self.spark, self.workspace, self.tables = spark, workspace, Tables(spark, workspace)
        self.scratch = workspace.scratch / unique_name()
        self.held: list[DataFrame] = []

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *error: Any) -> None:
        for frame in self.held:
            frame.unpersist()
        self.scratch.remove()

    def nested(self) -> "Store":
        return Store(self.spark, self.workspace)

    def folder(self) -> Location:
        return self.scratch / uuid.uuid4().hex

    def hold(self, frame: DataFrame) -> DataFrame:
        """Compute `frame` once. Spark forgets it when a table that it reads is written."""
        self.held.append(frame.persist(StorageLevel.DISK_ONLY))
        return frame

    def stage(self, frame: DataFrame, folder: Location | None = None) -> DataFrame:
        """Compute `frame` now, into Parquet, which cuts it loose from the tables that it read."""
        folder = folder or self.folder()
        frame.write.parquet(folder.for_spark)
        return self.spark.read.schema(frame.schema).parquet(folder.spark_pattern)


def unique_name() -> str:
    """A folder name that starts with its time of creation, so that leftovers can be aged."""
    return f"{int(time.time())}-{uuid.uuid4().hex[:12]}"


def tasks_for(rows: int, rows_per_task: int) -> int:
    """An even number of tasks that depends on the data alone, never on the cluster."""
    return 2 * max(1, -(-rows // (2 * rows_per_task)))
