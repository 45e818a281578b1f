"""Attention pooling (the paper's `Att`) and multi-head self-attention, over packed rows."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fum_model.config import ModelConfig
from fum_model.hardware import compiled
from fum_model.lookups import gates
from fum_model.packing import Segments
from fum_model.products import Projection, product


class AttentionPool(nn.Module):
    """softmax(w . tanh(W x + b)) within each segment, then the weighted sum.

    tanh(z) = 2 sigmoid(2z) - 1 and a softmax ignores the constant, so the layer computes a
    sigmoid, which CPUs do several times faster, and carries the factor 2 in its weights.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.hidden = nn.Linear(config.width, config.pool_width)
        self.logit = nn.Linear(config.pool_width, 1, bias=False)

    def doubled(self) -> tuple[Tensor, Tensor]:
        return 2 * self.hidden.weight, 2 * self.hidden.bias

    def weights_from(self, doubled_hidden: Tensor, rows: Tensor, segments: Segments) -> Tensor:
        """Pooling weights [rows], where 2 (W x + b) is `doubled_hidden[rows].sum(1)`."""
        return segments.softmax(gates(doubled_hidden, rows, 2 * self.logit.weight))[0][:, 0]

    def weights(self, x: Tensor, segments: Segments) -> Tensor:
        weight, bias = self.doubled()
        return self.weights_from(product(x, weight, bias), segments.rows[:, None], segments)

    def forward(self, x: Tensor, segments: Segments) -> Tensor:
        return segments.sum(x, self.weights(x, segments))


class SelfAttentionPool(nn.Module):
    """Self-attention within each sequence, then `Att`. Inputs are projected once, as a table."""

    def __init__(self, inputs: int, config: ModelConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.qkv = Projection(inputs, 3 * config.width)
        self.pool = AttentionPool(config)

    def project(self, inputs: Tensor) -> Tensor:
        return self.qkv(inputs)

    def forward(self, table: Tensor, rows: Tensor, sequences: Segments) -> Tensor:
        if not len(rows):
            return table.new_zeros(len(sequences), table.shape[1] // 3)
        return self.pool(mix(table, rows, sequences, self.heads), sequences)

    def parts(self, qkv: Tensor) -> Tensor:
        """One sequence's output, split by the input whose value it came from: [length, width]."""
        length, width = len(qkv), qkv.shape[1] // 3
        rows, copies = torch.arange(length * length), Segments(torch.full((length,), length))
        one = Segments(torch.tensor([length]))
        weights = self.pool.weights(mix(qkv, one.rows, one, self.heads), one)
        alone = qkv.repeat(length, 1, 1)
        alone[..., 2 * width :] *= torch.eye(length)[..., None]
        return weights @ mix(alone.flatten(0, 1), rows, copies, self.heads).view(length, -1, width)


def mix(table: Tensor, rows: Tensor, sequences: Segments, heads: int) -> Tensor:
    """Self-attention within each sequence of `rows` of a table [q; k; v]: [rows, width]."""
    if compiled(table, len(rows) * table.shape[1]):
        from fum_model.kernels.attention import Attention

        return Attention.apply(table, rows, sequences.lengths, heads)
    places = torch.arange(int(sequences.lengths.max()), device=rows.device)
    real = places < sequences.lengths[:, None]
    q, k, v = F.embedding(sequences.pad(rows, len(places)), table).chunk(3, 2)
    return attend(q, k, v, real[:, None], heads)[real]


def attend(q: Tensor, k: Tensor, v: Tensor, allowed: Tensor, heads: int) -> Tensor:
    """Multi-head attention of [n, queries, width] over [n, keys, width]."""
    q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    bias = q.new_zeros(allowed.shape).masked_fill(~allowed, -1e9)
    mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=bias[:, None])
    return mixed.transpose(1, 2).flatten(2).to(bias.dtype)
