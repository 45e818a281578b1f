"""What analysts use: recipes, explanations, the report and the notebooks."""

import re
from pathlib import Path

import duckdb
import nbformat
import pytest
from deltalake import DeltaTable
from nbclient import NotebookClient

from jobs.backtest import backtest
from jobs.evaluate import evaluate
from jobs.ingest import ingest
from jobs.job import Job
from jobs.report import report
from jobs.show import explain, open_tables
from pipelines.errors import FumError
from pipelines.schemas import TABLES
from tests.driving import LAST_DAY, NOON, ROOT, lists, table, write


def test_every_recipe_answers_in_spark_sql_and_in_duckdb(spark, scored_job):
    job, page = scored_job, (ROOT / "docs/analysts.md").read_text()
    evaluate(job, LAST_DAY, "2024-03-05")
    backtest(job, LAST_DAY, "2024-03-05")
    open_tables(job)
    (setup,) = re.findall(r"```python\n(import duckdb.*?)```", page, re.S)
    exec(setup.replace("fum-workspace", job.workspace.root.url), {})
    recipes = re.findall(r"```sql\n(.*?)```", page, re.S)
    assert len(recipes) >= 8
    for recipe in recipes:
        rows = spark.sql(recipe).collect()
        assert rows, recipe
        if "Spark only" not in recipe:
            assert len(duckdb.sql(recipe).fetchall()) == len(rows), recipe
    for name in [*TABLES, "latest_lists"]:
        spark.catalog.dropTempView(name)


def test_every_table_and_column_has_its_comment(scored):
    page = (ROOT / "docs/tables.md").read_text()
    for folder in scored.workspace.tables.children():
        stored = DeltaTable(folder.url)
        assert stored.metadata().description == TABLES[folder.name].comment
        assert all(field.metadata["comment"] for field in stored.schema().fields)
    assert all(f"`{name}`" in page for name in TABLES)


def test_a_user_is_in_one_file_of_a_day(scored):
    files = DeltaTable((scored.workspace.tables / "recommendations").url).get_add_actions(
        flatten=True
    )
    ranges = sorted(
        zip(files["min.user_id"].to_pylist(), files["max.user_id"].to_pylist(), strict=True)
    )
    (_, end_of_first), (start_of_second, _) = ranges
    assert end_of_first < start_of_second


def test_reasons_add_up_to_the_written_scores_without_spark(scored, monkeypatch):
    job = Job(scored.workspace.root.url)
    monkeypatch.delattr(Job, "spark")
    explanation = explain(job, "reader-1", "2024-03-04T13:30")
    written = lists(job, NOON).query("user_id == 'reader-1'")[:10]
    assert [reason.article_id for reason in explanation.reasons] == list(written.article_id)
    totals = [r.popularity + sum(click.part for click in r.clicks) for r in explanation.reasons]
    assert totals == pytest.approx(list(written.score), abs=1e-4)
    assert any(click.words for click in explanation.reasons[0].clicks)
    with pytest.raises(FumError, match="has no list"):
        explain(job, "nobody")


def test_the_report_stands_alone_and_headlines_stay_text(scored_job, tmp_path):
    job = scored_job
    hostile = "".join(
        f"{a},<script>alert(1)</script>,$\\oops$\n" for a in table(job, "articles").article_id
    )
    ingest(job, write(tmp_path / "in", articles_csv="article_id,title,category\n" + hostile))
    summary = report(job)
    page = Path(summary["path"]).read_text()
    assert ("<script" in page, "&lt;script&gt;" in page) == (False, True)
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 7
    logged = job.registry.client.list_artifacts(summary["run_id"])
    assert "report-main.html" in [artifact.path for artifact in logged]


@pytest.mark.parametrize(
    "name",
    [
        "analysis",
        pytest.param("quick_start", marks=pytest.mark.slow),
        pytest.param("experiment", marks=pytest.mark.slow),
    ],
)
def test_a_notebook_runs(name, scored_job, tmp_path, monkeypatch):
    if name != "quick_start":
        monkeypatch.setenv("FUM_WORKSPACE", scored_job.workspace.root.url)
    notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[-1].outputs
