"""The articles of one job, as arrays. An article's number is its row, in `article_id` order."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fum_model.audience import Readers
from fum_model.timeline import Timeline


@dataclass
class Catalogue:
    tokens: NDArray[np.int32]  # [articles, slots], genre after genre, 0 for padding
    sentences: NDArray[np.float16]  # [articles, sentence width]
    timeline: Timeline
    readers: Readers = field(default_factory=Readers.none)
