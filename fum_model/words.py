"""Word embeddings, looked up once for each distinct word."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fum_model.config import GENRES, ModelConfig, Shape
from fum_model.dropout import Dropout


class Text(NamedTuple):
    """Articles as rows of a small table of the words that they use."""

    vectors: Tensor  # [distinct words, word width]
    rows: Tensor  # [articles, slots], -1 for padding

    def take(self, articles: Tensor | slice, slots: slice = slice(None)) -> "Text":
        """Some of the articles or slots, with the table cut down to their words."""
        used, rows = _distinct(self.rows[articles, slots], len(self.vectors))
        return Text(self.vectors.index_select(0, used), rows)


class Words(nn.Module):
    """The word tables, stacked: one for each genre, or one for all."""

    table_start: Tensor
    is_read: Tensor

    def __init__(self, config: ModelConfig, shape: Shape) -> None:
        super().__init__()
        self.tables = 1 if config.share_words else len(GENRES)
        self.dropout = Dropout(config.dropout)
        self.size = self.tables * shape.vocabulary
        self.weight = nn.Parameter(torch.empty(self.size, shape.word_width))
        self.kept: Tensor | None = None
        genre = torch.repeat_interleave(torch.tensor(shape.lengths))
        is_read = torch.tensor([name in config.genres for name in GENRES])
        self.register_buffer("table_start", genre % self.tables * shape.vocabulary, False)
        self.register_buffer("is_read", is_read[genre], False)

    def start_from(self, vectors: Tensor) -> None:
        self.weight.data.copy_(vectors.repeat(self.tables, 1))

    def real(self, tokens: Tensor) -> Tensor:
        """Which slots hold a word of a genre that the model reads."""
        return (tokens > 0) & self.is_read

    def _used(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        ids = torch.where(self.real(tokens), tokens + self.table_start, -1)
        return _distinct(ids, self.size)

    def forward(self, tokens: Tensor) -> Text:
        used, rows = self._used(tokens)
        if self.kept is not None:
            used = torch.searchsorted(self.kept, used)
        return Text(self.dropout(self.weight.index_select(0, used)), rows)

    @contextmanager
    def only(self, tokens: Tensor) -> Iterator[None]:
        """Hold just the words in `tokens`, so that the optimizer never touches the others."""
        whole, self.kept = self.weight, self._used(tokens)[0]
        self.weight = nn.Parameter(whole.data[self.kept])
        try:
            yield
        finally:
            whole.data[self.kept] = self.weight.data
            self.weight, self.kept = whole, None


def _distinct(ids: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The distinct ids in order, and `ids` renumbered by them. Padding (-1) stays."""
    seen = torch.zeros(size + 1, dtype=torch.bool, device=ids.device)
    seen[ids] = True
    number = seen.cumsum(0) - 1
    number[-1] = -1
    return seen[:-1].nonzero()[:, 0], number[ids]
