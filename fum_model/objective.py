"""The loss of a batch, with each distinct word, article and history encoded once."""

import numpy as np
import torch
from torch import Tensor, nn

from fum_model import losses
from fum_model.batches import Examples
from fum_model.catalogue import Catalogue
from fum_model.config import FitConfig
from fum_model.model import Recommender
from fum_model.timeline import Ints


class Objective(nn.Module):
    def __init__(self, model: Recommender, catalogue: Catalogue, config: FitConfig) -> None:
        super().__init__()
        self.model, self.catalogue = model, catalogue
        self.loss = losses.LOSSES[config.loss]

    def forward(self, batch: Examples) -> Tensor:
        """The loss of each click."""
        model, device = self.model, self.model.words.weight.device

        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=device)

        histories, history_of = np.unique(batch["history"], axis=0, return_inverse=True)
        shown = np.column_stack([batch["clicked"], batch["skipped"]])
        read = _articles(histories)
        articles = _articles(read, shown, batch.get("pool", shown))
        text = model.words(tensor(self.catalogue.tokens[articles]))
        sentences = tensor(self.catalogue.sentences[articles])
        news = model.encode_news(text)

        on_shelf = tensor(np.searchsorted(articles, read))
        shelf = model.shelve(text.take(on_shelf), sentences[on_shelf], news[on_shelf])
        places = np.where(histories < 0, -1, np.searchsorted(read, histories))
        users = model.encode_users(shelf, tensor(places))
        users = users.index_select(0, tensor(history_of.reshape(-1)))
        content = model.content_vectors(news, sentences)

        def scores(rows: Ints, pool: bool) -> Tensor:
            features = self.catalogue.timeline.features(rows.clip(0), batch["as_of"][:, None])
            chosen = content.index_select(0, tensor(np.searchsorted(articles, rows.ravel())))
            vectors = model.article_vectors(chosen.unflatten(0, rows.shape), tensor(features), pool)
            return (vectors * users[:, None]).sum(2)

        loss = self.loss(scores(shown, pool=False), tensor(shown >= 0))
        if "pool" in batch:
            corrected = scores(batch["pool"], pool=True) - tensor(batch["pool_bias"])
            loss = loss + losses.softmax(corrected, tensor(batch["pool"] >= 0))
        return loss


def _articles(*arrays: Ints) -> Ints:
    distinct = np.unique(np.concatenate([array.ravel() for array in arrays]))
    return distinct[distinct >= 0]
