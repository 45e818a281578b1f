"""What a command runs with: settings, a workspace, and Spark and MLflow once it asks for them."""

import copy
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from pipelines.errors import FumError
from pipelines.inputs import Inputs
from pipelines.migration import migrate
from pipelines.models import Model
from pipelines.progress import log_to_stderr
from pipelines.registry import Registry
from pipelines.session import configured, spark_session
from pipelines.settings import load_settings
from pipelines.store import Store
from pipelines.times import When, parse_range, parse_time
from pipelines.workspace import Workspace

Summary = dict[str, Any]


class Job:
    """`overrides` are settings by dotted key, as `--set` gives them."""

    def __init__(
        self,
        workspace: str | Path = "fum-workspace",
        preset: str = "default",
        config: str | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        log_to_stderr()
        self.settings = load_settings(preset, config, overrides)
        self.workspace = Workspace(workspace, self.settings.catalog)

    def changed(self, overrides: Mapping[str, Any]) -> "Job":
        """The same workspace, with other settings."""
        job = copy.copy(self)
        job.settings = self.settings.updated(overrides)
        return job

    @cached_property
    def spark(self) -> SparkSession:
        self.workspace.require()
        return spark_session(self.workspace, self.settings.spark)

    @cached_property
    def registry(self) -> Registry:
        self.workspace.require()
        return Registry(self.workspace, self.settings.mlflow)

    def time(self, value: When) -> datetime:
        return parse_time(value, self.settings.timezone)

    def range(self, start: When, end: When) -> tuple[datetime, datetime]:
        return parse_range(start, end, self.settings.timezone)

    def model(self, version: str | int | None, as_of: datetime) -> Model:
        return self.registry.named(str(version)) if version else self.registry.serving_at(as_of)

    @contextmanager
    def run(self, command: str, recorded: bool = True) -> Iterator["Run"]:
        """Start Spark, and record the command in `runs` however it ends."""
        started = time.monotonic()
        options = {"spark.sql.session.timeZone": self.settings.timezone}
        with configured(self.spark, options), Store(self.spark, self.workspace) as store:
            run = Run(command, store, started)
            try:
                migrate(store.tables)
                yield run
            except Exception as error:
                run.record(outcome="failed", message=str(error)[:1000])
                with suppress(Exception):  # the first error is the one to report
                    run.flush()
                raise
            if recorded:
                counts = {key: n for key, n in run.summary.items() if type(n) is int}
                run.record(**{"outcome": "succeeded", "counts": counts} | run.row)
                run.flush()
        run.summary["seconds"] = round(time.monotonic() - started, 1)


class Run:
    """One call of a command. It fills `summary`, and may set columns of its row in `row`."""

    def __init__(self, command: str, store: Store, started: float) -> None:
        self.store, self.tables, self.started = store, store.tables, started
        self.summary: Summary = {}
        self.row: dict[str, Any] = {}
        self.pending: list[dict[str, Any]] = []
        self.shared: dict[str, Any] = {"job_id": uuid.uuid4().hex, "command": command}
        self.shared["started_at"] = datetime.now(UTC)

    @cached_property
    def inputs(self) -> Inputs:
        inputs = Inputs.read(self.tables)
        self.shared["input_versions"] = inputs.versions
        return inputs

    def record(self, **columns: Any) -> None:
        self.pending.append(self.shared | {"seconds": time.monotonic() - self.started} | columns)

    def flush(self) -> None:
        if self.pending:
            self.tables.append("runs", self.tables.frame("runs", self.pending))
            self.pending = []


def check_variant(variant: str) -> None:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", variant, re.ASCII | re.IGNORECASE):
        raise FumError(f"the variant {variant!r} must be up to 64 letters, digits, - and _")
