"""Brings a workspace of an earlier format up to date. If interrupted, it can be run again."""

from pyspark.sql import functions as F

from pipelines.progress import stage
from pipelines.tables import Tables
from pipelines.undated import LISTING_KEY
from pipelines.workspace import FORMAT


def migrate(tables: Tables) -> None:
    workspace = tables.workspace
    if workspace.about["format"] == FORMAT:
        return
    with stage(f"Upgrading the workspace to format {FORMAT}"), workspace.lock("ingest"):
        if "listed_at" in tables.read("clicks").columns:
            workspace.tensors.remove()  # made again when they are needed
            _move_undated_reads(tables)
        workspace.mark_current()


def _move_undated_reads(tables: Tables) -> None:
    """Format 1 has them in `clicks`, a row each, with `listed_at` for a time."""
    undated = tables.read("clicks").where(F.isnull("clicked_at"))
    if not undated.isEmpty():
        in_order = F.sort_array(F.collect_list(F.struct("position", "article_id")))["article_id"]
        lists = undated.groupBy("user_id", "listed_at").agg(in_order.alias("article_ids"))
        tables.merge("undated_reads", lists.withColumn("position", F.lit(0)), LISTING_KEY)
    tables.recreate("clicks", "clicked_at IS NOT NULL")
