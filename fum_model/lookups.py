"""Arithmetic on rows that are looked up in a table, compiled where that is faster."""

import torch.nn.functional as F
from torch import Tensor

from fum_model.hardware import compiled


def add_onto(
    onto: Tensor, target: Tensor, table: Tensor, source: Tensor, weights: Tensor | None = None
) -> Tensor:
    """`onto[target] += weights * table[source]`, in place. Weights are [entries, heads]."""
    if compiled(table, len(source) * table.shape[1]):
        from fum_model.kernels.lookups import Sums

        return Sums.apply(onto, target, table, source, weights)
    terms = table.index_select(0, source)
    if weights is not None:
        terms = (terms.unflatten(1, (weights.shape[1], -1)) * weights[..., None]).flatten(1)
    return onto.index_add_(0, target, terms.to(onto.dtype))


def dots(table: Tensor, rows: Tensor, others: Tensor, their_rows: Tensor, heads: int) -> Tensor:
    """`table[rows] * others[their_rows]`, summed within each head: [entries, heads]."""
    if compiled(table, len(rows) * table.shape[1]):
        from fum_model.kernels.lookups import Dots

        return Dots.apply(table, rows, others, their_rows, heads)
    terms = table.index_select(0, rows) * others.index_select(0, their_rows)
    return terms.unflatten(1, (heads, -1)).sum(2)


def gates(table: Tensor, rows: Tensor, weight: Tensor) -> Tensor:
    """`sigmoid(table[rows].sum(1)) @ weight.T`, for a weight [1, width]."""
    if compiled(table, len(rows) * table.shape[1]):
        from fum_model.kernels.gates import Gates

        return Gates.apply(table, rows, weight)
    return (add_rows(table, rows).sigmoid() @ weight.T).to(table.dtype)


def add_rows(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows].sum(1)`, without building `table[rows]`."""
    return F.embedding_bag(rows, table, mode="sum")
