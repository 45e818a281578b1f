"""The pipeline away from a plain local Spark. Every server here is the test's own, on loopback."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import pytest

from jobs.job import Job
from jobs.run import run
from jobs.show import explain
from jobs.train import prepare, train
from pipelines.errors import FumError
from tests.driving import LAST_DAY, NOON, QUICK, assert_same_lists, fum, lists

CLUSTER = "--set=spark.master=local-cluster[2,1,2048]"


@contextmanager
def server(*command, **options):
    """`{port}` in the command stands for a free port. Yields it, once it answers."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, *(part.replace("{port}", str(port)) for part in command)]
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        for _ in range(600):
            with socket.socket() as client:
                if not client.connect_ex(("127.0.0.1", port)):
                    break
            assert process.poll() is None
            time.sleep(0.2)
        yield port
    finally:
        os.killpg(process.pid, 9)
        process.wait()


def test_two_ranks_on_a_cluster_read_every_example_and_agree(job):
    examples = prepare(job.changed({"train.validation_share": 0}), LAST_DAY)["examples"]
    flags = CLUSTER, "--set=train.batch=7", "--set=train.validation_share=0"
    result = fum(
        "train", f"--until={LAST_DAY}", "--workers=2", *flags, workspace=job.workspace.root
    )
    assert result["clicks_trained"] == 2 * examples == 600
    report = (job.registry.named(result["model_version"]).folder / "training.json").read_json()
    first, second = report["checksums"]
    assert first == second


def test_a_workers_own_error_reaches_the_user(job):
    with pytest.raises(FumError, match=r"training worker \d failed: .*the loss is"):
        train(job.changed({"train.learning_rate": 1e30}), LAST_DAY, workers=2)


def test_catalog_tables_and_an_mlflow_server(spark, log, tmp_path, monkeypatch):
    store = f"--backend-store-uri=sqlite:///{tmp_path}/server.db"
    command = "-m", "mlflow", "server", store, "--host=127.0.0.1", "--port={port}", "--workers=1"
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with server(*command, cwd=tmp_path, env=os.environ | quiet) as port:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        job = Job(tmp_path / "workspace", overrides=QUICK | {"catalog": "spark_catalog.news"})
        assert run(job, [log])["users"] == 100
        job.workspace.models.remove()
        job.workspace.texts.remove()
        assert job.registry.champion().version == "1"  # fetched again from the server
        assert len(explain(job, "reader-1").reasons) == 10
    assert spark.sql("SELECT title FROM news.latest_lists").dropna().count() == 1200
    assert not job.workspace.tables.exists()


@pytest.mark.slow
def test_the_whole_pipeline_on_a_cluster(new_job, scored, log):
    fum("run", log, f"--as-of={NOON}", CLUSTER, workspace=new_job.workspace.root)
    assert_same_lists(lists(new_job), lists(scored, NOON))


@pytest.mark.slow
def test_the_whole_pipeline_on_spark_connect(new_job, scored, log, tmp_path):
    script = """
import sys, time
from pipelines.session import spark_session
from pipelines.settings import Spark
from pipelines.workspace import Workspace
spark = spark_session(Workspace("."), Spark(conf={
    "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
    "spark.connect.grpc.binding.address": "127.0.0.1",
    "spark.connect.grpc.binding.port": sys.argv[1],
    "spark.sql.artifact.isolation.enabled": "true",
}))
time.sleep(1800)
"""
    with server("-c", script, "{port}", cwd=tmp_path) as port:
        options = {
            "workspace": new_job.workspace.root,
            "env": {"SPARK_REMOTE": f"sc://127.0.0.1:{port}"},
        }
        fum("run", log, f"--as-of={NOON}", **options)
        assert fum("report", **options)["path"].endswith(".html")
        assert fum("train", f"--until={LAST_DAY}", "--workers=2", **options)["model_version"] == "2"
    assert_same_lists(lists(new_job), lists(scored, NOON))


@pytest.mark.slow
def test_the_whole_pipeline_with_its_workspace_on_s3(scored, log, tmp_path):
    with server(
        "-m", "moto.server", "-H", "127.0.0.1", "-p", "{port}", stderr=subprocess.DEVNULL
    ) as port:
        endpoint = f"http://127.0.0.1:{port}"
        urllib.request.urlopen(urllib.request.Request(f"{endpoint}/news", method="PUT")).close()
        env = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        }
        options = {"workspace": "s3://news/fum", "env": env, "cwd": tmp_path}
        fum("run", log, f"--as-of={NOON}", **options)
        shown = fum("show", "reader-1", **options)
    expected = lists(scored, NOON).query("user_id == 'reader-1'").article_id[:10]
    assert [reason["article_id"] for reason in shown["reasons"]] == list(expected)
