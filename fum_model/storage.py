"""A model on disk: `model.json` and `weights.safetensors`."""

import json
from pathlib import Path
from typing import Any

import torch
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
    weights = load_file(folder / "weights.safetensors")
    if model.statistics:
        _widen(weights, model.state_dict())
    model.load_state_dict(weights, assign=True)
    return model.eval()


def _widen(weights: dict[str, torch.Tensor], wanted: dict[str, torch.Tensor]) -> None:
    """A version whose statistics' network read fewer inputs gives the others no weight."""
    for name, fill in (("mean", 0), ("deviation", 1), ("appeal.0.weight", 0)):
        key = f"statistics.{name}"
        room = wanted[key].shape[-1] - weights[key].shape[-1]
        weights[key] = torch.nn.functional.pad(weights[key], (0, room), value=fill)
