"""A trained model in the workspace, and loading it once for each process."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from fum_model.text import TextModel
from pipelines.files import Location
from pipelines.settings import Settings
from pipelines.times import parse_time
from pipelines.workspace import Workspace

if TYPE_CHECKING:
    from fum_model.model import Recommender


@dataclass(frozen=True)
class Model:
    folder: Location
    text: Location
    settings: Settings  # those that it was trained with
    until: datetime
    fit_until: datetime  # its weights saw nothing from here on
    version: str = ""
    run_id: str = ""

    @classmethod
    def stored(
        cls, workspace: Workspace, name: str, version: str = "", run_id: str = ""
    ) -> "Model":
        card = (workspace.models / name / "model.json").read_json()
        return cls(
            workspace.models / name,
            workspace.texts / card["text"],
            Settings.model_validate(card["settings"]),
            parse_time(card["until"]),
            parse_time(card["fit_until"]),
            version,
            run_id,
        )

    def governing(self, settings: Settings) -> Settings:
        """`settings`, with the model's own for its text, history and sizes. Its `refresh` and
        `candidates.max_age` apply too, unless `settings` name them."""
        own = self.settings.part("text", "history", "model")
        if "refresh" not in settings.model_fields_set:
            own["refresh"] = self.settings.refresh
        if "max_age" not in settings.candidates.model_fields_set:
            own["candidates.max_age"] = self.settings.candidates.max_age
        return settings.updated(own)


@lru_cache(maxsize=1)
def load_model(folder: Location) -> "Recommender":
    from fum_model import hardware, memory, storage

    memory.tune_for_tensors()
    return storage.load(folder.on_disk()).to(hardware.best_device(_assigned_gpu()))


@lru_cache(maxsize=1)
def load_text(folder: Location) -> TextModel:
    return TextModel(folder.on_disk())


def _assigned_gpu() -> int:
    from pyspark import TaskContext

    task = TaskContext.get()
    if task and "gpu" in task.resources():
        return int(task.resources()["gpu"].addresses[0])
    return task.partitionId() if task else 0
