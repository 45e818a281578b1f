"""The recommender: a user vector, an article vector, and their dot product.

Both vectors are [FUM's part; sentence similarity; statistics], less the parts switched off.
A history is a row of article numbers, newest first, filled up with -1.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fum_model.coarse import coarse_model
from fum_model.config import ModelConfig, Shape
from fum_model.fastformer import Fastformer
from fum_model.fine import FineModel, Lexicon
from fum_model.heads import Similarity, Statistics
from fum_model.news import NewsEncoder
from fum_model.packing import Segments, present
from fum_model.windowed import Longformer, Poolingformer
from fum_model.words import Text, Words

FINE_MODELS: dict[str, Callable[[ModelConfig, Shape], FineModel]] = {
    "fastformer": Fastformer,
    "longformer": Longformer,
    "poolingformer": Poolingformer,
}
GAIN_PACE = 3  # the gain starts at zero, and moves this many times as fast as other weights
CPU_CHUNK, GPU_CHUNK = 2**21, 2**28  # tokens times width that are read at once outside training


class Shelf(NamedTuple):
    """Everything about a set of articles that encoding users needs and users do not change."""

    has_text: Tensor
    coarse: Tensor | None
    lexicon: Lexicon | None
    digests: Tensor
    sentences: Tensor | None


class Recommender(nn.Module):
    def __init__(self, config: ModelConfig, shape: Shape) -> None:
        super().__init__()
        self.config, self.shape = config, shape
        self.words = Words(config, shape)
        self.coarse = coarse_model(config)
        self.fine: FineModel | None = None
        if config.fine != "none":
            self.fine = FINE_MODELS[config.fine](config, shape)
        self.news = NewsEncoder(config, shape) if self.coarse or self.fine else None
        self.width = config.width if self.news else 0
        self.dropout = nn.Dropout(config.dropout)
        self.similarity = Similarity(shape) if config.similarity and shape.sentence_width else None
        self.statistics = Statistics() if config.statistics else None
        # Beside a similarity, FUM's part starts at nothing, so training begins from the former.
        self.gain = nn.Parameter(torch.zeros(self.width)) if self.similarity else None

    def encode_news(self, text: Text) -> Tensor:
        return self.news(text) if self.news else text.vectors.new_zeros(len(text.rows), 0)

    def summarize(self, tokens: Tensor) -> Tensor:
        """All that is worth caching about articles: [news vector; the fine model's digest]."""
        text = self.words(tokens)
        digests = [self.fine.digest(self.fine.lexicon(text))] if self.fine else []
        return torch.cat([self.encode_news(text), *digests], 1)

    def shelve(self, text: Text, sentences: Tensor, summaries: Tensor) -> Shelf:
        """`summaries` are from `summarize`, or news vectors alone."""
        news, digests = summaries[:, : self.width], summaries[:, self.width :]
        lexicon = self.fine.lexicon(text) if self.fine else None
        if self.fine and lexicon and not digests.shape[1]:
            digests = self.fine.digest(lexicon)
        return Shelf(
            has_text=(text.rows >= 0).any(1),
            coarse=self.coarse.project(news.contiguous()) if self.coarse else None,
            lexicon=lexicon,
            digests=digests,
            sentences=self.similarity.articles(sentences) if self.similarity else None,
        )

    def encode_users(self, shelf: Shelf, histories: Tensor) -> Tensor:
        usable = usable_clicks(shelf, histories)
        clicks, users = histories[usable], present(usable)
        interest = self.words.weight.new_zeros(len(users), self.width)
        if self.coarse and len(clicks):
            interest = interest + self.coarse(shelf.coarse, clicks, users)
        if self.fine and len(clicks):
            interest = interest + self._fine_interest(shelf, clicks, users)
        return torch.cat(
            [self.dropout(interest), *self.user_heads(shelf.sentences, clicks, users)], 1
        )

    def user_heads(self, meanings: Tensor | None, clicks: Tensor, users: Segments) -> list[Tensor]:
        parts = [self.similarity(meanings, clicks, users)] if self.similarity else []
        return parts + ([self.statistics(users)] if self.statistics else [])

    def _fine_interest(self, shelf: Shelf, clicks: Tensor, users: Segments) -> Tensor:
        """Outside training, a few users at a time, so that their tensors stay in the cache."""
        assert self.fine and shelf.lexicon
        if torch.is_grad_enabled():
            return self.fine(shelf.lexicon, shelf.digests, clicks, users)
        readers = users.lengths.nonzero()[:, 0]
        tokens = users.count(shelf.lexicon.articles.lengths[clicks])[readers]
        chunk = tokens.cumsum(0) * self.width // (CPU_CHUNK if clicks.is_cpu else GPU_CHUNK)
        sizes = chunk.unique_consecutive(return_counts=True)[1].tolist()
        lengths = users.lengths[readers].split(sizes)
        groups = clicks.split(torch.stack([group.sum() for group in lengths]).tolist())
        vectors = [
            self.fine(shelf.lexicon, shelf.digests, group, Segments(length))
            for group, length in zip(groups, lengths, strict=True)
        ]
        interest = shelf.digests.new_zeros(len(users), self.width)
        return interest.index_copy_(0, readers, torch.cat(vectors))

    def content_vectors(self, summaries: Tensor, sentences: Tensor) -> Tensor:
        """The part of the article vectors that no cut-off changes."""
        news = summaries[:, : self.width]
        if self.similarity and self.gain is not None:
            return torch.cat([news * self.gain * GAIN_PACE, self.similarity.articles(sentences)], 1)
        return news

    def article_vectors(self, content: Tensor, features: Tensor, pool: bool) -> Tensor:
        if self.statistics:
            return torch.cat([content, self.statistics.articles(features, pool)], -1)
        return content


def usable_clicks(shelf: Shelf, histories: Tensor) -> Tensor:
    """Which places of the histories hold an article that has any text."""
    return torch.cat([shelf.has_text, shelf.has_text.new_zeros(1)])[histories]
