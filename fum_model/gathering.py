"""Sums of table rows, with a cheaper gradient than the one that autograd derives."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def bag_sums(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor | None) -> Tensor:
    """The weighted sum of `table[rows]` within each bag. A bag begins at each of `starts`."""
    return _BagSums.apply(table, rows, starts, weights)


class _BagSums(torch.autograd.Function):
    """The table's gradient is itself a sum of bags: for each row, of the bags that hold it."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(table, rows, starts, weights)
        return _bags(table, rows, starts, weights)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, None, None, Tensor | None]:
        (table, rows, starts, weights), grad = ctx.saved_tensors, grads[0].contiguous()
        bags = torch.repeat_interleave(starts.diff(append=starts.new_full((1,), len(rows))))
        for_table = for_weights = None
        if ctx.needs_input_grad[0]:
            order, uses = rows.argsort(stable=True), torch.bincount(rows, minlength=len(table))
            sorted_weights = None if weights is None else weights[order]
            for_table = _bags(grad, bags[order], uses.cumsum(0) - uses, sorted_weights)
        if ctx.needs_input_grad[3]:
            for_weights = torch.ops.aten._embedding_bag_per_sample_weights_backward(
                grad, table, rows, starts, bags, 0
            )
        return for_table, None, None, for_weights


def _bags(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor | None) -> Tensor:
    """Detached, since PyTorch takes a slower path for anything that requires a gradient."""
    weights = None if weights is None else weights.detach()
    return F.embedding_bag(rows, table.detach(), starts, mode="sum", per_sample_weights=weights)
