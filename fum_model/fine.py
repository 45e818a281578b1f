"""The fine user model: all words of all clicked articles as one packed document."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fum_model.attention import AttentionPool
from fum_model.config import ModelConfig, Shape
from fum_model.hardware import group_room
from fum_model.packing import Segments, present
from fum_model.products import Projection, product
from fum_model.words import Text


@dataclass
class Queries:
    """A token's q is a word's row plus a (genre, position) slot's row of this table."""

    q: Tensor
    pairs: Tensor  # [tokens, 2]: those two rows, for every token of every article
    articles: Segments  # of `pairs`


@dataclass
class Lexicon(Queries):
    """With the same tables for k and v."""

    k: Tensor
    v: Tensor


class Documents(NamedTuple):
    """The documents of some users."""

    clicks: Tensor  # [clicks]: articles of the lexicon
    users: Segments  # clicks by user
    pairs: Tensor  # [tokens, 2]
    by_click: Segments  # tokens by click
    by_user: Segments  # tokens by user

    @classmethod
    def of(cls, lexicon: Lexicon, clicks: Tensor, users: Segments) -> "Documents":
        by_click, tokens = lexicon.articles.take(clicks)
        by_user = Segments(users.count(by_click.lengths))
        return cls(clicks, users, lexicon.pairs.index_select(0, tokens), by_click, by_user)


class FineModel(nn.Module, ABC):
    """What every document layer shares: token embeddings before it, and two poolings after."""

    genre_of: Tensor
    position_of: Tensor

    def __init__(self, config: ModelConfig, shape: Shape) -> None:
        super().__init__()
        self.config = config
        slots = Segments(torch.tensor(shape.lengths))
        self.genres = nn.Embedding(len(slots), config.tag_width)
        self.positions = nn.Embedding(max(shape.lengths), config.tag_width)
        self.qkv = Projection(shape.word_width + 2 * config.tag_width, 3 * config.width)
        self.token_pool = AttentionPool(config)
        self.news_pool = AttentionPool(config)
        self.register_buffer("genre_of", slots.owner, False)
        self.register_buffer("position_of", slots.position, False)

    def queries(self, text: Text) -> Queries:
        words, rows = text
        real = rows >= 0
        pairs = torch.stack([rows[real], real.nonzero()[:, 1] + len(words)], 1)
        return Queries(self.table(words, self.qkv.weight.chunk(3)[0]), pairs, present(real))

    def lexicon(self, text: Text) -> Lexicon:
        k, v = (self.table(text.vectors, weight) for weight in self.qkv.weight.chunk(3)[1:])
        return Lexicon(**vars(self.queries(text)), k=k, v=v)

    def table(self, words: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """A linear layer over [word; genre; position]: a row for each word, then for each slot."""
        tags = torch.cat([self.genres(self.genre_of), self.positions(self.position_of)], 1)
        for_words, for_tags = weight.tensor_split([words.shape[1]], 1)
        return torch.cat([product(words, for_words), product(tags, for_tags, bias)])

    def digest(self, queries: Queries) -> Tensor:
        """What the layer can work out about each article alone: [articles, any width]."""
        return queries.q.new_zeros(len(queries.articles), 0)

    @abstractmethod
    def read(self, lexicon: Lexicon, digests: Tensor, documents: Documents, split: bool) -> Tensor:
        """f_j for each click; with `split`, each token's weighted term of its f_j instead."""

    def forward(self, lexicon: Lexicon, digests: Tensor, clicks: Tensor, users: Segments) -> Tensor:
        """u_f [users, width]. Every clicked article has at least one token."""
        read = [
            self.read(lexicon, digests, Documents.of(lexicon, *group), split=False)
            for group in self._groups(lexicon, clicks, users)
        ]
        return self.news_pool(torch.cat(read), users)

    def _groups(
        self, lexicon: Lexicon, clicks: Tensor, users: Segments
    ) -> Iterable[tuple[Tensor, Segments]]:
        """Outside training, a few users at a time, so that their tensors stay small."""
        if torch.is_grad_enabled():
            return [(clicks, users)]
        readers = users.lengths > 0
        tokens = users.count(lexicon.articles.lengths[clicks])[readers]
        group = tokens.cumsum(0) * self.config.width // group_room(clicks)
        sizes = group.unique_consecutive(return_counts=True)[1].tolist()
        lengths = users.lengths[readers].split(sizes)
        parts = clicks.split(torch.stack([length.sum() for length in lengths]).tolist())
        return zip(parts, map(Segments, lengths), strict=True)

    def parts(self, lexicon: Lexicon, digests: Tensor, clicks: Tensor) -> Tensor:
        """One user's u_f, split by token: [tokens, width]."""
        documents = Documents.of(lexicon, clicks, Segments(torch.tensor([len(clicks)])))
        terms = self.read(lexicon, digests, documents, split=True)
        weights = self.news_pool.weights(documents.by_click.sum(terms), documents.users)
        return terms * documents.by_click.spread(weights)[:, None]
