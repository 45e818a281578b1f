"""Mistakes, called as a Databricks wheel task calls: no arguments, `--name=value` in sys.argv."""

import json
import subprocess
import sys

import pytest

from jobs.cli import main
from jobs.job import Job
from tests.driving import NOON, assert_same_lists, lists, start


@pytest.fixture
def call(monkeypatch):
    def call(line, workspace):
        monkeypatch.setattr(sys, "argv", ["fum", *line.split(), f"--workspace={workspace}"])
        return main()

    return call


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ingest /no/such/folder", "does not exist"),
        ("ingest", "nothing to ingest"),
        ("score --as-of=2024-03-04", "no promoted model yet"),
        ("score --as-of=2024-03-04 --model=7", "no version or alias 7"),
        ("score --as-of=yesterday", "not an ISO date"),
        ("score --as-of=2024-03-04 --variant=a'b", "must be up to 64 letters"),
        ("evaluate --from=2024-03-04 --to=2024-03-04", "is empty"),
        (
            "backfill --from=2024-03-04T01:00 --to=2024-03-04T02:00 --every=1d --retrain-every=1d",
            "no cut-off",
        ),
        ("train --until=2024-03-04 --set=train.epocs=3", "did you mean train.epochs"),
        ("train --until=2024-03-04 --config=/no/such.yml", "cannot read the config"),
        ("experiment --from=2024-03-04 --to=2024-03-05 lstur", "unknown model lstur"),
        ("rollback model", "no earlier champion"),
        ("show nobody", "no lists"),
        ("demo", "holds other data"),
    ],
)
def test_a_mistake_ends_in_one_line_before_spark_starts(call, monkeypatch, tmp_path, line, message):
    Job(tmp_path).workspace.create()
    monkeypatch.delattr(Job, "spark")
    with pytest.raises(SystemExit, match=rf"\Afum: .*{message}.*\Z"):
        call(line, tmp_path)


def test_a_missing_or_newer_workspace_is_refused(call, tmp_path):
    with pytest.raises(SystemExit, match="there is no workspace"):
        call("train --until=2024-03-04", tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    (tmp_path / "workspace.json").write_text('{"format": 99}')
    with pytest.raises(SystemExit, match="from a newer release"):
        call("train --until=2024-03-04", tmp_path)


def test_on_databricks_the_workspace_must_be_a_volume(call, monkeypatch, tmp_path):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")
    with pytest.raises(SystemExit, match="must be a Volume"):
        call("ingest", tmp_path)


def test_success_returns_without_exiting(call, scored, capsys):
    assert call("show reader-1", scored.workspace.root) is None
    assert "History, newest first" in capsys.readouterr().out


def test_a_missing_java_gets_one_line(log, tmp_path):
    process = start("ingest", log, workspace=tmp_path, env={"PATH": str(tmp_path), "JAVA_HOME": ""})
    out, errors = process.communicate()
    assert (process.returncode, out, errors.count("\n")) == (1, "", 1)
    assert "apt-get install openjdk" in errors


def test_help_imports_nothing_heavy():
    script = "import sys, jobs.cli; jobs.cli.parser().format_help(); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "pyspark", "mlflow", "numpy", "pydantic"} & set(imported)


def test_the_driver_of_a_scoring_job_leaves_pytorch_to_the_workers(job, scored):
    options = {"workspace": job.workspace.root, "env": {"PYTHONPROFILEIMPORTTIME": "1"}}
    process = start("score", f"--as-of={NOON}", **options)
    out, imports = process.communicate()
    assert json.loads(out)["users_encoded"] == 100
    assert {"torch", "pyspark"} & set(imports.split()) == {"pyspark"}
    assert_same_lists(lists(job), lists(scored, NOON))
