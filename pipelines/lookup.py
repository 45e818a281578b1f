"""Small reads of the tables without starting Spark, where their paths allow it."""

from collections.abc import Callable
from typing import Any

from pyarrow.parquet import filters_to_expression
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from pipelines.tables import Tables, collect, is_delta_table
from pipelines.workspace import Workspace


class Lookup:
    def __init__(self, workspace: Workspace, spark: Callable[[], SparkSession]) -> None:
        self.workspace, self.spark = workspace, spark

    def rows(self, table: str, **wanted: Any) -> list[dict[str, Any]]:
        """The rows whose columns have these values. A list stands for any of its items."""
        among = {name: v if isinstance(v, list) else [v] for name, v in wanted.items()}
        if not all(among.values()):
            return []
        if self.workspace.catalog or not self.workspace.root.is_local:
            frame = Tables(self.spark(), self.workspace).read(table)
            for name, values in among.items():
                frame = frame.where(F.col(name).isin(values))
            return collect(frame)
        if not is_delta_table(self.workspace, table):
            return []
        from deltalake import DeltaTable

        filters = [(name, "in", values) for name, values in among.items()]
        found = DeltaTable((self.workspace.tables / table).url)
        return (
            found.to_pyarrow_dataset().to_table(filter=filters_to_expression(filters)).to_pylist()
        )
