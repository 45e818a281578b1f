"""A score, split into what it owes to each clicked article, to their words and to popularity."""

from typing import NamedTuple

import numpy as np
import torch

from fum_model.heads import STATISTICS_WIDTH
from fum_model.packing import Segments
from fum_model.ranker import Ranker
from fum_model.timeline import Floats, Ints


class Parts(NamedTuple):
    """For each candidate: score = clicks.sum() + popularity. `words` is the share of `clicks`
    that came through the fine user model."""

    clicks: Floats  # [candidates, clicks]
    words: Floats  # [candidates, clicks, slots]
    popularity: Floats  # [candidates]


@torch.no_grad()
def split_scores(ranker: Ranker, history: Ints, candidates: Ints, features: Floats) -> Parts:
    """Attention weights are taken as they fell; given them, the user vector is a plain sum."""
    model, shelf = ranker.model, ranker.shelf
    articles = ranker.articles(candidates, features, pool=True)
    news = articles[:, : model.width]
    usable = shelf.has_text[history].numpy()
    clicks = torch.tensor(history[usable])
    user = Segments(torch.tensor([len(clicks)]))
    by_click = np.zeros((len(candidates), len(history)), np.float32)
    words = np.zeros((*by_click.shape, ranker.catalogue.tokens.shape[1]), np.float32)
    if len(clicks) and model.fine and shelf.lexicon:
        real = (model.words(ranker.tensor(ranker.catalogue.tokens[history])).rows >= 0).numpy()
        words[:, real] = news @ model.fine.parts(shelf.lexicon, shelf.digests, clicks).T
    if len(clicks) and model.coarse and shelf.coarse is not None:
        by_click[:, usable] += (news @ model.coarse.parts(shelf.coarse[clicks]).T).numpy()
    if model.similarity and shelf.sentences is not None:
        alike = shelf.sentences[candidates] @ shelf.sentences[clicks].T
        by_click[:, usable] += (alike * model.similarity.weights(user)).numpy()
    popularity = torch.zeros(len(candidates))
    if model.statistics:
        popularity = articles[:, -STATISTICS_WIDTH:] @ model.statistics(user)[0]
    if model.similarity and shelf.sentences is not None:
        popularity += shelf.sentences[candidates] @ model.similarity.general_taste()
    return Parts(by_click + words.sum(2), words, popularity.numpy())
