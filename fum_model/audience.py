"""What an article's recent readers had read before: a second description of it, beside its text."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fum_model.ledger import Ledger
from fum_model.rows import Floats, Ints
from fum_model.timeline import HOUR

SPAN = 24 * HOUR
DOUBT = 10  # from this many readers, their mean taste counts half


@dataclass
class Readers:
    """A sample of clicks: the article, the bucket, and the reader's history until then."""

    article: Ints
    bucket: Ints
    histories: NDArray[np.int32]

    @classmethod
    def none(cls) -> "Readers":
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 1), np.int32))


class Audience:
    def __init__(self, readers: Readers, tastes: Floats) -> None:
        """`tastes` has a row for each of `readers`."""
        amounts = np.column_stack([np.ones(len(tastes)), tastes])
        self.ledger = Ledger(readers.article, readers.bucket, amounts)

    def tastes(self, articles: Ints, as_of: Ints | int) -> Floats:
        """The shrunken mean taste of each article's readers in the `SPAN` before `as_of`."""
        total = self.ledger.total(articles, as_of, SPAN).astype(np.float32)
        return total[..., 1:] / (total[..., :1] + DOUBT)
