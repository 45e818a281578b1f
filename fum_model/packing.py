"""Ragged data without padding: rows laid end to end, in consecutive segments."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from fum_model.lookups import add_onto

SAFE_LOGIT = 30  # up to here, exp and its gradient stay far inside float32's range


class Segments:
    """Says which packed rows belong together. A segment may be empty."""

    def __init__(self, lengths: Tensor) -> None:
        self.lengths = lengths

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Tensor:
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def owner(self) -> Tensor:
        """The segment of each row."""
        return torch.repeat_interleave(self.lengths)

    @cached_property
    def rows(self) -> Tensor:
        return torch.arange(len(self.owner), device=self.lengths.device)

    @cached_property
    def position(self) -> Tensor:
        """Each row's place within its segment."""
        return self.rows - self.spread(self.starts)

    def take(self, chosen: Tensor) -> tuple["Segments", Tensor]:
        """The chosen segments, in that order, and the rows that they hold."""
        taken = Segments(self.lengths[chosen])
        return taken, taken.spread(self.starts[chosen]) + taken.position

    def spread(self, values: Tensor) -> Tensor:
        """[segments, ...] -> [rows, ...]"""
        return values.index_select(0, self.owner)

    def sum(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """[rows, width] -> [segments, width]; zeros for an empty segment.

        Weights are [rows], or [rows, heads] for equal parts of the width.
        """
        return self.sum_from(x, self.rows[:, None], weights)

    def sum_from(self, table: Tensor, rows: Tensor, weights: Tensor | None = None) -> Tensor:
        """`sum(add_rows(table, rows), weights)`."""
        each, flat = rows.shape[1], rows.flatten()
        if weights is not None and each > 1:
            weights = weights.repeat_interleave(each, 0)
        if (weights is None or weights.dim() == 1) and not torch.is_grad_enabled():
            starts = each * self.starts  # PyTorch's own is faster, but has a slow gradient
            return F.embedding_bag(flat, table, starts, mode="sum", per_sample_weights=weights)
        weights = weights[:, None] if weights is not None and weights.dim() == 1 else weights
        owner = self.owner[:, None].expand_as(rows).flatten()
        return add_onto(table.new_zeros(len(self), table.shape[1]), owner, table, flat, weights)

    def count(self, amounts: Tensor) -> Tensor:
        """`sum` for integers: [rows] -> [segments]."""
        return torch.zeros_like(self.lengths).index_add_(0, self.owner, amounts)

    def softmax(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Softmax of [rows, heads] within each segment, and each segment's log-sum-exp."""
        top: Tensor | int = 0
        if len(logits) and logits.detach().abs().max() > SAFE_LOGIT:
            top = torch.segment_reduce(logits.detach(), "max", lengths=self.lengths, unsafe=True)
            logits = logits - self.spread(top)
        mass = logits.exp()
        total = self.sum(mass) + (self.lengths == 0)[:, None]
        return mass / self.spread(total), total.log() + top

    def pad(self, x: Tensor, length: int) -> Tensor:
        """[rows, ...] -> [segments, length, ...], filled up with zeros."""
        padded = x.new_zeros(len(self), length, *x.shape[1:])
        return padded.index_put((self.owner, self.position), x)


def present(mask: Tensor) -> Segments:
    """The segments of `x[mask]`, for a mask [segments, slots]."""
    return Segments(mask.sum(1))
