"""Amounts by article and time bucket, summed over any span in two lookups.

Times are microseconds since 1970 UTC. A bucket is named by the first cut-off that may see it, so
`bucket <= as_of` means that all its events came strictly before.
"""

import numpy as np
from numpy.typing import NDArray

from fum_model.rows import Ints

Amounts = NDArray[np.float64]


class Ledger:
    def __init__(self, article: Ints, bucket: Ints, amounts: Amounts) -> None:
        """One entry in each argument for each row of `amounts` [entries, width]."""
        self.buckets, step = np.unique(bucket, return_inverse=True)
        self.stride = len(self.buckets) + 1
        keys = article * self.stride + step
        order = np.argsort(keys, kind="stable")
        self.keys, self.times = keys[order], np.append(bucket[order], 0)
        self.running = np.pad(amounts[order].cumsum(0), ((1, 0), (0, 0)))

    def entries(self, articles: Ints | int, time: Ints | int) -> Ints:
        """Where each article's entries after `time` begin."""
        steps = np.searchsorted(self.buckets, time, side="right")
        return np.searchsorted(self.keys, articles * self.stride + steps)

    def total(self, articles: Ints | int, as_of: Ints | int, span: int) -> Amounts:
        """The sum over the `span` before `as_of`: [..., width]."""
        end, start = self.entries(articles, as_of), self.entries(articles, as_of - span)
        return self.running[end] - self.running[start]
