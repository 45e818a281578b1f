"""The news encoder: a vector for each genre of an article, then `Att` over those present."""

from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fum_model.attention import AttentionPool, SelfAttentionPool
from fum_model.config import GENRES, Genre, ModelConfig, Shape
from fum_model.dropout import Dropout
from fum_model.lookups import add_rows
from fum_model.packing import Segments, present
from fum_model.products import Projection
from fum_model.words import Text

SHORT = 8  # texts of at most this many tokens, such as topic labels, repeat a lot


class ConvolutionPool(nn.Module):
    """NAML's text encoder: a zero-padded convolution, ReLU, then `Att`."""

    def __init__(self, inputs: int, config: ModelConfig, taps: int) -> None:
        super().__init__()
        self.taps = taps
        self.kernel = Projection(inputs, taps * config.width)
        self.bias = nn.Parameter(torch.zeros(config.width))
        self.pool = AttentionPool(config)

    def project(self, inputs: Tensor) -> Tensor:
        """A row for each word and tap, then a row of zeros for what lies outside a text."""
        return F.pad(self.kernel(inputs).view(-1, len(self.bias)), (0, 0, 0, 1))

    def forward(self, table: Tensor, rows: Tensor, texts: Segments) -> Tensor:
        tap = torch.arange(self.taps, device=rows.device)
        shift = tap - self.taps // 2
        position = texts.position[:, None] + shift
        inside = (position >= 0) & (position < texts.spread(texts.lengths)[:, None])
        neighbours = rows[(texts.rows[:, None] + shift) * inside] * self.taps + tap
        mixed = add_rows(table, torch.where(inside, neighbours, len(table) - 1)) + self.bias
        return self.pool(mixed.relu(), texts)


class NewsEncoder(nn.Module):
    def __init__(self, config: ModelConfig, shape: Shape) -> None:
        super().__init__()
        ends = zip(GENRES, shape.lengths, accumulate(shape.lengths), strict=True)
        self.slots = [slice(end - n, end) for genre, n, end in ends if genre in config.genres]
        self.texts = nn.ModuleList(
            _text_encoder(genre, shape.word_width, config)
            for genre in GENRES
            if genre in config.genres
        )
        self.genre_pool = AttentionPool(config)
        self.dropout = Dropout(config.dropout)

    def forward(self, text: Text) -> Tensor:
        """[articles, width]; zeros for an article without text."""
        vectors, has_text = [], []
        encoder: Any
        for encoder, slots in zip(self.texts, self.slots, strict=True):
            words, rows = text.take(slice(None), slots)
            has_text.append((rows >= 0).any(1))
            same: Tensor | None = None
            if rows.shape[1] <= SHORT and len(rows):
                rows, same = rows.unique(dim=0, return_inverse=True)
            encoded = encoder(encoder.project(words), rows[rows >= 0], present(rows >= 0))
            vectors.append(encoded if same is None else encoded.index_select(0, same))
        mask = torch.stack(has_text, 1)
        return self.genre_pool(self.dropout(torch.stack(vectors, 1)[mask]), present(mask))


def _text_encoder(genre: Genre, inputs: int, config: ModelConfig) -> nn.Module:
    if config.news == "attention":
        return SelfAttentionPool(inputs, config)
    return ConvolutionPool(inputs, config, taps=1 if genre == "topics" else 3)
