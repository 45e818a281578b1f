"""Multi-head self-attention over rows of a table, with its gradient written out.

Autograd would keep every looked-up row, and copy the gradients of q, k and v several times.
On heads this small, PyTorch's fused attention is slower still on a CPU.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SHORT_ROW = 16  # on a CPU, a softmax along fewer numbers than this is faster down the columns


def mix(table: Tensor, groups: Sequence[Tensor], heads: int) -> Tensor:
    """`table` holds q, k and v, head after head, and each group is its rows [sequences, length].

    Gives the output for every place of every sequence, in that order: [places, width].
    """
    return _Mix.apply(table, groups, heads)


def _by_head(table: Tensor, rows: Tensor, heads: int) -> Tensor:
    """[3, sequences * heads, length, head width]. Each matrix is used as it lies, with no copy."""
    sequences, length = rows.shape
    return F.embedding(rows.T, table).view(length, sequences * heads, 3, -1).transpose(0, 2)


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, groups: Sequence[Tensor], heads: int) -> Tensor:
        sizes = [rows.numel() for rows in groups]
        result, kept = table.new_empty(sum(sizes), table.shape[1] // 3), []
        for rows, part in zip(groups, result.split(sizes), strict=True):
            q, k, v = _by_head(table, rows, heads)
            if rows.shape[1] < SHORT_ROW:
                weights = torch.bmm(k, q.mT).softmax(1).mT
            else:
                weights = torch.bmm(q, k.mT).softmax(2)
            mixed = torch.bmm(weights, v).unflatten(0, (-1, heads))
            part.view(*rows.shape, heads, -1).copy_(mixed.transpose(1, 2))
            kept += [weights.to(mixed.dtype)] if ctx.needs_input_grad[0] else []
        ctx.save_for_backward(table, *kept)
        ctx.groups, ctx.heads, ctx.sizes = groups, heads, sizes
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        (table, *kept), heads = ctx.saved_tensors, ctx.heads
        total = torch.zeros_like(table)
        for rows, weights, part in zip(ctx.groups, kept, grads[0].split(ctx.sizes), strict=True):
            q, k, v = qkv = _by_head(table, rows, heads).to(weights.dtype)
            pull = part.reshape(*rows.shape, heads, -1).transpose(1, 2).flatten(0, 1).to(v.dtype)
            if rows.shape[1] >= SHORT_ROW:
                logits = _softmax_gradient(torch.bmm(pull, v.mT), weights, 2, v.dtype)
            else:
                logits = _softmax_gradient(torch.bmm(v, pull.mT), weights.mT, 1, v.dtype).mT
            found = torch.bmm(logits, k), torch.bmm(logits.mT, q), torch.bmm(weights.mT, pull)
            for place, gradient in zip(qkv, found, strict=True):
                place.copy_(gradient)
            as_rows = qkv.transpose(0, 2).reshape(rows.numel(), -1)
            total.index_add_(0, rows.T.flatten(), as_rows.to(total.dtype))
        return total, None, None


_softmax_gradient = torch.ops.aten._softmax_backward_data
