"""The baseline for ingest and prepare: read a log, split its lists, write Parquet."""

import sys

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

if __name__ == "__main__":
    log, out = sys.argv[1:]
    spark = (
        SparkSession.builder.config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", False)
        .getOrCreate()
    )
    news, behaviors = (
        spark.read.csv(f"{log}/{name}.tsv", sep="\t", quote="") for name in ("news", "behaviors")
    )
    news.write.parquet(f"{out}/news", "overwrite")
    lists = {column: F.split(column, " ") for column in ("_c3", "_c4")}
    behaviors.withColumns(lists).write.parquet(f"{out}/behaviors", "overwrite")
    print("{}")
