"""Small random models, articles and examples."""

import numpy as np
import torch

from fum_model.audience import Readers
from fum_model.catalogue import Catalogue
from fum_model.config import ModelConfig, Shape
from fum_model.model import Recommender
from fum_model.ranker import Ranker, summarize
from fum_model.timeline import HOUR, NEVER, Activity, Timeline

SHAPE = Shape(
    vocabulary=40, word_width=12, sentence_width=6, lengths=(2, 5, 7, 3), history=6, long_history=9
)
PAPER_SHAPE = Shape(
    vocabulary=300,
    word_width=300,
    sentence_width=0,
    lengths=(4, 30, 50, 10),
    history=50,
    long_history=50,
)
PAPER_SIZES = {"heads": 20, "head_width": 20, "pool_width": 200, "tag_width": 20}
PLAIN = {"similarity": False, "statistics": False, "share_words": False}
ARTICLES = 30


def model_of(seed=0, shape=SHAPE, **settings):
    """A model in which no weight is zero, so that every part counts."""
    torch.manual_seed(seed)
    sizes = {"heads": 3, "head_width": 4, "pool_width": 5, "tag_width": 2, "window": 2}
    model = Recommender(ModelConfig(**sizes | {"dropout": 0} | settings), shape)
    model.words.start_from(torch.zeros(shape.vocabulary, shape.word_width))
    for parameter in model.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.5)
    return model.eval()


def ragged(rng, rows, width, low, high, padding):
    values = rng.integers(low, high, (rows, width))
    return np.where(np.arange(width) < rng.integers(0, width + 1, (rows, 1)), values, padding)


def catalogue_of(rng, shape=SHAPE):
    """Article 0 has no text at all; many others lack a genre."""
    tokens = np.hstack([ragged(rng, ARTICLES, n, 1, shape.vocabulary, 0) for n in shape.lengths])
    tokens[0] = 0
    article, hour = np.nonzero(rng.random((ARTICLES, 10)) < 0.5)
    activity = Activity(article, (hour + 1) * HOUR, rng.integers(1, 9, (len(hour), 3)) * 1.0)
    unknown = np.full(ARTICLES, NEVER)
    sentences = rng.normal(size=(ARTICLES, shape.sentence_width)).astype(np.float16)
    histories = ragged(rng, len(article), shape.long_history, 0, ARTICLES, -1)
    readers = Readers(article, activity.bucket, histories)
    return Catalogue(
        tokens.astype(np.int32), sentences, Timeline(activity, unknown, unknown), readers
    )


def examples_of(rng, count, shape=SHAPE):
    """The first history is empty, and the second holds only the article without text."""
    history = ragged(rng, count, shape.long_history, 0, ARTICLES, -1)
    history[:2] = -1
    history[1:2, 0] = 0
    skipped = ragged(rng, count, 4, 0, ARTICLES, -1)
    skipped[:, 0] = rng.integers(ARTICLES, size=count)
    return {
        "reader": np.sort(rng.integers(count, size=count)),
        "as_of": rng.integers(1, 10, count) * HOUR,
        "history": history,
        "clicked": rng.integers(ARTICLES, size=count),
        "skipped": skipped,
    }


def ranker_of(model, catalogue):
    return Ranker(model, catalogue, summarize(model, catalogue.tokens))
