"""The loss of a batch, with each distinct word, article and history encoded once."""

import numpy as np
import torch
from torch import Tensor, nn

from fum_model import losses
from fum_model.batches import Examples
from fum_model.catalogue import Catalogue
from fum_model.config import FitConfig
from fum_model.model import Recommender
from fum_model.packing import present
from fum_model.timeline import Ints


class Objective(nn.Module):
    """With `heads_only`, FUM's part of the score is left out, which makes a step very cheap."""

    def __init__(
        self, model: Recommender, catalogue: Catalogue, config: FitConfig, heads_only: bool = False
    ) -> None:
        super().__init__()
        self.model, self.catalogue, self.heads_only = model, catalogue, heads_only
        self.loss = losses.LOSSES[config.loss]

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.model.words.weight.device)

    def forward(self, batch: Examples) -> Tensor:
        """The loss of each click."""
        statistics, tensor = self.model.statistics, self.tensor
        histories, history_of = np.unique(batch["history"], axis=0, return_inverse=True)
        shown = np.column_stack([batch["clicked"], batch["skipped"]])
        users, content = (self._heads if self.heads_only else self._whole)(histories, shown)
        users = users.index_select(0, tensor(history_of.reshape(-1)))

        scores = self._scores(users, content, shown, batch["as_of"], pool=False)
        if statistics:
            scores = scores + statistics.if_read(tensor(batch["history"]), tensor(shown))
        loss = self.loss(scores, tensor(shown >= 0))
        if statistics and "pool" in batch:  # this teaches exposure, and nothing else
            pool = batch["pool"]
            scores = self._scores(
                users.detach(), self._meanings(pool), pool, batch["as_of"], pool=True
            )
            loss = loss + losses.softmax(scores - tensor(batch["pool_bias"]), tensor(pool >= 0))
        return loss

    def _whole(self, histories: Ints, shown: Ints) -> tuple[Tensor, Tensor]:
        """User vectors, and the content vectors of what was shown."""
        model, tensor = self.model, self.tensor
        read, articles = _articles(histories), _articles(histories, shown)
        text = model.words(tensor(self.catalogue.tokens[articles]))
        news, sentences = model.encode_news(text), tensor(self.catalogue.sentences[articles])
        on_shelf = tensor(np.searchsorted(articles, read))
        shelf = model.shelve(text.take(on_shelf), sentences[on_shelf], news[on_shelf])
        users = model.encode_users(
            shelf, tensor(np.where(histories < 0, -1, np.searchsorted(read, histories)))
        )
        places = tensor(np.searchsorted(articles, shown.ravel()))
        return users, model.content_vectors(news, sentences).index_select(0, places).unflatten(
            0, shown.shape
        )

    def _heads(self, histories: Ints, shown: Ints) -> tuple[Tensor, Tensor]:
        real = histories >= 0
        users = present(self.tensor(real))
        parts = self.model.user_heads(self._meanings(histories[real]), users.rows, users)
        return torch.cat(parts, 1), self._meanings(shown)

    def _meanings(self, articles: Ints) -> Tensor:
        """Sentence vectors as the similarity uses them: [*articles.shape, width or 0]."""
        if not self.model.similarity:
            return self.tensor(np.zeros((*articles.shape, 0), np.float32))
        distinct, inverse = np.unique(articles, return_inverse=True)
        vectors = self.model.similarity.articles(self.tensor(self.catalogue.sentences[distinct]))
        return vectors[self.tensor(inverse.reshape(articles.shape))]

    def _scores(
        self, users: Tensor, content: Tensor, rows: Ints, as_of: Ints, pool: bool
    ) -> Tensor:
        """FUM's part comes first in the vectors, so narrower `content` leaves it out."""
        features = self.catalogue.timeline.features(rows.clip(0), as_of[:, None])
        vectors = self.model.article_vectors(content, self.tensor(features), pool)
        return (vectors * users[:, None, -vectors.shape[2] :]).sum(2)


def _articles(*arrays: Ints) -> Ints:
    distinct = np.unique(np.concatenate([array.ravel() for array in arrays]))
    return distinct[distinct >= 0]
