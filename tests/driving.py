"""Calling `fum` and reading its tables, as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
from deltalake import DeltaTable

ROOT = Path(__file__).parents[1]
LAST_DAY, NOON = "2024-03-04", "2024-03-04T12:00"
QUICK = {"text.model": "corpus", "train.epochs": 2, "top_k": 12}
QUICK_FLAGS = [f"--set={key}={value}" for key, value in QUICK.items()]


def table(job, name, *order):
    frame = (
        DeltaTable((job.workspace.tables / name).url).to_pyarrow_dataset().to_table().to_pandas()
    )
    return frame.sort_values(list(order), ignore_index=True) if order else frame


def version(job, name):
    return DeltaTable((job.workspace.tables / name).url).version()


def lists(job, as_of=None, variant="main"):
    rows = table(job, "recommendations", "as_of", "user_id", "rank")
    rows = rows[rows.variant == variant]
    rows = rows[rows.as_of == utc(as_of)] if as_of else rows
    return rows[["as_of", "user_id", "rank", "article_id", "score", "source"]].reset_index(
        drop=True
    )


def assert_same_lists(ours, theirs):
    assert len(ours)
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-4, rtol=0)


def utc(time):
    return pd.Timestamp(time, tz="UTC")


def write(folder, **files):
    """`clicks_csv="..."` writes clicks.csv. Returns the folder, in a list."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / ".".join(name.rsplit("_", 1))).write_text(text, "utf8")
    return [folder]


def start(*arguments, workspace, env=None, **options):
    """`fum` in a process of its own, with its own Spark."""
    command = [sys.executable, "-m", "jobs.cli", *map(str, arguments), f"--workspace={workspace}"]
    return subprocess.Popen(
        [*command, *QUICK_FLAGS, "--json"],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process):
    out, errors = process.communicate(timeout=900)
    assert process.returncode == 0, errors
    return json.loads(out)


def fum(*arguments, **options):
    return finish(start(*arguments, **options))
