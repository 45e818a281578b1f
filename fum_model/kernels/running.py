"""Compiling a kernel, and running it on tensors with as many threads as PyTorch uses."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from numba import njit
from torch import Tensor

WORK_FOR_A_THREAD = 2**20  # numbers
# PyTorch's OpenMP threads spin between its operations, and would starve any other threads.
_ON_TORCH_THREADS = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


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


def share_out(task: Callable[[int], None], parts: int) -> None:
    """Run `task` once for each part, on PyTorch's threads."""
    waiting, errors = iter(range(parts)), []

    def work(_: Any) -> None:
        try:
            for part in waiting:
                task(part)
        except BaseException as error:  # ctypes would only print it
            errors.append(error)

    if parts > 1 and _ON_TORCH_THREADS:
        # A smaller team would make OpenMP end the spare threads.
        _ON_TORCH_THREADS(_CALLBACK(work), None, torch.get_num_threads(), 0)
    else:
        work(None)
    if errors:
        raise errors[0]


def check_rows(table: Tensor, rows: Tensor) -> None:
    """Kernels check no index."""
    least, most = rows.aminmax()
    if least < 0 or most >= len(table):
        raise IndexError(f"rows {least} to {most} are not all in a table of {len(table)}")
