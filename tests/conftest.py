import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from jobs.backfill import backfill
from jobs.demo_log import write_log
from jobs.ingest import ingest
from jobs.job import Job
from jobs.train import train
from pipelines.session import configured, spark_session
from pipelines.settings import Spark
from pipelines.store import Store
from pipelines.workspace import Workspace
from tests.driving import LAST_DAY, QUICK

# Thread pools that spin while they wait would starve Spark on a small machine.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# These JVMs are too short-lived to repay the optimizing compiler.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m")
CODEGEN = "spark.sql.codegen.factoryMode"
COPY = "a workspace"


@pytest.fixture(scope="session")
def real_data():
    if not os.getenv("FUM_TEST_DATA"):
        pytest.skip("FUM_TEST_DATA does not name a folder of real logs")
    return Path(os.environ["FUM_TEST_DATA"])


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id):
    """A folder for all the processes of this run."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(scope="session")
def spark(tmp_path_factory, shared):
    """In a zone that is not UTC, as a user's own session may be.

    It interprets queries, which is faster on so few rows. `store`, and `fum` in a process of its
    own, generate code for them as usual.
    """
    folder = tmp_path_factory.mktemp("spark")
    conf = {
        CODEGEN: "NO_CODEGEN",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "Asia/Kolkata",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
    }
    with FileLock(shared / "jars.lock"):  # one download at a time
        return spark_session(Workspace(folder), Spark(conf=conf))


@pytest.fixture
def store(spark, tmp_path):
    workspace = Workspace(tmp_path / "store")
    with configured(spark, {CODEGEN: "FALLBACK"}), Store(spark, workspace) as store:
        yield store


@pytest.fixture(scope="session")
def log(shared):
    return _once(shared / "log", lambda folder: write_log(folder, users=100, articles_a_day=72))


@pytest.fixture(scope="session")
def trained(spark, log, shared):
    """A workspace with the log, and version 1 trained until its last day. Not to be changed."""

    def make(folder):
        job = Job(folder, overrides=QUICK)
        ingest(job, [log])
        train(job, LAST_DAY)

    return Job(_once(shared / "trained", make), overrides=QUICK)


@pytest.fixture(scope="session")
def scored(trained, shared):
    """`trained`, with lists every six hours of the last day. Not to be changed."""

    def make(folder):
        backfill(_copy(trained, folder), LAST_DAY, "2024-03-05", every="6h")

    return Job(_once(shared / "scored", make) / COPY, overrides=QUICK)


@pytest.fixture
def job(trained, tmp_path):
    return _copy(trained, tmp_path)


@pytest.fixture
def scored_job(scored, tmp_path):
    return _copy(scored, tmp_path)


@pytest.fixture
def new_job(spark, tmp_path):
    return Job(tmp_path / "new workspace", overrides=QUICK)


def _copy(job, folder):
    return Job(shutil.copytree(job.workspace.root.url, folder / COPY), overrides=QUICK)


def _once(folder, make):
    """The first process to ask makes it."""
    done = folder.with_suffix(".done")
    with FileLock(folder.with_suffix(".lock")):
        if not done.exists():
            make(folder)
            done.touch()
    return folder
