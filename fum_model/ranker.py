"""A trained model over a catalogue: user vectors, article vectors and their scores."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fum_model.catalogue import Catalogue
from fum_model.hardware import precision
from fum_model.model import Recommender, Shelf
from fum_model.rows import Floats, Ints, distinct_rows, owners

# A word is projected once for each batch of articles that holds it, so those batches are large.
SLOTS_AT_ONCE = {"cpu": 200_000, "cuda": 800_000}
USERS_AT_ONCE = {"cpu": 256, "cuda": 4096}


@torch.no_grad()
def summarize(model: Recommender, tokens: np.ndarray) -> Floats:
    """`Recommender.summarize` for any number of articles."""
    device = model.words.weight.device
    step = max(1, SLOTS_AT_ONCE[device.type] // tokens.shape[1])
    with precision(device):
        parts = [model.summarize(p.to(device)).cpu() for p in torch.tensor(tokens).split(step)]
    return torch.cat(parts).numpy()


class Ranker:
    def __init__(
        self, model: Recommender, catalogue: Catalogue, summaries: Floats, read: Ints | None = None
    ) -> None:
        """`read`, if given, lists in order the only articles that histories will hold."""
        self.model, self.catalogue = model, catalogue
        self.read = np.arange(len(summaries)) if read is None else read
        self.device = model.words.weight.device
        self.summaries, self.frozen = self.tensor(summaries), model.describe(catalogue)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    @cached_property
    def shelf(self) -> Shelf:
        text = self.model.words(self.tensor(self.catalogue.tokens[self.read]))
        return self.model.shelve(self.tensor(self.read), text, self.summaries[self.read])

    def is_usable(self, histories: Ints) -> Tensor:
        """Which histories hold an article with any text."""
        return self.frozen.has_text[self.tensor(histories)].any(1)

    @torch.no_grad()
    def users(self, histories: Ints) -> Tensor:
        """User vectors. FUM encodes each distinct history once."""
        taste = self.model.taste(self.frozen, self.tensor(histories))
        if (histories < 0).all():  # and so the shelf need not be built
            return F.pad(taste, (self.model.width, 0))
        distinct, inverse = distinct_rows(histories[:, : self.model.shape.history])
        order = np.argsort((distinct >= 0).sum(1), kind="stable")  # less to pad, where any is
        with precision(self.device):
            vectors = [
                self.model.interest(self.frozen, self.shelf, part)
                for part in self.tensor(distinct[order]).split(USERS_AT_ONCE[self.device.type])
            ]
        interest = torch.cat(vectors)[self.tensor(order.argsort()[inverse])]
        return torch.cat([interest, taste], 1)

    @torch.no_grad()
    def articles(self, rows: Ints, features: Floats, pool: bool) -> Tensor:
        """Article vectors; `pool` says whether they compete for a list or within an impression."""
        chosen = self.tensor(rows)
        standing = self.model.standing(self.frozen, chosen, self.tensor(features), pool)
        return torch.cat([self.model.news_vectors(self.summaries[chosen]), standing], 1)

    @torch.no_grad()
    def rerank(self, histories: Ints, as_of: Ints, shown: Ints, lengths: Ints) -> Floats:
        """The scores of the articles that some impressions showed, laid end to end."""
        owner = owners(lengths)
        features = self.frozen.features(shown, as_of[owner])
        users = self.users(histories)[self.tensor(owner)]
        scores = (users * self.articles(shown, features, pool=False)).sum(1)
        if self.model.statistics:
            pairs = self.tensor(histories[owner]), self.tensor(shown[:, None])
            scores += self.model.statistics.if_read(*pairs)[:, 0]
        return scores.cpu().numpy()
