"""Jobs that are killed, and jobs that run at once."""

import os
import signal
import time
from pathlib import Path

import pandas as pd
import pytest

from jobs.backfill import backfill
from jobs.cli import main
from jobs.ingest import ingest
from jobs.score import score
from pipelines import catalogues
from pipelines.errors import FumError
from tests.driving import (
    LAST_DAY,
    NOON,
    QUICK_FLAGS,
    assert_same_lists,
    finish,
    lists,
    start,
    table,
)

FIRST_COMMIT = f"_delta_log/{1:020}.json"


def kill_when(pattern, job, *arguments):
    """SIGKILL `fum`, its JVM and its workers as soon as the workspace has such a file."""
    root = Path(job.workspace.root.url)
    process = start(*arguments, workspace=root, start_new_session=True)
    while not any(root.glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL


def assert_no_half_list(job):
    if (job.workspace.tables / f"recommendations/_delta_log/{0:020}.json").exists():
        assert len(table(job, "recommendations")) in (0, 1200)


@pytest.mark.parametrize("cache", ["tokens_of", "summaries_of"])
def test_a_job_stops_if_an_article_leaves_a_cache_under_it(job, cache, monkeypatch):
    whole = getattr(catalogues, cache)
    monkeypatch.setattr(catalogues, cache, lambda *args: whole(*args).where("text_key % 9 != 0"))
    with pytest.raises(FumError, match="run it again"):
        score(job, NOON)
    assert not (job.workspace.tables / "recommendations").exists()


@pytest.mark.slow
def test_a_score_killed_between_its_writes_is_finished_by_a_rerun(job, scored):
    kill_when(f"tables/recommendations/{FIRST_COMMIT}", job, "score", f"--as-of={NOON}")
    assert_no_half_list(job)
    assert not score(job, NOON)["skipped"]
    assert_same_lists(lists(job), lists(scored, NOON))
    assert len(table(job, "serving")) == 101


@pytest.mark.slow
def test_jobs_killed_at_every_stage_end_with_the_tables_of_a_clean_run(new_job, scored, log):
    job, root = new_job, new_job.workspace.root
    stages = {
        ("ingest", log): [
            f"tables/articles/{FIRST_COMMIT}",
            f"tables/clicks/{FIRST_COMMIT}",
            "tables/impressions/*.parquet",
        ],
        ("train", f"--until={LAST_DAY}", "--set=train.checkpoint_steps=2"): [
            "tensors/*/articles",
            "checkpoints/*/*.pt",
            "models/*/model.json",
            "tables/article_vectors",
        ],
        ("score", f"--as-of={NOON}"): [
            f"tables/pools/{FIRST_COMMIT}",
            "tables/recommendations/*/*/*.parquet",
            f"tables/serving/{FIRST_COMMIT}",
        ],
    }
    for arguments, patterns in stages.items():
        for pattern in patterns:
            kill_when(pattern, job, *arguments)
            assert_no_half_list(job)
        main([*map(str, arguments), f"--workspace={root}", *QUICK_FLAGS])
    keys = {
        "articles": ["article_id"],
        "impressions": ["impression_id"],
        "clicks": ["user_id", "article_id", "origin"],
        "undated_reads": ["user_id", "listed_at"],
    }
    for name, key in keys.items():
        pd.testing.assert_frame_equal(table(job, name, *key), table(scored, name, *key))
    assert_same_lists(lists(job), lists(scored, NOON))
    assert set(table(job, "recommendations").model_version) == {"1"}


@pytest.mark.slow
@pytest.mark.parametrize("second", [LAST_DAY, "2024-03-04T18:00"], ids=["same", "different"])
def test_two_backfills_at_once_lose_and_duplicate_nothing(new_job, scored, log, second):
    """In a workspace that has neither a model nor any list table."""
    ingest(new_job, [log])
    flags = f"--from={LAST_DAY}", "--to=2024-03-04T18:00", "--every=6h", "--retrain-every=1d"
    other = start("backfill", *flags, workspace=new_job.workspace.root)
    for line in other.stderr:  # this process has Spark running, so it lets the other catch up
        if "Counting article activity" in line:
            break
    backfill(new_job, second, "2024-03-05", every="6h", retrain_every="1d")
    finish(other)
    rows = lists(new_job)
    assert len(rows) == len(rows.drop_duplicates(["as_of", "user_id", "rank"])) == 4 * 1200
    assert_same_lists(lists(new_job, LAST_DAY), lists(scored, LAST_DAY))
    serving = table(new_job, "serving")
    assert (len(serving), set(serving.as_of)) == (101, {rows.as_of.max()})
    assert not table(new_job, "article_tokens").duplicated(["text_model", "text_key"]).any()
