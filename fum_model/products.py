"""Large matrix products, by the fastest library for the processor.

PyTorch's own, MKL, is slow on AMD processors. It leaves out AVX-512, with which oneDNN is twice as
fast, and with only AVX2 it is a tenth or more behind NumPy's OpenBLAS.
"""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from threadpoolctl import ThreadpoolController
from torch import Tensor, backends, nn

from fum_model.hardware import compiled, is_plain_cpu
from fum_model.threads import share_out

LARGE_FROM = 4_000_000  # multiplications; below this, a call costs more than it saves


class OneDnn:
    """oneDNN compiles a kernel for each shape, so rows are rounded to a few sizes."""

    PADDED_UP_TO = 2**21  # numbers; copying more costs more than compiling a kernel for the shape
    BLOCK = 1024

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        rows = self._rounded(x) if x.numel() <= self.PADDED_UP_TO and len(x) % 32 else x
        result = torch.ops.mkldnn._linear_pointwise(rows, weight.contiguous(), bias, "none", [], "")
        return result.resize_(len(x), len(weight))

    def weight_gradient(self, grad: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        total = torch.zeros(weight.shape)
        for pair in zip(grad.split(self.BLOCK), x.split(self.BLOCK), strict=True):
            blocks = (self._rounded(part).contiguous().to_mkldnn() for part in pair)
            total += torch.ops.aten.mkldnn_linear_backward_weights(*blocks, weight, False)[0]
        return total

    def _rounded(self, x: Tensor) -> Tensor:
        """With rows of zeros, up to one of sixteen sizes in each doubling."""
        spare = -len(x) % max(32, 2 ** (len(x).bit_length() - 5))
        return torch.cat([x, x.new_zeros(spare, x.shape[1])]) if spare else x


class Avx2:
    """A kernel of our own for products with the weight, and OpenBLAS for the weight's gradient."""

    ROWS_FOR_A_THREAD = 64

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if compiled(x, len(x) * sum(weight.shape)):
            from fum_model.kernels.linear import PANEL, linear

            if len(weight) >= PANEL:
                return linear(x, weight, bias)
        return F.linear(x, weight, bias)

    def weight_gradient(self, grad: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        """Each of PyTorch's threads takes some rows, and OpenBLAS starts no threads of its own."""
        parts = min(torch.get_num_threads(), len(x) // self.ROWS_FOR_A_THREAD + 1)
        pulls, rows = (np.array_split(y.detach().numpy(), parts) for y in (grad, x))
        terms = x.new_empty(parts, *weight.shape)

        def multiply(part: int) -> None:
            with np.errstate(all="ignore"):
                np.matmul(pulls[part].T, rows[part], terms.numpy()[part])

        with _thread_pools().limit(limits=1, user_api="blas"):
            share_out(multiply, parts)
        return terms.sum(0)


_thread_pools = cache(ThreadpoolController)
_LIBRARIES: dict[str, OneDnn | Avx2] = {
    "AVX512": OneDnn() if backends.mkldnn.is_available() else Avx2(),
    "AVX2": Avx2(),
}
LIBRARY = _LIBRARIES.get(backends.cpu.get_cpu_capability())


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, in the type of `x`."""
    if LIBRARY and is_plain_cpu(x) and x.numel() * len(weight) >= LARGE_FROM:
        result = _Product.apply(LIBRARY, x.flatten(0, -2), weight, bias)
        return result if x.dim() == 2 else result.view(*x.shape[:-1], -1)
    return F.linear(x, weight, bias).to(x.dtype)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, library: OneDnn | Avx2, x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        ctx.library = library
        ctx.save_for_backward(x, weight)
        return library.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad = ctx.saved_tensors, grads[0]
        for_weight = ctx.library.weight_gradient(grad, x, weight)
        for_x = product(grad, weight.T) if ctx.needs_input_grad[1] else None
        return None, for_x, for_weight, grad.sum(0) if ctx.needs_input_grad[3] else None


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
