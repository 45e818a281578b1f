"""How a process that runs a model gets its memory. Importing this does not load PyTorch."""

import ctypes
import os
import platform

_GLIBC = platform.libc_ver()[0] == "glibc"


def use_huge_pages() -> None:
    """For large tensors. PyTorch reads this once, when a process makes its first tensor."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def tune_for_tensors() -> None:
    """Also stop glibc from unmapping each freed tensor, which the next pays for in page faults."""
    use_huge_pages()
    if _GLIBC:
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)


def return_freed() -> None:
    """Give the system what `tune_for_tensors` has kept."""
    if _GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
