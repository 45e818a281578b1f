"""Running work of our own on PyTorch's threads."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

# PyTorch's OpenMP threads spin between its operations, and would starve any other threads.
_ON_TORCH_THREADS = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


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
