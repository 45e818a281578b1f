"""The folder or URI that holds everything one recommender stores."""

import os
import uuid
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock

from pipelines.errors import FumError
from pipelines.files import Location

FORMAT = 2


def on_databricks() -> bool:
    return "DATABRICKS_RUNTIME_VERSION" in os.environ


class Workspace:
    def __init__(self, place: str | Path, catalog: str | None = None) -> None:
        self.root = root = Location.of(place)
        self.tables, self.tensors, self.texts = root / "tables", root / "tensors", root / "text"
        self.models, self.scratch = root / "models", root / "scratch"
        self.checkpoints, self.marker = root / "checkpoints", root / "workspace.json"
        if on_databricks() and root.is_local and not root.url.startswith("/Volumes/"):
            raise FumError(f"on Databricks the workspace must be a Volume or a URI, not {root}")
        if root.exists() and not root.is_folder():
            raise FumError(f"the workspace {root} is a file, not a folder")
        self.about: dict[str, Any] = {"format": FORMAT, "id": uuid.uuid4().hex[:8]}
        self.about["catalog"] = catalog
        self._read_marker()

    @property
    def catalog(self) -> str | None:
        return self.about["catalog"]

    def _read_marker(self) -> None:
        if not self.marker.exists():
            return
        stored = self.marker.read_json()
        if stored["format"] > FORMAT:
            raise FumError(
                f"the workspace {self.root} has format {stored['format']}, from a newer release; "
                f"this one reads format {FORMAT}, so upgrade fum"
            )
        if self.catalog not in (None, stored["catalog"]):
            raise FumError(
                f"the workspace {self.root} keeps its tables in "
                f"{stored['catalog'] or self.tables}, not in {self.catalog}"
            )
        self.about = stored

    def create(self) -> None:
        with self.lock("workspace"):
            self._read_marker()
            if not self.marker.exists():
                self.marker.write_json(self.about)

    def mark_current(self) -> None:
        self.about["format"] = FORMAT
        self.marker.write_json(self.about)

    def require(self) -> None:
        if not self.marker.exists():
            raise FumError(f"there is no workspace at {self.root}; start with `fum ingest`")

    def lock(self, name: str) -> AbstractContextManager[Any]:
        """One process at a time on a local disk, where neither Delta nor SQLite's set-up is safe
        between processes. The lock dies with its process."""
        if not self.root.is_local or on_databricks():
            return nullcontext()
        return FileLock(f"{self.root}/locks/{name}", is_singleton=True)
