"""What a new model fits in closed form, before any training step."""

from collections.abc import Iterable

import numpy as np
import torch

from fum_model.batches import Examples
from fum_model.catalogue import Catalogue
from fum_model.model import Recommender, usable_clicks

READERS, CLICKS = 20_000, 10_000  # enough for the similarity, and for the statistics' scale


def calibrate(model: Recommender, catalogue: Catalogue, chunks: Iterable[Examples]) -> None:
    """Reads no more of `chunks` than it needs. Each holds a random set of whole readers."""
    histories: list[np.ndarray] = []
    for chunk in chunks if model.similarity or model.statistics else ():
        if model.statistics and not histories:
            shown = np.column_stack([chunk["clicked"], chunk["skipped"]])[:CLICKS]
            features = catalogue.timeline.features(shown.clip(0), chunk["as_of"][:CLICKS, None])
            model.statistics.calibrate(torch.as_tensor(features[shown >= 0]))
        latest = chunk["history"][np.append(chunk["reader"][1:] != chunk["reader"][:-1], True)]
        room = model.shape.long_history - latest.shape[1]
        histories.append(np.pad(latest[:READERS], ((0, 0), (0, room)), constant_values=-1))
        if sum(map(len, histories)) >= READERS:
            break
    if model.similarity:
        tokens, sentences = map(torch.as_tensor, (catalogue.tokens, catalogue.sentences))
        reads = usable_clicks(model.has_text(tokens), torch.as_tensor(np.vstack(histories)).long())
        model.similarity.calibrate(tokens, sentences, *reads)
