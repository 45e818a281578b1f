"""Choices that depend on the processor: device, precision, allocator and matrix product."""

import ctypes
import platform
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, backends, nn

# On AMD processors only oneDNN uses AVX-512, which doubles its speed. Without that, MKL is faster.
_ONEDNN = backends.cpu.get_cpu_capability() == "AVX512" and backends.mkldnn.is_available()
_ONEDNN_FROM = 4_000_000  # multiplications; below this, a call costs more than it saves
_PADDED_UP_TO = 2**21  # numbers; copying more costs more than compiling a kernel for the shape
_BLOCK = 1024
_GLIBC = platform.libc_ver()[0] == "glibc"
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


def reuse_freed_memory() -> None:
    """Stop glibc from unmapping each freed tensor, which the next one pays for in page faults."""
    if _GLIBC:
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)


def return_freed_memory() -> None:
    """Give the system what `reuse_freed_memory` has kept."""
    if _GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def compiled(x: Tensor, work: int) -> bool:
    """Whether an operation on `work` numbers is for `fum_model.kernels`, and not for PyTorch."""
    return work >= _COMPILED_FROM and _is_plain_cpu(x)


def _is_plain_cpu(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, by the fastest library for its size and the processor."""
    if _ONEDNN and _is_plain_cpu(x) and x.numel() * len(weight) >= _ONEDNN_FROM:
        result = _OneDnnProduct.apply(x.flatten(0, -2), weight, bias)
        return result if x.dim() == 2 else result.view(*x.shape[:-1], -1)
    return F.linear(x, weight, bias).to(x.dtype)


class Projection(nn.Linear):
    """A linear layer without bias, computed by `product`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def reset_parameters(self) -> None:
        """Keep the variance: with PyTorch's default, stacked layers start with almost no signal."""
        nn.init.normal_(self.weight, std=self.in_features**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        return product(x, self.weight)


def use_product(model: nn.Module) -> None:
    """Make the linear layers of someone else's model use `product`."""

    def forward(layer: nn.Linear, x: Tensor) -> Tensor:
        return product(x, layer.weight, layer.bias)

    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(forward, layer)  # type: ignore[method-assign]


class _OneDnnProduct(torch.autograd.Function):
    """oneDNN compiles a kernel for each shape, so rows are rounded to a few sizes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        rows = _rounded(x) if x.numel() <= _PADDED_UP_TO and len(x) % 32 else x
        result = torch.ops.mkldnn._linear_pointwise(rows, weight.contiguous(), bias, "none", [], "")
        return result.resize_(len(x), len(weight))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        (x, weight), grad = ctx.saved_tensors, grads[0]
        for_weight = torch.zeros(weight.shape)
        for pair in zip(grad.split(_BLOCK), x.split(_BLOCK), strict=True):
            blocks = (_rounded(part).contiguous().to_mkldnn() for part in pair)
            for_weight += torch.ops.aten.mkldnn_linear_backward_weights(*blocks, weight, False)[0]
        for_x = product(grad, weight.T) if ctx.needs_input_grad[0] else None
        return for_x, for_weight, grad.sum(0) if ctx.needs_input_grad[2] else None


def _rounded(x: Tensor) -> Tensor:
    """With rows of zeros, up to one of sixteen sizes in each doubling."""
    spare = -len(x) % max(32, 2 ** (len(x).bit_length() - 5))
    return torch.cat([x, x.new_zeros(spare, x.shape[1])]) if spare else x
