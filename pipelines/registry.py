"""MLflow: training runs, model versions, and which version is the champion."""

import json
import logging
import os
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import fum_model
from pipelines.errors import FumError
from pipelines.models import Model
from pipelines.settings import Mlflow
from pipelines.times import parse_time, show
from pipelines.workspace import Workspace, on_databricks

CHAMPION = "champion"
REQUIREMENTS = (
    "torch",
    "numba",
    "numpy",
    "pandas",
    "pydantic",
    "safetensors",
    "threadpoolctl",
    "tokenizers",
)
LOSS_POINTS = 1000


def _mlflow() -> Any:
    """MLflow reads these variables when it is imported."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    import mlflow

    logging.getLogger("alembic").setLevel(logging.WARNING)
    return mlflow


class Registry:
    """A version's `verdict` tag is `promoted`, `rejected`, `rolled_back` or `pending`, or else
    `backfill` or `experiment` for one that was never meant to serve."""

    def __init__(self, workspace: Workspace, settings: Mlflow) -> None:
        self.workspace, self.mlflow = workspace, _mlflow()
        uri, registry = os.getenv("MLFLOW_TRACKING_URI"), os.getenv("MLFLOW_REGISTRY_URI")
        name, self.artifacts = f"fum-{workspace.about['id']}", None  # a server may be shared
        if on_databricks():
            uri, registry = uri or "databricks", registry or "databricks-uc"
        if not uri:
            if not workspace.root.is_local:
                raise FumError(f"set MLFLOW_TRACKING_URI: {workspace.root} cannot hold a database")
            uri, name = f"sqlite:///{workspace.root}/mlflow.db", "fum"
        if uri.startswith("sqlite:") and workspace.root.is_local:
            self.artifacts = Path(workspace.root.url, "mlflow").as_uri()
        self.experiment = settings.experiment or f"/Shared/{name}" * on_databricks() or name
        if registry == "databricks-uc":
            name = f"{workspace.catalog}.fum" if workspace.catalog else name
            if (settings.model_name or name).count(".") != 2:
                raise FumError("Unity Catalog needs `catalog`, or a three-part mlflow.model_name")
        self.name, self.uri = settings.model_name or name, uri
        with workspace.lock("mlflow"):
            self.client = self.mlflow.MlflowClient(uri, registry or uri)

    def named(self, version: str) -> Model:
        """By version number or alias."""
        found = self._find(str(version).removeprefix("@"))
        if not found:
            raise FumError(f"the model {self.name} has no version or alias {version}")
        return self._model(found)

    def champion(self) -> Model | None:
        found = self._find(CHAMPION)
        return found and self._model(found)

    def serving_at(self, as_of: datetime) -> Model:
        """The latest promoted model whose `until` is not after `as_of`."""
        earliest = None
        for version in self.versions(verdict="promoted"):
            earliest = version
            if parse_time(version.tags["until"]) <= as_of:
                return self._model(version)
        if earliest:
            raise FumError(
                f"no promoted model is as old as {show(as_of)}: the first has seen data until "
                f"{earliest.tags['until']}; name one with --model, or backfill with --retrain-every"
            )
        raise FumError("there is no promoted model yet; run `fum train`, or name one with --model")

    def versions(self, **tags: str) -> Iterator[Any]:
        """Versions with these tags, newest first. Unity Catalog's search results carry no tags."""
        numbers, token = [], None
        while True:
            page = self.client.search_model_versions(f"name = {self.name!r}", page_token=token)
            numbers += [int(version.version) for version in page]
            if not (token := page.token):
                break
        for number in sorted(numbers, reverse=True):
            version = self.client.get_model_version(self.name, str(number))
            if tags.items() <= version.tags.items():
                yield version

    def latest(self, **tags: str) -> Model | None:
        found = next(self.versions(**tags), None)
        return found and self._model(found)

    def judge(self, model: Model, verdict: str) -> None:
        if verdict == "promoted":
            self.client.set_registered_model_alias(self.name, CHAMPION, model.version)
        self.client.set_model_version_tag(self.name, model.version, "verdict", verdict)

    def roll_back(self) -> tuple[Model, Model]:
        """Make the champion before this one the champion again. Returns both."""
        champion = self.champion()
        older = (
            v
            for v in self.versions(verdict="promoted")
            if champion and int(v.version) < int(champion.version)
        )
        previous = next(older, None)
        if not champion or not previous:
            raise FumError("there is no earlier champion to go back to")
        self.judge(champion, "rolled_back")
        self.judge(self._model(previous), "promoted")
        return champion, self._model(previous)

    @contextmanager
    def run(self, name: str, parameters: Mapping[str, Any]) -> Iterator[str]:
        with self.workspace.lock("mlflow"):
            if not self.client.get_experiment_by_name(self.experiment):
                with self._unless("RESOURCE_ALREADY_EXISTS"):
                    self.client.create_experiment(self.experiment, self.artifacts)
        experiment = self.client.get_experiment_by_name(self.experiment).experiment_id
        tags = {"mlflow.source.git.commit": _git_commit(), "fum.version": metadata.version("fum")}
        run_id = self.client.create_run(experiment, tags=tags, run_name=name).info.run_id
        entries = [self.mlflow.entities.Param(k, str(v)) for k, v in _flat(parameters)]
        self.client.log_batch(run_id, params=entries)
        status = "FAILED"
        try:
            yield run_id
            status = "FINISHED"
        finally:
            self.client.set_terminated(run_id, status)

    def log_metrics(self, run_id: str, values: Mapping[str, Any], prefix: str = "") -> None:
        for key, value in values.items():
            if isinstance(value, int | float):
                self.client.log_metric(run_id, prefix + key, value)

    def log_losses(self, run_id: str, losses: list[float]) -> None:
        """At most `LOSS_POINTS` means of consecutive steps."""
        size = -(-len(losses) // LOSS_POINTS)
        spans = [(start, losses[start : start + size]) for start in range(0, len(losses), size)]
        now, point = self.client.get_run(run_id).info.start_time, self.mlflow.entities.Metric
        curve = [point("loss", sum(span) / len(span), now, at + len(span)) for at, span in spans]
        self.client.log_batch(run_id, metrics=curve)

    def register(self, model: Model, run_id: str, **tags: str) -> Model:
        """Log a self-contained copy of the model, and make it a new version."""
        with tempfile.TemporaryDirectory() as draft:
            with warnings.catch_warnings(action="ignore"):  # an input example would be run
                self._package(model, Path(draft))
            self.client.log_artifacts(run_id, f"{draft}/package", "model")
        with self.workspace.lock("mlflow"):
            with self._unless("RESOURCE_ALREADY_EXISTS"):
                self.client.create_registered_model(self.name)
            source = f"{self.client.get_run(run_id).info.artifact_uri}/model"
            tags |= {"folder": model.folder.name, "until": show(model.until)}
            return self._model(self.client.create_model_version(self.name, source, run_id, tags))

    def _package(self, model: Model, draft: Path) -> None:
        from mlflow.types.schema import Array, ColSpec, DataType, Object, Property, Schema

        shutil.copytree(model.folder.on_disk(), draft / "fum")
        shutil.copytree(model.text.on_disk(), draft / "fum" / "text")
        text = DataType.string
        article = Object(
            [Property("article_id", text)]
            + [Property(n, text, False) for n in ("category", "subcategory", "title", "abstract")]
            + [Property(n, Array(text), False) for n in ("topics", "entities")]
        )
        encoder = ["sentence-transformers"] * (draft / "fum/text/encoder").exists()
        self.mlflow.pyfunc.save_model(
            draft / "package",
            loader_module="fum_model.serving",
            data_path=str(draft / "fum"),
            code_paths=list(fum_model.__path__),
            pip_requirements=[
                f"{name}=={metadata.version(name).partition('+')[0]}"
                for name in (*REQUIREMENTS, *encoder)
            ],
            signature=self.mlflow.models.ModelSignature(
                Schema([ColSpec(Array(article), name) for name in ("history", "candidates")]),
                Schema(
                    [ColSpec(Array(text), "article_ids"), ColSpec(Array(DataType.double), "scores")]
                ),
            ),
        )

    def _find(self, version: str) -> Any:
        with self._unless("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE", "NOT_FOUND"):
            if version.isdecimal():
                return self.client.get_model_version(self.name, version)
            return self.client.get_model_version_by_alias(self.name, version)
        return None

    def _model(self, version: Any) -> Model:
        """The workspace's copy of a version, fetched from MLflow if it has none."""
        folder = self.workspace.models / version.tags["folder"]
        if not (folder / "model.json").exists():
            with tempfile.TemporaryDirectory() as draft:
                files = Path(
                    self.client.download_artifacts(version.run_id, "model/data/fum", draft)
                )
                text = json.loads((files / "model.json").read_text("utf8"))["text"]
                (self.workspace.texts / text).upload(files / "text", last="text.json")
                shutil.rmtree(files / "text")
                folder.upload(files, last="model.json")
        return Model.stored(self.workspace, folder.name, str(version.version), version.run_id)

    @contextmanager
    def _unless(self, *harmless: str) -> Iterator[None]:
        try:
            yield
        except self.mlflow.MlflowException as error:
            if error.error_code not in harmless:
                raise


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _git_commit() -> str:
    """Of the checkout that this code runs from, or of the git URL that it was installed from."""
    checkout = Path(__file__).parents[1]
    if (checkout / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(checkout), "rev-parse", "HEAD"]
            return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    origin = json.loads(metadata.distribution("fum").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id", "unknown")
