from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq

from jobs.ingest import ingest
from jobs.score import score
from jobs.upkeep import erase, maintain
from pipelines.tables import Tables
from pipelines.upkeep import expire_lists
from tests.driving import assert_same_lists, lists, table, utc


def files_naming(job, user):
    files = [
        f
        for f in Path(job.workspace.root.url).rglob("*.parquet")
        if "user_id" in pq.read_schema(f).names
    ]
    return [f for f in files if user in pq.ParquetFile(f).read()["user_id"].to_pylist()]


def test_an_erased_user_is_in_no_file_and_does_not_come_back(scored_job, log):
    job, others = scored_job, lists(scored_job).query("user_id != 'reader-1'")
    assert files_naming(job, "reader-1")
    assert erase(job, "reader-1")["recommendations"] == 4 * 12
    ingest(job, [log])
    assert not files_naming(job, "reader-1")
    assert not job.workspace.tensors.exists()
    assert_same_lists(lists(job), others.reset_index(drop=True))


def test_maintenance_drops_only_old_lists_and_leftovers(scored_job, spark):
    job, as_of = scored_job, "2024-03-05T06:00"
    score(job, as_of)
    (job.workspace.scratch / "1000-killed" / "part").write_bytes(b"")
    newest, tokens = lists(job, as_of), len(table(job, "article_tokens"))
    assert expire_lists(Tables(spark, job.workspace), timedelta(hours=6, minutes=1)) == 0
    result = maintain(job, keep="6h")
    assert (result["rows_expired"], result["folders_removed"]) == (4 * 1200, 1)
    assert set(table(job, "pools").as_of) == {utc(as_of)}
    assert_same_lists(lists(job), newest)
    assert len(table(job, "article_tokens")) == tokens
