import json
import os
import re
import subprocess
import sys

import pytest
import yaml
from databricks.bundles.jobs import Job as DatabricksJob

from jobs.cli import parser
from tests.driving import NOON, QUICK, ROOT, assert_same_lists, lists

BUNDLE = ROOT / "jobs/databricks"


def resolved(text, target):
    bundle = yaml.safe_load((BUNDLE / "databricks.yml").read_text())
    values = {name: about.get("default", name) for name, about in bundle["variables"].items()}
    values |= bundle["targets"][target]["variables"]
    values |= {f"options.{name}": value for name, value in values["options"].items()}
    text = text.replace("${var.cluster}", json.dumps(values["cluster"]))
    for _ in range(2):
        text = re.sub(r"\$\{var\.([\w.]+)\}", lambda match: values[match[1]], text)
    return yaml.safe_load(text)["resources"]["jobs"]


@pytest.mark.parametrize("name", ["score", "train"])
def test_the_bundle_fits_databricks_own_models_and_our_command_line(name):
    settings = set()
    for target in ("dev", "prod"):
        spec = resolved((BUNDLE / f"resources/{name}.yml").read_text(), target)[name]
        assert DatabricksJob.from_dict(spec).as_dict() == spec
        for task in spec["tasks"]:
            options = parser().parse_args(task["python_wheel_task"]["parameters"])
            assert options.workspace.startswith("/Volumes/")
            settings.add((options.workspace, *options.set))
    (dev_workspace, dev_catalog), (prod_workspace, prod_catalog) = settings
    assert dev_workspace != prod_workspace
    assert dev_catalog != prod_catalog


@pytest.mark.slow
def test_airflow_trains_and_scores(new_job, scored, log, tmp_path):
    uv, env = [sys.executable, "-m", "uv"], tmp_path / "env"
    subprocess.run([*uv, "venv", "--python", sys.executable, env], check=True)
    subprocess.run([*uv, "pip", "install", "-p", env, "apache-airflow>=3,<4"], check=True)
    (tmp_path / "fum.yml").write_text(yaml.safe_dump(QUICK | {"source.paths": [str(log)]}))
    variables = {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "jobs/airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_VAR_FUM_PROGRAM": os.path.join(os.path.dirname(sys.executable), "fum"),
        "AIRFLOW_VAR_FUM_WORKSPACE": new_job.workspace.root.url,
        "AIRFLOW_VAR_FUM_CONFIG": str(tmp_path / "fum.yml"),
    }
    for command in (
        "db migrate",
        "dags test fum_train 2024-03-04T00:30:00Z",
        "dags test fum_score 2024-03-04T12:05:00Z",
    ):
        subprocess.run(
            [env / "bin/airflow", *command.split()],
            env=os.environ | variables,
            check=True,
            timeout=600,
        )
    assert_same_lists(lists(new_job), lists(scored, NOON))
