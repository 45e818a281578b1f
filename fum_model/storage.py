"""A model on disk: `model.json` and `weights.safetensors`."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from fum_model.config import ModelConfig, Shape
from fum_model.model import Recommender


def save(model: Recommender, folder: Path, **about: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), folder / "weights.safetensors")
    card = {"config": model.config.model_dump(), "shape": model.shape.model_dump(), **about}
    (folder / "model.json").write_text(json.dumps(card, indent=1), "utf8")


def load(folder: Path) -> Recommender:
    card = json.loads((folder / "model.json").read_text("utf8"))
    model = Recommender(ModelConfig(**card["config"]), Shape(**card["shape"]))
    model.load_state_dict(load_file(folder / "weights.safetensors"), assign=True)
    return model.eval()
