"""What a new model fits in closed form, before any training step."""

from collections.abc import Iterable

import numpy as np
import torch

from fum_model.batches import Examples, take
from fum_model.catalogue import Catalogue
from fum_model.model import Recommender, usable_clicks

READERS, CLICKS = 20_000, 10_000  # enough for the similarity, and for the statistics' scale


def calibrate(model: Recommender, catalogue: Catalogue, chunks: Iterable[Examples]) -> None:
    """Reads no more of `chunks` than it needs. Each holds a random set of whole readers."""
    histories: list[np.ndarray] = []
    first: Examples = {}
    for chunk in chunks if model.similarity or model.statistics else ():
        first = first or take(chunk, slice(CLICKS))
        latest = chunk["history"][np.append(chunk["reader"][1:] != chunk["reader"][:-1], True)]
        room = model.shape.long_history - latest.shape[1]
        histories.append(np.pad(latest[:READERS], ((0, 0), (0, room)), constant_values=-1))
        if sum(map(len, histories)) >= READERS:
            break
    if model.similarity:
        tokens, sentences = map(torch.as_tensor, (catalogue.tokens, catalogue.sentences))
        reads = usable_clicks(model.has_text(tokens), torch.as_tensor(np.vstack(histories)).long())
        model.similarity.calibrate(tokens, sentences, *reads)
    if model.statistics and first:
        frozen = model.describe(catalogue)
        shown = np.column_stack([first["clicked"], first["skipped"]])
        articles, as_of = shown[shown >= 0], first["as_of"][np.nonzero(shown >= 0)[0]]
        features = torch.as_tensor(frozen.features(articles, as_of))
        model.statistics.calibrate(model.measures(frozen.meanings[articles], features))
