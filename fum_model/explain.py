"""A score, split into what it owes to each clicked article, to their words and to popularity."""

from typing import NamedTuple

import numpy as np
import torch

from fum_model import statistics
from fum_model.ranker import Ranker
from fum_model.rows import Floats, Ints


class Parts(NamedTuple):
    """For each candidate: score = clicks.sum() + popularity. `words` is the share of `clicks`
    that came through the fine user model."""

    clicks: Floats  # [candidates, clicks]
    words: Floats  # [candidates, clicks, slots]
    popularity: Floats  # [candidates]


@torch.no_grad()
def split_scores(ranker: Ranker, history: Ints, candidates: Ints, features: Floats) -> Parts:
    """Attention weights are taken as they fell; given them, the user vector is a plain sum."""
    model, shelf, frozen = ranker.model, ranker.shelf, ranker.frozen
    articles = ranker.articles(candidates, features, pool=True)
    news = articles[:, : model.width]
    by_click = np.zeros((len(candidates), len(history)), np.float32)
    words = np.zeros((*by_click.shape, ranker.catalogue.tokens.shape[1]), np.float32)
    is_recent = np.arange(len(history)) < model.shape.history
    real = model.words.real(ranker.tensor(ranker.catalogue.tokens[history])).numpy()
    usable, real = real.any(1), real & is_recent[:, None]
    recent = torch.searchsorted(shelf.articles, torch.tensor(history[usable & is_recent]))
    if len(recent) and model.fine and shelf.lexicon:
        words[:, real] = news @ model.fine.parts(shelf.lexicon, shelf.digests, recent).T
    if len(recent) and model.coarse and shelf.coarse is not None:
        by_click[:, usable & is_recent] = news @ model.coarse.parts(shelf.coarse[recent]).T
    clicks, user = frozen.clicks(torch.tensor(history[None]))
    popularity = torch.zeros(len(candidates))
    if model.statistics:
        popularity = articles[:, -statistics.WIDTH :] @ model.statistics(user)[0]
    if model.similarity:
        meanings = articles[:, model.width :][:, : frozen.meanings.shape[1]]
        weights = model.similarity.weights() * model.similarity.damping(user)
        by_click[:, usable] += (meanings * weights @ frozen.meanings[clicks].T).numpy()
        popularity += meanings @ model.similarity.general_taste()
    return Parts(by_click + words.sum(2), words, popularity.numpy())
