"""Ranking losses. Scores are [clicks, 1 + negatives], the click first; `real` masks padding."""

import torch
import torch.nn.functional as F
from torch import Tensor


def bpr(scores: Tensor, real: Tensor) -> Tensor:
    """For each click, the mean over its negatives of -log sigmoid(r_clicked - r_skipped)."""
    pairs = -F.logsigmoid(scores[:, :1] - scores[:, 1:]) * real[:, 1:]
    return pairs.sum(1) / real[:, 1:].sum(1).clamp_min(1)


def softmax(scores: Tensor, real: Tensor) -> Tensor:
    """For each click, the cross-entropy of picking it from among its negatives."""
    return scores.masked_fill(~real, -torch.inf).logsumexp(1) - scores[:, 0]


LOSSES = {"bpr": bpr, "softmax": softmax}
