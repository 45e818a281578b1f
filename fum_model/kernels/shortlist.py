"""Shortlists that are sure to hold each user's top k, from rough scores in 16-bit integers.

An x86 processor multiplies those at twice its rate for float32. Both vectors are scaled to a
length below 2^15, so no sum overflows, and rounding them moves a score by less than
2^15 sqrt(width). What falls short of the kth best by twice that cannot be among the best.

Kernels only move float32, so integers travel in its bits. The tiles are those of `linear`,
which Numba's cache does not watch from here: after changing them, delete `__pycache__`.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from torch import Tensor

from fum_model.kernels.lanes import add_pairs, filled, load, prefetch, store
from fum_model.kernels.linear import PANEL, STRIP, WHOLE, prefetch_strip
from fum_model.kernels.running import kernel

LENGTH = 32_000  # leaves room for rounding
LOWEST, LEFT_OUT = -(2**30), -(2**31)  # below any score; and below that, margin and all


class Shortlister:
    def __init__(self, vectors: Tensor) -> None:
        """Columns are centred and brought to one scale, which changes no user's order."""
        centred = vectors - vectors.mean(0)
        self.vectors, self.scale = vectors, centred.abs().amax(0)
        centred /= self.scale.clamp_min(1e-30)
        pairs = _rounded(centred.div_(centred.norm(dim=1).max()), PANEL)
        self.panels = pairs.unflatten(0, (-1, PANEL)).transpose(1, 2).flatten(0, 1).contiguous()
        self.margin = int(2**16 * vectors.shape[1] ** 0.5)

    def __call__(self, users: Tensor, k: int, read: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Exact scores and their columns, without the (user, column) pairs `read`; and the users
        who get none, because too many of their scores are close, or are not numbers."""
        pairs = _rounded(F.normalize(users * self.scale), STRIP)
        rough = users.new_empty(len(pairs), len(self.panels) // pairs.shape[1] * PANEL)
        _multiply(rough.numel() * pairs.shape[1] // 4, rough, pairs, self.panels)
        rough = rough.view(torch.int32)
        rough[read[0], read[1]] = LEFT_OUT
        scores = users.new_full((len(users), 4 * k + 32), -torch.inf)
        columns, sizes = read.new_zeros(scores.shape), read.new_empty(len(users))
        _choose(rough.numel(), scores, columns, sizes, rough, users, self.vectors, k, self.margin)
        crowded = sizes > scores.shape[1]
        width = int(sizes.masked_fill(crowded, 0).max())
        return scores[:, :width], columns[:, :width], crowded


def _rounded(unit: Tensor, multiple: int) -> Tensor:
    """Rows of length at most one as pairs of int16, with zeros up to a multiple of rows."""
    whole = (unit * LENGTH).nan_to_num_(0, 0, 0).round_().short()
    return F.pad(whole, (0, unit.shape[1] % 2, 0, -len(unit) % multiple)).view(torch.float32)


@kernel
def _multiply(part: int, parts: int, out: Any, x: Any, panels: Any) -> None:
    """A panel of candidates stays in the first cache while all strips of users pass."""
    steps, count = x.shape[1], out.shape[1] // PANEL
    for panel in range(count * part // parts, count * (part + 1) // parts):
        for row in range(0, len(x), STRIP):
            prefetch_strip(out, row, panel * PANEL)
            _tile(out, row, panel * PANEL, x, panels, panel * steps)


@njit(forceinline=True)
def _tile(out: Any, row: int, at: int, x: Any, panels: Any, start: int) -> None:
    x0, x1, x2, x3, x4, x5 = x[row], x[row + 1], x[row + 2], x[row + 3], x[row + 4], x[row + 5]
    s0 = s1 = s2 = s3 = s4 = s5 = filled(0, WHOLE)
    for step in range(len(x0)):
        w = load(panels, start + step, 0, WHOLE)
        s0, s1 = add_pairs(s0, x0[step], w), add_pairs(s1, x1[step], w)
        s2, s3 = add_pairs(s2, x2[step], w), add_pairs(s3, x3[step], w)
        s4, s5 = add_pairs(s4, x4[step], w), add_pairs(s5, x5[step], w)
    for below, sums in enumerate((s0, s1, s2, s3, s4, s5)):
        store(out, row + below, at, sums)


@kernel
def _choose(
    part: int,
    parts: int,
    scores: Any,
    columns: Any,
    sizes: Any,
    rough: Any,
    users: Any,
    vectors: Any,
    k: int,
    margin: int,
) -> None:
    """Columns are dealt into groups. The kth best score is at least the kth best maximum."""
    maxima, room = np.empty(-(-k // 4) * 32, np.int32), columns.shape[1]
    for user in range(len(users) * part // parts, len(users) * (part + 1) // parts):
        row, size = rough[user, : len(vectors)], 0
        maxima[:] = LEFT_OUT
        for start in range(0, len(row), len(maxima)):
            piece = row[start : start + len(maxima)]
            for group in range(len(piece)):
                maxima[group] = max(maxima[group], piece[group])
        floor = _reached_by(maxima, k, margin // 8) - margin
        for group in range(len(maxima)):
            if maxima[group] >= floor:
                for column in range(group, len(row), len(maxima)):
                    if row[np.uint64(column)] >= floor:
                        columns[user, min(size, room - 1)] = column
                        size += 1
        sizes[user] = size
        for place in range(size if size <= room else 0):
            for at in range(0, vectors.shape[1], PANEL):
                prefetch(vectors, columns[user, min(place + 2, size - 1)], at)
            scores[user, place] = _dot(users[user], vectors[columns[user, place]])


@njit(forceinline=True)
def _reached_by(values: Any, k: int, within: int) -> int:
    """A level that k values reach, by bisection; or `LOWEST`."""
    level, step = LOWEST, -LOWEST
    while step > within:
        count, higher = np.int32(0), np.int32(level + step)
        for n in range(len(values)):
            count = np.int32(count + (values[n] >= higher))
        level, step = level + step * int(count >= k), step // 2
    return level


@njit(fastmath={"reassoc", "contract"})
def _dot(x: Any, y: Any) -> Any:
    total = np.float32(0)
    for n in range(len(x)):
        total += x[n] * y[n]
    return total
