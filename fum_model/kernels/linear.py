"""A linear layer over very many rows, for processors with only AVX2.

A BLAS first copies the rows, and waits for memory while it does. Here they are read where they
lie, and fetched during the arithmetic. The weight is copied into panels of sixteen outputs, a
cacheful at a time. A strip of six rows by one panel fills the processor's registers.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from fum_model.kernels.lanes import Like, filled, like_for, load, prefetch, store
from fum_model.kernels.running import kernel

STRIP, PANEL = 6, 16
WHOLE, HALF = like_for(PANEL), like_for(PANEL // 2)
DEPTH = 400  # inputs of a panel, at most
ROOM = 13 * DEPTH  # inputs of all the panels held at once, which fit the second cache


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`, for at least `PANEL` outputs."""
    outputs, inputs = weight.shape
    if outputs < PANEL or x.shape[1] != inputs:
        raise ValueError(f"cannot multiply {tuple(x.shape)} by a weight of {(outputs, inputs)}")
    out, room = x.new_empty(len(x), outputs), x.new_empty(torch.get_num_threads(), ROOM, PANEL)
    bias = x.new_zeros(()) if bias is None else bias
    _linear(out.numel() * inputs // 4, out, x, weight, bias.expand(1, outputs), room)
    return out


@kernel
def _linear(part: int, parts: int, out: Any, x: Any, weight: Any, bias: Any, rooms: Any) -> None:
    """Each part owns some strips. The first panel ends in zeros, which overlap the next."""
    outputs, inputs = weight.shape
    strips, panels, room = -(-len(x) // STRIP), -(-outputs // PANEL), rooms[part]
    spare, depth = panels * PANEL - outputs, _evenly(inputs, DEPTH)
    held = _evenly(panels, ROOM // depth)
    for first in range(0, inputs, depth):
        steps = min(depth, inputs - first)
        for left in range(0, panels, held):
            count = min(held, panels - left)
            for panel in range(count):
                at = max(0, (left + panel) * PANEL - spare)
                _copy(room, panel * steps, weight, at, first, steps)
            if not left:
                room[:steps, PANEL - spare :] = 0
            for strip in range(strips * part // parts, strips * (part + 1) // parts):
                row = strip * STRIP
                for panel in range(count):
                    at, ahead = max(0, (left + panel) * PANEL - spare), panel * PANEL
                    prefetch_strip(out, row, at + PANEL - 1)
                    while ahead < steps:  # each panel fetches its share of the next strip
                        prefetch_strip(x, row + STRIP, first + ahead)
                        ahead += count * PANEL
                    if left + panel == 0 and spare >= len(HALF):
                        _tile(out, row, at, x, first, steps, room, 0, bias, HALF)
                    else:
                        _tile(out, row, at, x, first, steps, room, panel * steps, bias, WHOLE)


@njit(forceinline=True)
def _evenly(count: int, most: int) -> int:
    """The size of the fewest equal pieces of `count` that have at most `most`."""
    return -(-count // -(-count // most))


@njit(forceinline=True)
def prefetch_strip(matrix: Any, row: int, column: int) -> None:
    for below in range(STRIP):
        prefetch(matrix, row + below, column)


@njit(forceinline=True)
def _copy(room: Any, start: int, weight: Any, at: int, first: int, steps: int) -> None:
    """Indexes are unsigned here and below, or Numba would test each for being negative."""
    for step in range(steps):
        to, column = np.uint64(start + step), np.uint64(first + step)
        prefetch(weight, at + PANEL + step % PANEL, first + step - step % PANEL)
        for lane in range(PANEL):
            room[to, lane] = weight[np.uint64(at + lane), column]


@njit(forceinline=True)
def _within(row: int, matrix: Any) -> Any:
    """Rows past the end repeat the last one."""
    return np.uint64(min(row, len(matrix) - 1))


@njit(forceinline=True)
def _tile(
    out: Any,
    row: int,
    at: int,
    x: Any,
    first: int,
    steps: int,
    room: Any,
    start: int,
    bias: Any,
    like: Like,
) -> None:
    """A strip times a panel, added to the bias or, after the first inputs, to `out`."""
    r0, r1, r2 = _within(row, x), _within(row + 1, x), _within(row + 2, x)
    r3, r4, r5 = _within(row + 3, x), _within(row + 4, x), _within(row + 5, x)
    s0 = s1 = s2 = s3 = s4 = s5 = filled(0, like) if first else load(bias, 0, at, like)
    for step in range(steps):
        w, column = load(room, start + step, 0, like), np.uint64(first + step)
        s0, s1, s2 = s0 + x[r0, column] * w, s1 + x[r1, column] * w, s2 + x[r2, column] * w
        s3, s4, s5 = s3 + x[r3, column] * w, s4 + x[r4, column] * w, s5 + x[r5, column] * w
    if first:
        s0, s1 = s0 + load(out, r0, at, like), s1 + load(out, r1, at, like)
        s2, s3 = s2 + load(out, r2, at, like), s3 + load(out, r3, at, like)
        s4, s5 = s4 + load(out, r4, at, like), s5 + load(out, r5, at, like)
    store(out, r0, at, s0)
    store(out, r1, at, s1)
    store(out, r2, at, s2)
    store(out, r3, at, s3)
    store(out, r4, at, s4)
    store(out, r5, at, s5)
