"""Multi-head self-attention over rows of a table, one head of one sequence at a time.

That much stays in the first cache. Weights are held as [key, query], so that a softmax runs down
the columns, and the gradient computes them again.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from fum_model.kernels.lanes import Like, exp, filled, larger, like_for, load, prefetch, store
from fum_model.kernels.running import check_rows, kernel

QUERIES = like_for(16)


class Attention(torch.autograd.Function):
    """`table` is [q; k; v], and `rows` holds sequences of these `lengths`, end to end."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, lengths: Tensor, heads: int) -> Tensor:
        check_rows(table, rows)
        ctx.save_for_backward(table, rows, lengths)
        ctx.heads, out = heads, table.new_empty(len(rows), table.shape[1] // 3)
        _run(out, table[:0], table, rows, lengths, heads)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        table, rows, lengths = ctx.saved_tensors
        for_table = table.new_zeros(table.shape)
        _run(for_table, grads[0], table, rows, lengths, ctx.heads)
        return for_table, None, None, None


def _run(
    out: Tensor, pull: Tensor, table: Tensor, rows: Tensor, lengths: Tensor, heads: int
) -> None:
    width = table.shape[1] // 3
    work, longest = int(lengths.square().sum()) * width, int(lengths.max())
    _attend(work, out, pull, table, rows, lengths, longest, heads, like_for(width // heads))


@njit(forceinline=True)
def _multiply(out: Any, a: Any, b: Any, rows: int, inner: int, columns: int, like: Like) -> None:
    """`a @ b`, four rows and one vector at a time. All three have room for what that overshoots."""
    for row in range(0, rows, 4):
        for at in range(0, columns, len(like)):
            first = second = third = fourth = filled(0, like)
            for step in range(inner):
                shared = load(b, step, at, like)
                first = first + a[row, step] * shared
                second = second + a[row + 1, step] * shared
                third = third + a[row + 2, step] * shared
                fourth = fourth + a[row + 3, step] * shared
            store(out, row, at, first)
            store(out, row + 1, at, second)
            store(out, row + 2, at, third)
            store(out, row + 3, at, fourth)


@njit(forceinline=True)
def _ask_ahead(table: Any, row: int, column: int) -> None:
    """For later heads: the processor does not follow so many rows at once by itself."""
    prefetch(table, row, column + 32)
    prefetch(table, row, column + 48)


@njit(forceinline=True)
def _take(out: Any, table: Any, rows: Any, column: int, scale: float, like: Like) -> None:
    for place in range(len(rows)):
        _ask_ahead(table, rows[place], column)
        for at in range(0, out.shape[1], len(like)):
            store(out, place, at, load(table, rows[place], column + at, like) * scale)


@njit(forceinline=True)
def _add(table: Any, rows: Any, column: int, x: Any, scale: float, like: Like) -> None:
    for place in range(len(rows)):
        _ask_ahead(table, rows[place], column)
        for at in range(0, x.shape[1], len(like)):
            before = load(table, rows[place], column + at, like)
            store(table, rows[place], column + at, before + load(x, place, at, like) * scale)


@njit(forceinline=True)
def _pair(out: Any, keys: Any, queries: Any, turned: Any, length: int) -> None:
    """`keys @ queries.T`."""
    for place in range(length):
        for at in range(len(turned)):
            turned[at, place] = queries[place, at]
    _multiply(out, keys, turned, length, len(turned), length, QUERIES)


@njit(forceinline=True)
def _softmax(weights: Any, length: int) -> None:
    for at in range(0, length, len(QUERIES)):
        top, mass = load(weights, 0, at, QUERIES), filled(0, QUERIES)
        for key in range(length):
            top = larger(top, load(weights, key, at, QUERIES))
        for key in range(length):
            share = exp(load(weights, key, at, QUERIES) - top)
            store(weights, key, at, share)
            mass = mass + share
        scale = 1 / mass
        for key in range(length):
            store(weights, key, at, load(weights, key, at, QUERIES) * scale)


@njit(forceinline=True)
def _through_softmax(slopes: Any, weights: Any, length: int) -> None:
    for at in range(0, length, len(QUERIES)):
        mean = filled(0, QUERIES)
        for key in range(length):
            mean = mean + load(slopes, key, at, QUERIES) * load(weights, key, at, QUERIES)
        for key in range(length):
            centred = load(slopes, key, at, QUERIES) - mean
            store(slopes, key, at, centred * load(weights, key, at, QUERIES))


@kernel
def _attend(
    part: int,
    parts: int,
    out: Any,
    pull: Any,
    table: Any,
    rows: Any,
    lengths: Any,
    longest: int,
    heads: int,
    like: Like,
) -> None:
    """The output or, given its gradient `pull`, the table's. Each part owns some heads."""
    width, room = table.shape[1] // 3, -(-longest // len(QUERIES)) * len(QUERIES)
    span = width // heads
    scale, end = np.float32(span**-0.5), 0
    narrow, square = np.zeros((5, room, span), np.float32), np.zeros((2, room, room), np.float32)
    q, k, v, pulled, found = narrow[0], narrow[1], narrow[2], narrow[3], narrow[4]
    weights, slopes, turned = square[0], square[1], np.zeros((span, room), np.float32)
    by_query, slopes_by_query = weights.T, slopes.T
    for length in lengths:
        own, places = rows[end : end + length], np.arange(end, end + length)
        for head in range(heads * part // parts, heads * (part + 1) // parts):
            at = head * span
            _take(q, table, own, at, scale, like)
            _take(k, table, own, width + at, 1, like)
            _take(v, table, own, 2 * width + at, 1, like)
            _pair(weights, k, q, turned, length)
            _softmax(weights, length)
            if not len(pull):
                _multiply(found, by_query, v, length, length, span, like)
                for place in range(length):
                    _ask_ahead(out, end + place, at)
                    for column in range(0, span, len(like)):
                        store(out, end + place, at + column, load(found, place, column, like))
                continue
            _take(pulled, pull, places, at, 1, like)
            _pair(slopes, v, pulled, turned, length)
            _through_softmax(slopes, weights, length)
            _multiply(found, slopes_by_query, k, length, length, span, like)
            _add(out, own, at, found, scale, like)
            _multiply(found, slopes, q, length, length, span, like)
            _add(out, own, width + at, found, 1, like)
            _multiply(found, weights, pulled, length, length, span, like)
            _add(out, own, 2 * width + at, found, 1, like)
        end += length
