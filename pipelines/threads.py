"""Independent Spark work, side by side: while one query is planned, another can run."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pyspark import inheritable_thread_target
from pyspark.sql import SparkSession


def together(spark: SparkSession, *calls: Callable[[], Any]) -> list[Any]:
    """The result of each call. If one fails, its error is raised once all have ended.

    The threads take the caller's job group and tags, so that cancelling a job reaches them.
    """
    inherit: Any = inheritable_thread_target  # once a call, or threads would share properties
    with ThreadPoolExecutor(len(calls) or 1) as pool:
        futures = [pool.submit(inherit(spark)(call)) for call in calls]
    return [future.result() for future in futures]
