"""Ranking losses. Scores are [clicks, 1 + negatives], the click first; `real` masks padding."""

import torch
import torch.nn.functional as F
from torch import Tensor

STEEPNESS, MISORDER_WEIGHT, SOFTMAX_WEIGHT = 2, 4, 0.3


def bpr(scores: Tensor, real: Tensor) -> Tensor:
    """For each click, the mean over its negatives of -log sigmoid(r_clicked - r_skipped)."""
    return _mean(-F.logsigmoid(scores[:, :1] - scores[:, 1:]), real[:, 1:])


def softmax(scores: Tensor, real: Tensor) -> Tensor:
    """For each click, the cross-entropy of picking it from among its negatives."""
    return scores.masked_fill(~real, -torch.inf).logsumexp(1) - scores[:, 0]


def auc(scores: Tensor, real: Tensor) -> Tensor:
    """For each click, a smooth share of its negatives that outscore it, and some `softmax`.

    The share is bounded, so a click that nothing could have foreseen pulls little. Alone, it
    would give up on any pair that is far out of order.
    """
    misordered = _mean(torch.sigmoid(STEEPNESS * (scores[:, 1:] - scores[:, :1])), real[:, 1:])
    return MISORDER_WEIGHT * misordered + SOFTMAX_WEIGHT * softmax(scores, real)


def _mean(pairs: Tensor, real: Tensor) -> Tensor:
    return (pairs * real).sum(1) / real.sum(1).clamp_min(1)


LOSSES = {"auc": auc, "bpr": bpr, "softmax": softmax}
