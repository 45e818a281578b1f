"""Choices that depend on the processor: device, precision and compiler."""

import torch
from torch import Tensor

_COMPILED_FROM = 2**19  # numbers; a job that stays below this never loads the compiler


def best_device(index: int = 0) -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", index % torch.cuda.device_count())
    return torch.device("cpu")


def precision(device: torch.device) -> torch.autocast:
    """Matrix products and attention in bf16 on a GPU; everything in float32 on a CPU."""
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")


def group_room(x: Tensor) -> int:
    """How many numbers to work on at once. More would gain nothing, and cost memory."""
    return 2**24 if x.is_cpu else 2**28


def compiled(x: Tensor, work: int) -> bool:
    """Whether an operation on `work` numbers is for `fum_model.kernels`, and not for PyTorch."""
    return work >= _COMPILED_FROM and is_plain_cpu(x)


def is_plain_cpu(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
