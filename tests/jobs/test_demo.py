import json
import subprocess
import sys

import numpy as np
import pytest

from jobs.demo import SETTINGS, demo
from jobs.demo_log import GENRE_OF, SUBJECTS, write_log
from jobs.evaluate import evaluate
from jobs.ingest import ingest
from jobs.job import Job
from jobs.run import run
from jobs.train import train
from tests.driving import LAST_DAY, ROOT, table


def test_the_demo_learns_what_is_planted_in_each_genre(spark, tmp_path):
    job = Job(tmp_path / "demo")
    summary = demo(job)
    assert (summary["data"], summary["users"]) == ("generated", 400)
    assert summary["auc"] > 0.85

    evaluate(job, LAST_DAY, "2024-03-05", predictions=str(tmp_path / "ranks.txt"))
    ranks = dict(line.split() for line in (tmp_path / "ranks.txt").read_text().splitlines())
    wins = {genre: [] for genre in SUBJECTS}
    for row in table(job, "impressions").query("impression_id in @ranks.keys()").itertuples():
        rank = dict(zip(row.shown, json.loads(ranks[row.impression_id]), strict=True))
        genre, click = (GENRE_OF[row.clicked[0].split("-")[0]], rank.pop(row.clicked[0]))
        # Against other subjects of the same genre, which nothing but that genre tells apart.
        wins[genre] += [
            click < n for other, n in rank.items() if GENRE_OF[other.split("-")[0]] == genre
        ]
    assert min(np.mean(pairs) for pairs in wins.values()) > 0.75


def test_shuffled_training_labels_leave_chance(spark, tmp_path):
    write_log(tmp_path / "log", shuffle_training_labels=True)
    job = Job(tmp_path / "workspace", overrides=SETTINGS)
    ingest(job, [tmp_path / "log"])
    train(job, LAST_DAY)
    assert evaluate(job, LAST_DAY, "2024-03-05")["auc"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
def test_a_real_mind_log_gives_lists_for_every_user(spark, real_data, tmp_path):
    job = Job(tmp_path)
    summary = run(job, [real_data / "mind/train", real_data / "mind/dev"])
    assert summary["auc"] > 0.605
    in_spark = spark.sql(f"SELECT DISTINCT user_id FROM delta.`{tmp_path}/tables/recommendations`")
    users = set(table(job, "impressions").user_id)
    assert (
        {row.user_id for row in in_spark.collect()}
        == set(table(job, "recommendations").user_id)
        == users
    )


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_when_installed_elsewhere(origin, tmp_path):
    uv, package = [sys.executable, "-m", "uv"], f"git+file://{ROOT}"
    if origin == "wheel":
        subprocess.run([*uv, "build", "--out-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([*uv, "pip", "install", "-p", tmp_path / "env", package], check=True)
    output = subprocess.check_output([tmp_path / "env/bin/fum", "demo", "--json"], cwd=tmp_path)
    assert json.loads(output)["auc"] > 0.85
