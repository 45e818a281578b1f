"""Attention pooling (the paper's `Att`) and multi-head self-attention, over packed rows."""

import torch
from torch import Tensor, nn

from fum_model.config import ModelConfig
from fum_model.hardware import Projection, cache_room, product
from fum_model.mixing import mix
from fum_model.packing import Segments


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

    def weights_from(self, doubled_hidden: Tensor, segments: Segments) -> Tensor:
        """Pooling weights [rows], from 2 (W x + b), which is overwritten."""
        logits = (doubled_hidden.sigmoid_() @ (2 * self.logit.weight[0])).to(doubled_hidden.dtype)
        return segments.softmax(logits[:, None])[0][:, 0]

    def weights(self, x: Tensor, segments: Segments) -> Tensor:
        weight, bias = self.doubled()
        return self.weights_from(product(x, weight, bias), segments)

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
        """q, k and v of each input, head after head, with attention's scale folded into q."""
        q, k, v = self.qkv.weight.unflatten(0, (3, self.heads, -1))
        return product(inputs, torch.stack([q * q.shape[1] ** -0.5, k, v], 1).flatten(0, 2))

    def forward(self, table: Tensor, rows: Tensor, sequences: Segments) -> Tensor:
        """Sequences of one length are attended together, so nothing is padded or masked."""
        if not len(rows):
            return table.new_zeros(len(sequences), table.shape[1] // 3)
        order = sequences.lengths.argsort(stable=True)
        ordered, taken = sequences.take(order)
        lengths, counts = ordered.lengths.unique_consecutive(return_counts=True)
        room = cache_room(table) // table.shape[1]
        groups = rows[taken].split((lengths * counts).tolist())
        parts = [
            part
            for group, length in zip(groups, lengths.tolist(), strict=True)
            if length
            for part in group.view(-1, length).split(max(1, room // length))
        ]
        return self.pool(mix(table, parts, self.heads), ordered).index_select(0, order.argsort())

    def parts(self, qkv: Tensor) -> Tensor:
        """One sequence's output, split by the input whose value it came from: [length, width]."""
        length, width = len(qkv), qkv.shape[1] // 3
        rows = torch.arange(length * length).view(length, length)
        whole = mix(qkv, [rows[:1]], self.heads)
        weights = self.pool.weights(whole, Segments(torch.tensor([length])))
        alone = qkv.repeat(length, 1, 1)
        values = alone.unflatten(2, (self.heads, 3, -1))[:, :, :, 2]
        values *= torch.eye(length)[..., None, None]
        return weights @ mix(alone.flatten(0, 1), [rows], self.heads).view(length, length, width)
