"""Airflow 3 DAGs: `fum_score` every hour, and `fum_train` every day.

Copy this file into Airflow's DAG folder. It calls the `fum` program and imports none of it,
because Airflow needs an environment of its own. These Airflow variables configure it:

    fum_workspace   the workspace folder or URI
    fum_config      the YAML file with your settings and sources
    fum_program     the path of `fum` in its own environment (default: `fum`)
"""

import json
import subprocess
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import Variable, dag, get_current_context, task

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
SHARED: dict[str, Any] = {
    "start_date": datetime(2019, 1, 1, tzinfo=UTC),
    "catchup": False,
    "max_active_runs": 1,
    "default_args": {"retries": 2, "retry_delay": timedelta(minutes=5)},
    "tags": ["fum"],
}


def fum(*arguments: str) -> dict[str, Any]:
    """Run a command, with no shell. Its summary becomes the task's XCom."""
    command = [Variable.get("fum_program", default="fum"), *arguments, "--json"]
    command += [f"--{name}={Variable.get(f'fum_{name}')}" for name in ("workspace", "config")]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def cutoff(every: timedelta) -> str:
    """The run's time, rounded down to `every`. A manual run may have no logical date."""
    run = get_current_context()["dag_run"]
    seconds = (run.logical_date or run.run_after).timestamp()
    return datetime.fromtimestamp(seconds - seconds % every.total_seconds(), UTC).isoformat()


@task
def ingest() -> dict[str, Any]:
    return fum("ingest")


@dag(schedule="5 * * * *", **SHARED)
def fum_score() -> None:
    @task
    def score() -> dict[str, Any]:
        return fum("score", f"--as-of={cutoff(HOUR)}")

    ingest() >> score()


@dag(schedule="30 0 * * *", **SHARED)
def fum_train() -> None:
    @task
    def train() -> dict[str, Any]:
        return fum("train", f"--until={cutoff(DAY)}")

    @task
    def maintain() -> dict[str, Any]:
        return fum("maintain")

    ingest() >> train() >> maintain()


fum_score()
fum_train()
