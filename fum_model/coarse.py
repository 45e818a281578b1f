"""User models over the clicked news vectors: FUM's own, and those of the baselines."""

import torch
from torch import Tensor, nn

from fum_model.attention import AttentionPool, SelfAttentionPool
from fum_model.config import ModelConfig
from fum_model.packing import Segments


class ClickPool(nn.Module):
    """NAML's user model: `Att` over the clicks."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.pool = AttentionPool(config)

    def project(self, news: Tensor) -> Tensor:
        return news

    def forward(self, news: Tensor, clicks: Tensor, users: Segments) -> Tensor:
        return self.pool(news.index_select(0, clicks), users)

    def parts(self, news: Tensor) -> Tensor:
        return news * self.pool.weights(news, Segments(torch.tensor([len(news)])))[:, None]


class ClickGRU(nn.Module):
    """The state of a GRU after it has read the clicks, oldest first."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.gru = nn.GRU(config.width, config.width, batch_first=True)

    def project(self, news: Tensor) -> Tensor:
        return news

    def _states(self, news: Tensor, users: Segments) -> Tensor:
        """[users, 1 + clicks, width], starting with the state before any click."""
        oldest_first = users.spread(users.starts + users.lengths - 1) - users.position
        padded = users.pad(news[oldest_first], max(1, int(users.lengths.max())))
        return nn.functional.pad(self.gru(padded)[0], (0, 0, 1, 0)).to(news.dtype)

    def forward(self, news: Tensor, clicks: Tensor, users: Segments) -> Tensor:
        states = self._states(news.index_select(0, clicks), users)
        return states[torch.arange(len(users)), users.lengths]

    def parts(self, news: Tensor) -> Tensor:
        """A click's part is the change that it made to the state."""
        return self._states(news, Segments(torch.tensor([len(news)])))[0].diff(dim=0).flip(0)


CoarseModel = SelfAttentionPool | ClickPool | ClickGRU


def coarse_model(config: ModelConfig) -> CoarseModel | None:
    if config.coarse == "attention":
        # With values passed through unchanged, a user starts as the mean of what they read, and
        # so a score starts as a similarity rather than as noise.
        model = SelfAttentionPool(config.width, config)
        nn.init.eye_(model.qkv.weight.data[2 * config.width :])
        return model
    if config.coarse == "pooling":
        return ClickPool(config)
    return ClickGRU(config) if config.coarse == "gru" else None
