"""Weighted sums of table rows and dot products between rows, head by head.

Each is the other's gradient, and neither builds the rows that it looks up.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from fum_model.kernels.lanes import Like, filled, like_for, load, prefetch, store, total
from fum_model.kernels.running import check_rows, kernel

AHEAD = 8  # rows asked of the memory before they are needed
FIRST_VISIT = 3  # a row's first entry waits for memory, and costs about this many others


class Sums(torch.autograd.Function):
    """`onto[target] += weights * table[source]`, with weights [entries, heads] or none."""

    @staticmethod
    def forward(
        ctx: Any,
        onto: Tensor,
        target: Tensor,
        table: Tensor,
        source: Tensor,
        weights: Tensor | None,
    ) -> Tensor:
        check_rows(onto, target)
        check_rows(table, source)
        ctx.save_for_backward(target, table, source, weights)
        ctx.mark_dirty(onto)
        return _add(onto, target, table, source, weights)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (target, table, source, weights), grad = ctx.saved_tensors, grads[0]
        for_table = for_weights = None
        if ctx.needs_input_grad[2]:
            for_table = _add(table.new_zeros(table.shape), source, grad, target, weights)
        if ctx.needs_input_grad[4]:
            for_weights = _multiply(table, source, grad, target, weights.shape[1])
        return grad, None, for_table, None, for_weights


class Dots(torch.autograd.Function):
    """`table[rows] * others[their_rows]`, summed within each head: [entries, heads]."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, rows: Tensor, others: Tensor, their_rows: Tensor, heads: int
    ) -> Tensor:
        check_rows(table, rows)
        check_rows(others, their_rows)
        ctx.save_for_backward(table, rows, others, their_rows)
        return _multiply(table, rows, others, their_rows, heads)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        table, rows, others, their_rows = ctx.saved_tensors
        for_table = _add(table.new_zeros(table.shape), rows, others, their_rows, grads[0])
        for_others = _add(others.new_zeros(others.shape), their_rows, table, rows, grads[0])
        return for_table, None, for_others, None, None


def _like(width: int, heads: int) -> Like:
    return like_for(width if heads == width else width // heads)


def _add(
    onto: Tensor, target: Tensor, table: Tensor, source: Tensor, weights: Tensor | None
) -> Tensor:
    width = table.shape[1]
    weights = table.new_ones(len(source), 1) if weights is None else weights
    _sums(len(source) * width, onto, target, table, source, weights, _like(width, weights.shape[1]))
    return onto


def _multiply(
    table: Tensor, rows: Tensor, others: Tensor, their_rows: Tensor, heads: int
) -> Tensor:
    width, out = table.shape[1], table.new_empty(len(rows), heads)
    _dots(len(rows) * width, out, table, rows, others, their_rows, _like(width, heads))
    return out


@njit(forceinline=True)
def _later(rows: Any, entry: int) -> int:
    return rows[min(entry + AHEAD, len(rows) - 1)]


@njit(forceinline=True)
def _own_entries(part: int, parts: int, target: Any, rows: int) -> Any:
    """Those whose target is in this part's run of rows. Threads on nearby rows slow each other."""
    if parts == 1:
        return np.arange(len(target))
    work = np.zeros(rows, np.int64)
    for row in target:
        work[row] += 1 if work[row] else FIRST_VISIT
    so_far = work.cumsum()
    is_own = (so_far - 1) * parts // so_far[-1] == part
    return np.flatnonzero(is_own[target])


@kernel
def _sums(
    part: int, parts: int, out: Any, target: Any, table: Any, source: Any, weights: Any, like: Like
) -> None:
    width, heads = table.shape[1], weights.shape[1]
    span = width // heads
    own = _own_entries(part, parts, target, len(out))
    for place, entry in enumerate(own):
        to, row, later = target[entry], source[entry], source[_later(own, place)]
        if span == 1:
            for at in range(0, width, len(like)):
                prefetch(table, later, at)
                term = load(weights, entry, at, like) * load(table, row, at, like)
                store(out, to, at, load(out, to, at, like) + term)
            continue
        head, head_end = 0, span
        for at in range(0, width, len(like)):
            if at == head_end:
                head, head_end = head + 1, head_end + span
            prefetch(table, later, at)
            term = weights[entry, head] * load(table, row, at, like)
            store(out, to, at, load(out, to, at, like) + term)


@kernel
def _dots(
    part: int, parts: int, out: Any, table: Any, rows: Any, others: Any, their_rows: Any, like: Like
) -> None:
    width, heads = table.shape[1], out.shape[1]
    span = width // heads
    for entry in range(len(rows) * part // parts, len(rows) * (part + 1) // parts):
        row, other, later = rows[entry], their_rows[entry], _later(rows, entry)
        if span == 1:
            for at in range(0, width, len(like)):
                prefetch(table, later, at)
                store(out, entry, at, load(table, row, at, like) * load(others, other, at, like))
            continue
        terms, head, head_end = filled(0, like), 0, span
        for at in range(0, width, len(like)):
            prefetch(table, later, at)
            terms = terms + load(table, row, at, like) * load(others, other, at, like)
            if at + len(like) == head_end:
                out[entry, head] = total(terms)
                terms, head, head_end = filled(0, like), head + 1, head_end + span
