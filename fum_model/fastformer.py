"""The Fastformer layer of the fine user model, factored. docs/model.md derives each step.

Per head:  q = pool(q_i);  k = pool(q * k_i);  g_i = W_o (k * v_i) + q_i.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fum_model.config import ModelConfig, Shape
from fum_model.fine import Documents, FineModel, Lexicon, Queries
from fum_model.lookups import add_onto, add_rows, dots
from fum_model.packing import Segments
from fum_model.products import product
from fum_model.words import Text


@dataclass
class FoldedLexicon(Lexicon):
    """Adds W_o and q_i, folded into the first layer of the pooling that follows."""

    out_hidden: Tensor  # [pool width, width]
    q_hidden: Tensor  # [rows, pool width]


class Vocabularies(NamedTuple):
    """Each user's distinct lexicon rows."""

    rows: Tensor
    places: Tensor  # [tokens, 2]: each token's word and slot within `rows`
    users: Segments  # of `rows`

    @classmethod
    def of(cls, documents: Documents, table_rows: int) -> "Vocabularies":
        tagged = documents.pairs + documents.by_user.owner[:, None] * table_rows
        used, inverse = _last_uses(tagged.flatten(), len(documents.users) * table_rows)
        user = used // table_rows
        users = Segments(torch.bincount(user, minlength=len(documents.users)))
        return cls(used - user * table_rows, inverse.view_as(tagged), users)

    def dots(self, table: Tensor, by_user: Tensor, heads: int) -> Tensor:
        return dots(table, self.rows, by_user, self.users.owner, heads)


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
        q_hidden = self.table(text.vectors, product(weight, self.qkv.weight.chunk(3)[0].T), bias)
        return FoldedLexicon(**vars(lexicon), out_hidden=out_hidden, q_hidden=q_hidden)

    def digest(self, queries: Queries) -> Tensor:
        """An article's share of any global query: its log-sum-exp and mean query, per head."""
        probe = torch.block_diag(*self.query_logit * self.scale)
        weights, log_mass = queries.articles.softmax(
            add_rows(product(queries.q, probe), queries.pairs)
        )
        mean = queries.articles.sum_from(queries.q, queries.pairs, weights)
        return torch.cat([log_mass, mean], 1)

    def read(self, lexicon: Lexicon, digests: Tensor, documents: Documents, split: bool) -> Tensor:
        assert isinstance(lexicon, FoldedLexicon)
        own = Vocabularies.of(documents, len(lexicon.q))
        key = self._global_key(lexicon, self._global_query(digests, documents), documents, own)

        scaled = own.dots(lexicon.v, key, self.config.width)  # heads of one: k * v_i
        hidden = product(scaled, lexicon.out_hidden)
        hidden = add_onto(hidden, own.users.rows, lexicon.q_hidden, own.rows)
        alpha = self.token_pool.weights_from(hidden, own.places, documents.by_click)

        # g_i is linear in v_i and q_i, so those are pooled first and W_o is applied once.
        bags = Segments(torch.ones_like(documents.by_click.rows)) if split else documents.by_click
        pooled = bags.sum_from(scaled, own.places, alpha).unflatten(1, self.by_head)
        mixed = torch.einsum("chi,hio->cho", pooled, self.out).flatten(1)
        return bags.sum_from(lexicon.q, documents.pairs, alpha) + mixed

    def _global_query(self, digests: Tensor, documents: Documents) -> Tensor:
        clicked = digests.index_select(0, documents.clicks)
        log_mass, mean = clicked.split([self.config.heads, self.config.width], 1)
        return documents.users.sum(mean, documents.users.softmax(log_mass)[0])

    def _global_key(
        self, lexicon: Lexicon, query: Tensor, documents: Documents, own: Vocabularies
    ) -> Tensor:
        probe = query * (self.key_logit.flatten() * self.scale)
        row_logits = own.dots(lexicon.k, probe, self.config.heads)
        weights = documents.by_user.softmax(add_rows(row_logits, own.places))[0]
        row_weights = torch.zeros_like(row_logits)
        for places in own.places.T:
            row_weights = add_onto(row_weights, places, weights, documents.by_user.rows)
        return own.users.sum_from(lexicon.k, own.rows[:, None], row_weights) * query
