"""Longformer and Poolingformer in Fastformer's place. Both are linear in document length."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from fum_model.attention import attend
from fum_model.config import ModelConfig, Shape
from fum_model.fine import Documents, FineModel, Lexicon
from fum_model.lookups import add_rows
from fum_model.products import Projection

STRIDE = 4  # Poolingformer averages this many keys or values into one


def sliding(
    q: Tensor,
    keys: tuple[Tensor, Tensor, Tensor],
    config: ModelConfig,
    shared: tuple[Tensor, Tensor, Tensor] | None = None,
) -> Tensor:
    """Each query attends to the keys within `config.window` of its own, and to the shared ones.

    `keys` and `shared` are (k, v, real), each [users, keys, ...]. When there are fewer keys than
    queries, query i's own key is the one that covers it. Queries go in blocks of one window,
    which need only three windows of keys.
    """
    window, stride = config.window, q.shape[1] // keys[0].shape[1]
    blocks = keys[0].shape[1] // window

    def around(x: Tensor) -> Tensor:
        tiles = F.pad(x, (0, 0, window, window)).unflatten(1, (-1, window))
        return torch.cat([tiles[:, :-2], tiles[:, 1:-1], tiles[:, 2:]], 2).flatten(0, 1)

    k, v, real = around(keys[0]), around(keys[1]), around(keys[2][..., None]).mT
    own = torch.arange(window * stride, device=q.device)[:, None] // stride + window
    allowed = real & ((own - torch.arange(3 * window, device=q.device)).abs() <= window)
    if shared is not None:
        more_k, more_v, more_real = (x.repeat_interleave(blocks, 0) for x in shared)
        k, v = torch.cat([k, more_k], 1), torch.cat([v, more_v], 1)
        allowed = torch.cat([allowed, more_real[:, None].expand(-1, len(own), -1)], 2)
    return attend(q.reshape(len(k), len(own), -1), k, v, allowed, config.heads).reshape(q.shape)


class WindowedModel(FineModel):
    @abstractmethod
    def mix(self, q: Tensor, k: Tensor, v: Tensor, real: Tensor, documents: Documents) -> Tensor:
        """The layer itself, on [users, length, width]."""

    def read(self, lexicon: Lexicon, digests: Tensor, documents: Documents, split: bool) -> Tensor:
        tokens, block = documents.by_user, self.config.window * STRIDE
        length = (int(tokens.lengths.max()) // block + 1) * block
        q, k, v = (
            tokens.pad(add_rows(table, documents.pairs), length)
            for table in (lexicon.q, lexicon.k, lexicon.v)
        )
        real = torch.arange(length, device=q.device) < tokens.lengths[:, None]
        mixed = self.mix(q, k, v, real, documents)[real]
        terms = mixed * self.token_pool.weights(mixed, documents.by_click)[:, None]
        return terms if split else documents.by_click.sum(terms)


class Longformer(WindowedModel):
    """A sliding window, plus each article's first token, which sees and is seen by all."""

    def mix(self, q: Tensor, k: Tensor, v: Tensor, real: Tensor, documents: Documents) -> Tensor:
        users = documents.users
        first = users.owner, documents.by_user.position[documents.by_click.starts]
        most = int(users.lengths.max())
        global_q, global_k, global_v, is_global = (
            users.pad(x[first], most) for x in (q, k, v, real)
        )
        local = real.index_put(first, real.new_zeros(()))
        mixed = sliding(q, (k, v, local), self.config, (global_k, global_v, is_global))
        overall = attend(global_q, k, v, real[:, None], self.config.heads)
        return mixed.index_put(first, overall[is_global])


class Poolingformer(WindowedModel):
    """A small sliding window, then one `STRIDE` times as wide over pooled keys and values."""

    def __init__(self, config: ModelConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.second_qkv = Projection(config.width, 3 * config.width)

    def mix(self, q: Tensor, k: Tensor, v: Tensor, real: Tensor, documents: Documents) -> Tensor:
        near = sliding(q, (k, v, real), self.config)
        q, k, v = self.second_qkv(near * real[..., None]).chunk(3, 2)
        count = real.unflatten(1, (-1, STRIDE)).sum(2)
        k, v = (x.unflatten(1, (-1, STRIDE)).sum(2) / count.clamp_min(1)[..., None] for x in (k, v))
        return near + sliding(q, (k, v, count > 0), self.config)
