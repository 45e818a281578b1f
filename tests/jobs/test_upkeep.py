from pathlib import Path

import pyarrow.parquet as pq

from jobs.ingest import ingest
from jobs.score import score
from jobs.upkeep import erase, maintain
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


def test_maintenance_drops_only_old_lists_and_leftovers(scored_job):
    job = scored_job
    score(job, "2024-03-05")
    (job.workspace.scratch / "1000-killed" / "part").write_bytes(b"")
    newest, tokens = lists(job, "2024-03-05"), len(table(job, "article_tokens"))
    result = maintain(job, keep="1m")
    assert (result["rows_expired"], result["folders_removed"]) == (0, 1)
    score(job, "2024-03-05T06:00")
    assert maintain(job, keep="1h")["rows_expired"] == 4 * 1200
    assert set(table(job, "pools").as_of) == {utc("2024-03-05"), utc("2024-03-05T06:00")}
    assert_same_lists(lists(job, "2024-03-05"), newest)
    assert len(table(job, "article_tokens")) == tokens
