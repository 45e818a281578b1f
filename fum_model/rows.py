"""Index arithmetic on NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]


def owners(lengths: Ints) -> Ints:
    """For lists laid end to end, the list of each item."""
    return np.repeat(np.arange(len(lengths)), lengths)


def padded(pairs: Ints, count: int, width: int | None = None) -> Ints:
    """The `count` lists in (list, item) `pairs`, filled up with -1 to `width` or to the longest."""
    owner, item = pairs
    place = np.arange(len(owner)) - np.searchsorted(owner, np.arange(count))[owner]
    width = width or int(place.max(initial=0)) + 1
    result, fits = np.full((count, width), -1, item.dtype), place < width
    result[owner[fits], place[fits]] = item[fits]
    return result


def distinct_rows(matrix: Ints) -> tuple[Ints, Ints]:
    """The distinct rows, and the number among them of each row."""
    distinct, inverse = np.unique(matrix, axis=0, return_inverse=True)
    return distinct, inverse.reshape(-1)
