"""Compiling a kernel, and running it on tensors with as many threads as PyTorch uses."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from numba import njit
from torch import Tensor

from fum_model.threads import share_out

WORK_FOR_A_THREAD = 2**20  # numbers


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """`function(part, parts, *arrays)` becomes `run(work, *tensors)`.

    Tensors that are written must be contiguous. Each part must own what it writes, so that
    no result depends on the number of threads.
    """
    compiled = njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()

    def run(work: int, *args: Any) -> None:
        arrays = [x.detach().contiguous().numpy() if isinstance(x, Tensor) else x for x in args]
        parts = min(torch.get_num_threads(), work // WORK_FOR_A_THREAD + 1)
        share_out(lambda part: compiled(part, parts, *arrays), parts)

    return run


def check_rows(table: Tensor, rows: Tensor) -> None:
    """Kernels check no index."""
    least, most = rows.aminmax()
    if least < 0 or most >= len(table):
        raise IndexError(f"rows {least} to {most} are not all in a table of {len(table)}")
