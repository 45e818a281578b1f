"""The Fastformer layer of the fine user model, factored. docs/model.md derives each step.

Per head:  q = pool(q_i);  k = pool(q * k_i);  g_i = W_o (k * v_i) + q_i.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fum_model.config import ModelConfig, Shape
from fum_model.fine import Documents, FineModel, Lexicon
from fum_model.hardware import product
from fum_model.packing import Segments, add_rows
from fum_model.words import Text

TILE = 32


@dataclass
class FoldedLexicon(Lexicon):
    """Adds W_o and q_i, folded into the first layer of the pooling that follows."""

    out_hidden: Tensor  # [pool width, width]
    q_hidden: Tensor  # [rows, pool width]


class Tiles(NamedTuple):
    """Each user's distinct lexicon rows, in tiles of `TILE` that belong to one user each."""

    rows: Tensor  # [tiles * TILE]; spare places hold row 0 and no token points to them
    places: Tensor  # [tokens, 2]: each token's word and slot within `rows`
    users: Segments  # tiles by user

    @classmethod
    def of(cls, documents: Documents, table_rows: int) -> "Tiles":
        tagged = documents.pairs + documents.by_user.owner[:, None] * table_rows
        used, inverse = _last_uses(tagged.flatten(), len(documents.users) * table_rows)
        distinct = Segments(torch.bincount(used // table_rows, minlength=len(documents.users)))
        users = Segments((distinct.lengths + TILE - 1) // TILE)
        place = distinct.spread(users.starts * TILE) + distinct.position
        rows = used.new_zeros(len(users.owner) * TILE).index_put_((place,), used % table_rows)
        return cls(rows, place.take(inverse).view_as(tagged), users)

    def gather(self, table: Tensor) -> Tensor:
        return add_rows(table, self.rows[:, None]).unflatten(0, (-1, TILE))


def _times(x: Tensor, factor: Tensor) -> Tensor:
    """Overwrites `x`, unless a gradient will need it."""
    return x * factor if torch.is_grad_enabled() else x.mul_(factor)


def _sum_last(x: Tensor) -> Tensor:
    """Along so short an axis, a product is twice as fast as `sum` on a CPU."""
    return (x @ x.new_ones(x.shape[-1])).to(x.dtype)


def _last_uses(ids: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Like `unique` with its inverse, but in order of last use, which needs no sorting."""
    every = torch.arange(len(ids), device=ids.device)
    last = ids.new_empty(size).scatter_reduce_(0, ids, every, "amax", include_self=False).take(ids)
    is_last = last == every
    return ids[is_last], is_last.cumsum(0).take(last) - 1


class Fastformer(FineModel):
    def __init__(self, config: ModelConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        heads, head = self.by_head = config.heads, config.head_width
        self.scale = head**-0.5
        self.query_logit = nn.Parameter(torch.randn(heads, head) * self.scale)
        self.key_logit = nn.Parameter(torch.randn(heads, head) * self.scale)
        self.out = nn.Parameter(torch.randn(heads, head, head) * self.scale)

    def lexicon(self, text: Text) -> FoldedLexicon:
        lexicon = super().lexicon(text)
        weight, bias = self.token_pool.doubled()
        out_hidden = product(weight, torch.block_diag(*self.out))
        q_hidden = product(lexicon.q, weight, bias / 2)  # a token adds two rows
        return FoldedLexicon(**vars(lexicon), out_hidden=out_hidden, q_hidden=q_hidden)

    def digest(self, lexicon: Lexicon) -> Tensor:
        """An article's share of any global query: its log-sum-exp and mean query, per head."""
        row_logits = _sum_last(lexicon.q.unflatten(1, self.by_head) * self.query_logit) * self.scale
        weights, log_mass = lexicon.articles.softmax(add_rows(row_logits, lexicon.pairs))
        mean = lexicon.articles.sum_heads(add_rows(lexicon.q, lexicon.pairs), weights)
        return torch.cat([log_mass, mean], 1)

    def read(self, lexicon: Lexicon, digests: Tensor, documents: Documents, split: bool) -> Tensor:
        assert isinstance(lexicon, FoldedLexicon)
        tiles = Tiles.of(documents, len(lexicon.q))
        query = self._global_query(digests, documents)
        key = self._global_key(lexicon, query, documents, tiles)

        scaled = _times(tiles.gather(lexicon.v), tiles.users.spread(key)[:, None]).flatten(0, 1)
        hidden = add_rows(lexicon.q_hidden, tiles.rows[:, None])
        hidden = add_rows(hidden.add_(product(scaled, lexicon.out_hidden)), tiles.places)
        alpha = self.token_pool.weights_from(hidden, documents.by_click)

        # g_i is linear in v_i and q_i, so those are pooled first and W_o is applied once.
        bags = Segments(torch.ones_like(documents.by_click.rows)) if split else documents.by_click
        pooled = bags.sum_from(scaled, tiles.places, alpha).unflatten(1, self.by_head)
        mixed = torch.einsum("chi,hio->cho", pooled, self.out).flatten(1)
        return bags.sum_from(lexicon.q, documents.pairs, alpha) + mixed

    def _global_query(self, digests: Tensor, documents: Documents) -> Tensor:
        clicked = digests.index_select(0, documents.clicks)
        log_mass, mean = clicked.split([self.config.heads, self.config.width], 1)
        return documents.users.sum_heads(mean, documents.users.softmax(log_mass)[0])

    def _global_key(
        self, lexicon: Lexicon, query: Tensor, documents: Documents, tiles: Tiles
    ) -> Tensor:
        keys = tiles.gather(lexicon.k).unflatten(2, self.by_head)  # [tiles, TILE, heads, head]
        probe = query.unflatten(1, self.by_head) * self.key_logit * self.scale
        row_logits = _sum_last(keys * tiles.users.spread(probe)[:, None]).flatten(0, 1)
        weights = documents.by_user.softmax(add_rows(row_logits, tiles.places))[0]
        row_weights = torch.zeros_like(row_logits)
        for places in tiles.places.T:
            row_weights = row_weights.scatter_add(0, places[:, None].expand_as(weights), weights)
        pooled = _times(keys, row_weights.view(*keys.shape[:3], 1)).sum(1).flatten(1)
        return tiles.users.sum(pooled) * query
