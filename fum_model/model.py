"""The recommender: a user vector, an article vector, and their dot product.

Both vectors are [FUM's part; similarity; statistics], less the parts switched off.
A history is a row of article numbers, newest first, filled up with -1.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fum_model.audience import Audience
from fum_model.catalogue import Catalogue
from fum_model.coarse import coarse_model
from fum_model.config import ModelConfig, Shape
from fum_model.dropout import Dropout
from fum_model.fastformer import Fastformer
from fum_model.fine import FineModel, Lexicon
from fum_model.news import NewsEncoder
from fum_model.packing import Segments, present
from fum_model.rows import Floats, Ints
from fum_model.similarity import Similarity
from fum_model.statistics import Statistics
from fum_model.timeline import FEATURES, Timeline
from fum_model.windowed import Longformer, Poolingformer
from fum_model.words import Text, Words

FINE_MODELS: dict[str, Callable[[ModelConfig, Shape], FineModel]] = {
    "fastformer": Fastformer,
    "longformer": Longformer,
    "poolingformer": Poolingformer,
}
GAIN_PACE = 3  # the gain moves this many times as fast as other weights
DESCRIBED_AT_ONCE = 2048
TASTE_PENALTY, APPEAL_PENALTY, GAIN_PENALTY = 200, 10, 3000


class Frozen(NamedTuple):
    """What training does not change about the articles of a catalogue."""

    has_text: Tensor  # with one more place, false, for the padding -1
    meanings: Tensor  # [articles, the similarity's width or 0]
    marks: Tensor  # [articles, the commonest topic words or 0]
    timeline: Timeline
    audience: Audience | None = None

    def clicks(self, histories: Tensor) -> tuple[Tensor, Segments]:
        """The clicks on articles that have any text, packed by user."""
        return usable_clicks(self.has_text, histories)

    def features(self, articles: Ints, as_of: Ints | int) -> Floats:
        """What was known of articles at a cut-off: [statistics; their audience's taste]."""
        tastes = [self.audience.tastes(articles, as_of)] if self.audience else []
        return np.concatenate([self.timeline.features(articles, as_of), *tastes], -1)


def usable_clicks(has_text: Tensor, histories: Tensor) -> tuple[Tensor, Segments]:
    usable = has_text[histories]
    return histories[usable], present(usable)


class Shelf(NamedTuple):
    """What FUM's user models need of some articles, whoever has read them."""

    articles: Tensor  # their numbers, ascending
    coarse: Tensor | None
    lexicon: Lexicon | None
    digests: Tensor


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
        self.dropout = Dropout(config.dropout)
        self.similarity = Similarity(shape) if config.similarity else None
        self.statistics = Statistics(config.audience) if config.statistics else None
        # Beside sentence vectors, FUM's part starts at nothing, so training begins from those.
        # Without them it is the only part that reads a title, and starts at full strength.
        start = torch.full((self.width,), 0.0 if shape.sentence_width else 1 / GAIN_PACE)
        self.gain = nn.Parameter(start) if self.similarity else None

    def encode_news(self, text: Text) -> Tensor:
        return self.news(text) if self.news else text.vectors.new_zeros(len(text.rows), 0)

    def summarize(self, tokens: Tensor) -> Tensor:
        """All that is worth caching about articles: [news vector; the fine model's digest]."""
        text = self.words(tokens)
        digests = [self.fine.digest(self.fine.queries(text))] if self.fine else []
        return torch.cat([self.encode_news(text), *digests], 1)

    @torch.no_grad()
    def describe(self, catalogue: Catalogue) -> Frozen:
        tokens, sentences = (
            torch.as_tensor(array, device=self.words.weight.device)
            for array in (catalogue.tokens, catalogue.sentences)
        )
        has_text, readers = self.has_text(tokens), catalogue.readers
        meanings = marks = self.words.weight.new_zeros(len(tokens), 0)
        audience = None
        if self.similarity:
            parts = tokens.split(DESCRIBED_AT_ONCE), sentences.split(DESCRIBED_AT_ONCE)
            meanings = torch.cat(list(map(self.similarity.articles, *parts)))
        if self.similarity and self.config.audience:
            marks = torch.cat(list(map(self.similarity.marks, tokens.split(DESCRIBED_AT_ONCE))))
            tastes = [
                self.similarity.as_article(
                    meanings, *usable_clicks(has_text, part.to(tokens.device).long())
                )
                for part in torch.as_tensor(readers.histories).split(DESCRIBED_AT_ONCE)
            ]
            audience = Audience(readers, torch.cat(tastes).cpu().numpy())
        return Frozen(has_text, meanings, marks, catalogue.timeline, audience)

    def has_text(self, tokens: Tensor) -> Tensor:
        return F.pad(self.words.real(tokens).any(1), (0, 1))

    def shelve(self, articles: Tensor, text: Text, summaries: Tensor) -> Shelf:
        """`summaries` are from `summarize`, or news vectors alone."""
        news, digests = summaries[:, : self.width], summaries[:, self.width :]
        lexicon = self.fine.lexicon(text) if self.fine else None
        if self.fine and lexicon and not digests.shape[1]:
            digests = self.fine.digest(lexicon)
        coarse = self.coarse.project(news.contiguous()) if self.coarse else None
        return Shelf(articles, coarse, lexicon, digests)

    def interest(self, frozen: Frozen, shelf: Shelf, recent: Tensor) -> Tensor:
        """FUM's part of the user vectors, u_c + u_f, from the first `shape.history` clicks."""
        read, users = frozen.clicks(recent)
        clicks = torch.searchsorted(shelf.articles, read)
        interest = self.words.weight.new_zeros(len(users), self.width)
        if self.coarse and len(clicks):
            interest = interest + self.coarse(shelf.coarse, clicks, users)
        if self.fine and len(clicks):
            interest = interest + self.fine(shelf.lexicon, shelf.digests, clicks, users)
        return self.dropout(interest)

    def taste(self, frozen: Frozen, histories: Tensor) -> Tensor:
        """The rest of the user vectors, from whole histories."""
        clicks, users = frozen.clicks(histories)
        parts = [frozen.meanings.new_zeros(len(users), 0)]
        parts += [self.similarity(frozen.meanings, clicks, users)] if self.similarity else []
        parts += [self.statistics(users)] if self.statistics else []
        return torch.cat(parts, 1)

    def news_vectors(self, summaries: Tensor) -> Tensor:
        """FUM's part of the article vectors."""
        news = summaries[:, : self.width]
        return news if self.gain is None else news * self.gain * GAIN_PACE

    def measures(self, meanings: Tensor, features: Tensor) -> Tensor:
        """What the statistics' networks read of `Frozen.features`."""
        counts, tastes = features.tensor_split([FEATURES], -1)
        if self.similarity and self.config.audience:
            return torch.cat([counts, self.similarity.agreements(meanings, tastes)], -1)
        return counts

    def standing(self, frozen: Frozen, articles: Tensor, features: Tensor, pool: bool) -> Tensor:
        """The rest of the article vectors, from `Frozen.features` at a cut-off."""
        meanings = frozen.meanings[articles]
        if not self.statistics:
            return meanings
        measures = self.measures(meanings, features)
        numbers, trust = self.statistics.articles(measures, frozen.marks[articles], pool)
        if self.config.audience:
            meanings = trust[..., :1] * meanings + trust[..., 1:] * features[..., FEATURES:]
        return torch.cat([meanings, numbers], -1)

    def penalty(self) -> Tensor:
        """A normal prior on the weights that a small log would overfit, against the summed loss."""
        total = self.words.weight.new_zeros(())
        if self.similarity:
            total = total + TASTE_PENALTY * self.similarity.prior.square().sum()
        if self.gain is not None and self.shape.sentence_width:
            total = total + GAIN_PENALTY * self.gain.square().sum()
        if self.statistics:
            weights = (p for p in self.statistics.appeal.parameters() if p.dim() == 2)
            total = total + APPEAL_PENALTY * sum(weight.square().sum() for weight in weights)
        return total
