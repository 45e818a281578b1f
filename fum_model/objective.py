"""The loss of a batch, with each distinct word, article and history encoded once."""

import numpy as np
import torch
from torch import Tensor, nn

from fum_model import losses
from fum_model.batches import Examples
from fum_model.catalogue import Catalogue
from fum_model.config import FitConfig
from fum_model.model import Frozen, Recommender
from fum_model.rows import Ints, distinct_rows


class Objective(nn.Module):
    """With `heads_only`, FUM's part of the score is left out, which makes a step very cheap."""

    def __init__(
        self,
        model: Recommender,
        catalogue: Catalogue,
        frozen: Frozen,
        config: FitConfig,
        examples: int,
        heads_only: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.catalogue, self.heads_only = model, catalogue, heads_only
        self.loss, self.examples = losses.LOSSES[config.loss], examples
        self.frozen = frozen

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.model.words.weight.device)

    def forward(self, batch: Examples) -> Tensor:
        """The loss of each click."""
        model, tensor, meanings = self.model, self.tensor, self.frozen.meanings
        histories, as_of = tensor(batch["history"]).long(), batch["as_of"]
        shown = np.column_stack([batch["clicked"], batch["skipped"]])
        users, content = model.taste(self.frozen, histories), meanings[tensor(shown)]
        if not self.heads_only:
            interest, content = self._encode(batch["history"][:, : model.shape.history], shown)
            users = torch.cat([interest, users], 1)

        scores = self._scores(users, content, shown, as_of, pool=False)
        if model.statistics:
            scores = scores + model.statistics.if_read(histories, tensor(shown))
        loss = self.loss(scores, tensor(shown >= 0)) + model.penalty() / self.examples
        if model.statistics and "pool" in batch:  # this teaches exposure, and nothing else
            pool = batch["pool"]
            scores = self._scores(users.detach(), meanings[tensor(pool)], pool, as_of, pool=True)
            loss = loss + losses.softmax(scores - tensor(batch["pool_bias"]), tensor(pool >= 0))
        return loss

    def _encode(self, recent: Ints, shown: Ints) -> tuple[Tensor, Tensor]:
        """FUM's part of the user vectors, and the content vectors of what was shown."""
        model, tensor = self.model, self.tensor
        histories, history_of = distinct_rows(recent.astype(np.int64))
        read, articles = _articles(histories), _articles(histories, shown)
        text = model.words(tensor(self.catalogue.tokens[articles]))
        news, on_shelf = model.encode_news(text), tensor(np.searchsorted(articles, read))
        shelf = model.shelve(tensor(read), text.take(on_shelf), news.index_select(0, on_shelf))
        interest = model.interest(self.frozen, shelf, tensor(histories))
        content = model.content_vectors(news, self.frozen.meanings[tensor(articles)])
        places = tensor(np.searchsorted(articles, shown.ravel()))
        return (
            interest.index_select(0, tensor(history_of)),
            content.index_select(0, places).unflatten(0, shown.shape),
        )

    def _scores(
        self, users: Tensor, content: Tensor, rows: Ints, as_of: Ints, pool: bool
    ) -> Tensor:
        """FUM's part comes first in the vectors, so narrower `content` leaves it out."""
        features = self.frozen.features(rows.clip(0), as_of[:, None])
        vectors = self.model.article_vectors(content, self.tensor(features), pool)
        return (vectors * users[:, None, -vectors.shape[2] :]).sum(2)


def _articles(*arrays: Ints) -> Ints:
    distinct = np.unique(np.concatenate([array.ravel() for array in arrays]))
    return distinct[distinct >= 0]
