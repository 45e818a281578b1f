import pytest
from deltalake import DeltaTable

from jobs.ingest import ingest
from jobs.job import Job
from jobs.score import score
from pipelines.tables import Tables
from tests.driving import NOON, QUICK, assert_same_lists, lists, table


def as_format_1(job):
    tables, folder = Tables(job.spark, job.workspace), job.workspace.tables
    undated = tables.read("undated_reads").selectExpr(
        "user_id", "'history' origin", "listed_at", "posexplode(article_ids) (position, article_id)"
    )
    rows = tables.read("clicks").unionByName(undated, allowMissingColumns=True)
    rows.write.save((folder / "clicks").for_spark, "delta", "overwrite", mergeSchema=True)
    ranged = "'delta.dataSkippingStatsColumns' = 'user_id,clicked_at,listed_at'"
    tables.run("clicks", f"ALTER TABLE {{}} SET TBLPROPERTIES ({ranged})")
    (folder / "undated_reads").remove()
    job.spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
    job.workspace.marker.write_json(job.workspace.about | {"format": 1})


def fields(job):
    return DeltaTable((job.workspace.tables / "clicks").url).schema().to_json()


def test_format_1_keeps_every_read_even_if_the_upgrade_is_interrupted(
    job, scored, log, monkeypatch
):
    as_format_1(job)
    root = job.workspace.root.url
    with monkeypatch.context() as patch:
        patch.delattr(Tables, "recreate")
        with pytest.raises(AttributeError):
            score(Job(root, overrides=QUICK), NOON)
    job = Job(root, overrides=QUICK)
    assert job.workspace.about["format"] == 1
    score(job, NOON)
    assert Job(root).workspace.about["format"] == 2
    assert_same_lists(lists(job), lists(scored, NOON))
    assert fields(job) == fields(scored)
    for name in ("clicks", "undated_reads"):
        ours, theirs = (sorted(map(str, table(j, name).values.tolist())) for j in (job, scored))
        assert ours == theirs != []
    again = ingest(job, [log])
    assert (again["clicks"], again["undated_reads"]) == (0, 0)
