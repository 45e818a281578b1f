"""`sigmoid(table[rows].sum(1)) @ weight`, with nothing kept but its inputs."""

from typing import Any

import torch
from numba import njit
from torch import Tensor

from fum_model.kernels.lanes import Like, exp, filled, like_for, load, store, total
from fum_model.kernels.running import check_rows, kernel


class Gates(torch.autograd.Function):
    """`weight` is [1, width], and the result [entries, 1]."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, weight: Tensor) -> Tensor:
        check_rows(table, rows)
        ctx.save_for_backward(table, rows, weight)
        width, out = table.shape[1], table.new_empty(len(rows), 1)
        _forward(len(rows) * width, out, table, rows, weight, like_for(width))
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, Tensor]:
        table, rows, weight = ctx.saved_tensors
        width, found = table.shape[1], [x.new_zeros(x.shape) for x in (table, weight)]
        _backward(len(rows) * width, *found, grads[0], table, rows, weight, like_for(width))
        return found[0], None, found[1]


@njit(forceinline=True)
def _gate(table: Any, rows: Any, entry: int, at: int, like: Like) -> Any:
    negated = filled(0, like)
    for term in range(rows.shape[1]):
        negated = negated - load(table, rows[entry, term], at, like)
    return 1 / (1 + exp(negated))


@kernel
def _forward(
    part: int, parts: int, out: Any, table: Any, rows: Any, weight: Any, like: Like
) -> None:
    for entry in range(len(rows) * part // parts, len(rows) * (part + 1) // parts):
        terms = filled(0, like)
        for at in range(0, table.shape[1], len(like)):
            terms = terms + _gate(table, rows, entry, at, like) * load(weight, 0, at, like)
        out[entry, 0] = total(terms)


@kernel
def _backward(
    part: int,
    parts: int,
    for_table: Any,
    for_weight: Any,
    pull: Any,
    table: Any,
    rows: Any,
    weight: Any,
    like: Like,
) -> None:
    """Each part owns some columns."""
    step = len(like)
    vectors = table.shape[1] // step
    first, last = vectors * part // parts * step, vectors * (part + 1) // parts * step
    own = for_weight.copy()  # or the threads would fight over the cache line between them
    for entry in range(len(rows)):
        for at in range(first, last, step):
            gate = _gate(table, rows, entry, at, like)
            pulled = gate * pull[entry, 0]
            store(own, 0, at, load(own, 0, at, like) + pulled)
            slope = pulled * (1 - gate) * load(weight, 0, at, like)
            for term in range(rows.shape[1]):
                row = rows[entry, term]
                store(for_table, row, at, load(for_table, row, at, like) + slope)
    for at in range(first, last, step):
        store(for_weight, 0, at, load(own, 0, at, like))
