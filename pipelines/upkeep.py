"""Retention, compaction, and erasing a user."""

import hashlib
import re
import time
from datetime import datetime, timedelta
from functools import partial

from pyspark.sql import functions as F

from pipelines.files import Location
from pipelines.inputs import readable_articles
from pipelines.schemas import TABLES
from pipelines.session import configured
from pipelines.tables import Tables, collect
from pipelines.threads import together
from pipelines.workspace import Workspace

DATED = ("recommendations", "histories", "pools")
GRACE = timedelta(days=7)  # Delta's own, for readers and jobs that are still running


def expire_lists(tables: Tables, keep: timedelta) -> int:
    """Drop whole days of lists that are more than `keep` older than the newest. Returns rows."""
    newest: datetime | None = collect(tables.read("pools").agg(F.max("as_of").alias("at")))[0]["at"]
    if not newest:
        return 0
    day = (newest - keep).date()
    rows = tables.read("recommendations").where(F.col("as_of_date") < day).count()
    if rows:
        statement = "UPDATE {} SET outcome = 'expired' WHERE outcome = 'succeeded' AND as_of < {}"
        tables.run("runs", statement, datetime.fromisoformat(f"{day}T00:00Z"))
        for name in DATED:
            tables.run(name, "DELETE FROM {} WHERE as_of_date < {}", day)
    return rows


def compact(tables: Tables) -> None:
    """Merge small files, and delete those that have been out of use for `GRACE`."""
    if tables.exists("articles"):
        entities = tables.read("entities") if tables.exists("entities") else None
        current = readable_articles(tables.read("articles"), entities).select("text_key").distinct()
        for name in ("article_tokens", "article_vectors"):
            if tables.exists(name):
                tables.merge(
                    name, current, ["text_key"], action="WHEN NOT MATCHED BY SOURCE THEN DELETE"
                )
    together(tables.spark, *(partial(_compact, tables, name) for name in TABLES))


def _compact(tables: Tables, name: str) -> None:
    if name not in ("recommendations", "histories"):  # written in ranges of users already
        tables.run(name, "OPTIMIZE {}")
    tables.run(name, "VACUUM {}")


def remove_leftovers(workspace: Workspace) -> int:
    """Tensors, and what killed jobs left, once older than `GRACE`. Returns how many folders."""
    oldest = time.time() - GRACE.total_seconds()
    folders = [*workspace.tensors.children(), *workspace.scratch.children()]
    old = [folder for folder in folders if _created(folder) < oldest]
    for folder in old:
        folder.remove()
    return len(old)


def _created(folder: Location) -> float:
    return float(folder.name.partition("-")[0])


def erase_user(tables: Tables, user_id: str) -> dict[str, int]:
    """Delete the user's rows and the files that held them. Returns the rows, by table."""
    user_hash = hashlib.sha256(user_id.encode()).hexdigest()
    tables.merge("erased", tables.frame("erased", [{"user_hash": user_hash}]), ["user_hash"])
    conditions = {
        name: "user_id = {}" for name, schema in TABLES.items() if "user_id" in schema.columns
    }
    conditions["rejects"] = "raw RLIKE {}"
    whole_word = rf"(?<!\w){re.escape(user_id)}(?!\w)"
    counts = {}
    with configured(
        tables.spark, {"spark.databricks.delta.retentionDurationCheck.enabled": "false"}
    ):
        for name, condition in conditions.items():
            user = whole_word if name == "rejects" else user_id
            counts[name] = sum(
                row[0] for row in tables.run(name, f"DELETE FROM {{}} WHERE {condition}", user)
            )
        tables.run("runs", "UPDATE {} SET message = NULL WHERE message RLIKE {}", whole_word)
        vacuum = partial(tables.run, statement="VACUUM {} RETAIN 0 HOURS")
        together(tables.spark, *(partial(vacuum, name) for name in (*conditions, "runs")))
    for folder in (
        tables.workspace.tensors,
        tables.workspace.scratch,
        tables.workspace.checkpoints,
    ):
        folder.remove()
    return counts
