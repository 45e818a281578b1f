# /// script
# requires-python = ">=3.9,<3.12"
# dependencies = ["recommenders==1.2.1", "tensorflow==2.15.1"]
# ///
"""The news models of Microsoft's `recommenders`, the models alone, at their papers' sizes.

Run by `uv run --script`, as they need an environment of their own. They are dense and padded,
so their inputs can be random.
"""

import json
import statistics
import sys
import timeit
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
from recommenders.models.newsrec.newsrec_utils import create_hparams

WORDS, READERS, LABELS, BATCHES = 30_523, 8_000, 17, (8, 32, 128)
SIZES = {
    "title_size": 30,
    "body_size": 50,
    "his_size": 50,
    "npratio": 4,
    "word_emb_dim": 300,
    "head_num": 20,
    "head_dim": 20,
    "filter_num": 400,
    "vert_num": LABELS,
    "subvert_num": LABELS,
    "cnn_activation": "relu",
    "dense_activation": "relu",
    "dropout": 0.2,
    "loss": "cross_entropy_loss",
}


def _ids(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Words by Zipf's law. NAML's user encoder takes an article's two labels after its words."""
    ids = (WORDS ** rng.random(shape)).astype(np.int64)
    if shape[-1] not in (SIZES["title_size"], SIZES["body_size"]):
        ids[..., -2:] %= LABELS
    return ids


def best_rate(network: Any, step: Callable[[list[np.ndarray]], Any]) -> float:
    """Rows a second, at whichever batch size is fastest."""
    rng = np.random.default_rng(0)

    def rate(batch: int) -> float:
        inputs = [_ids(rng, (batch, *x.shape[1:])) for x in network.inputs]
        return batch / statistics.median(
            timeit.repeat(lambda: step(inputs), number=1, repeat=4)[1:]
        )

    return max(map(rate, BATCHES))


def rates(name: str, words: Path) -> dict[str, float]:
    build = getattr(
        import_module(f"recommenders.models.newsrec.models.{name}"), f"{name.upper()}Model"
    )
    no_files = SimpleNamespace(uid2index=range(READERS))
    peer = build(
        create_hparams(SIZES | {"wordEmb_file": str(words)}), lambda *_, **__: no_files, seed=0
    )

    def learn(inputs: list[np.ndarray]) -> None:
        peer.model.train_on_batch(inputs, np.eye(1, 5).repeat(len(inputs[0]), 0))

    return {
        "users": best_rate(peer.userencoder, peer.userencoder.predict_on_batch),
        "clicks": best_rate(peer.model, learn),
    }


if __name__ == "__main__":
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        words = Path(folder, "words.npy")
        np.save(words, np.random.default_rng(0).standard_normal((WORDS, 300), np.float32) * 0.3)
        peers = {name: rates(name, words) for name in ("nrms", "lstur", "naml")}
    print(json.dumps({"peers": peers}))
