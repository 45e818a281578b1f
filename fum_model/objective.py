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
        model, tensor = self.model, self.tensor
        histories, as_of = tensor(batch["history"]).long(), batch["as_of"]
        shown = np.column_stack([batch["clicked"], batch["skipped"]])
        tastes = model.taste(self.frozen, histories)
        scores = self._head_scores(tastes, shown, as_of, pool=False)
        if not self.heads_only:
            scores = scores + self._fum_scores(batch["history"][:, : model.shape.history], shown)
        if model.statistics:
            scores = scores + model.statistics.if_read(histories, tensor(shown))
        loss = self.loss(scores, tensor(shown >= 0)) + model.penalty() / self.examples
        if model.statistics and "pool" in batch:  # this teaches exposure, and nothing else
            pool = batch["pool"]
            scores = self._head_scores(tastes.detach(), pool, as_of, pool=True)
            loss = loss + losses.softmax(scores - tensor(batch["pool_bias"]), tensor(pool >= 0))
        return loss

    def _fum_scores(self, recent: Ints, shown: Ints) -> Tensor:
        model, tensor = self.model, self.tensor
        histories, history_of = distinct_rows(recent.astype(np.int64))
        read, articles = _articles(histories), _articles(histories, shown)
        text = model.words(tensor(self.catalogue.tokens[articles]))
        news, on_shelf = model.encode_news(text), tensor(np.searchsorted(articles, read))
        shelf = model.shelve(tensor(read), text.take(on_shelf), news.index_select(0, on_shelf))
        interest = model.interest(self.frozen, shelf, tensor(histories))
        places = tensor(np.searchsorted(articles, shown.ravel()))
        offered = model.news_vectors(news).index_select(0, places).unflatten(0, shown.shape)
        return (offered * interest.index_select(0, tensor(history_of))[:, None]).sum(2)

    def _head_scores(self, tastes: Tensor, rows: Ints, as_of: Ints, pool: bool) -> Tensor:
        """What the similarity and the statistics give."""
        features = self.tensor(self.frozen.features(rows.clip(0), as_of[:, None]))
        vectors = self.model.standing(self.frozen, self.tensor(rows).long(), features, pool)
        return (vectors * tastes[:, None]).sum(2)


def _articles(*arrays: Ints) -> Ints:
    distinct = np.unique(np.concatenate([array.ravel() for array in arrays]))
    return distinct[distinct >= 0]
