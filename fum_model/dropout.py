"""Dropout that cuts each 64-bit random number in four: drawing them is most of a CPU's work."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.p:
            return x
        draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64, device=x.device)
        shorts = draws.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
        return x * shorts.to(torch.float32).ge_(2**16 * (self.p - 0.5)).div_(1 - self.p)
