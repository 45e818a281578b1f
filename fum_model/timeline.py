"""What was known of each article at a cut-off: its statistics, and whether it was a candidate."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fum_model.ledger import Amounts, Ledger
from fum_model.rows import Floats, Ints

HOUR = 3_600_000_000  # in microseconds, as all times are
BUCKET = HOUR // 2
WINDOWS = (BUCKET, *(hours * HOUR for hours in (1, 3, 12, 24, 168)))
LOOKBACK = WINDOWS[-1]
FEATURES = 6 * len(WINDOWS) + 4
NEVER = np.iinfo(np.int64).max


@dataclass
class Activity:
    """One entry for each article and bucket."""

    article: Ints
    bucket: Ints
    counts: Amounts  # [entries, 3]: views, clicks, clicks that chance would give


class Timeline:
    def __init__(self, activity: Activity, published: Ints, withdrawn: Ints) -> None:
        """`published` and `withdrawn` have an entry for each article, `NEVER` if not known."""
        self.published, self.withdrawn = published, withdrawn
        self.ledger = Ledger(activity.article, activity.bucket, activity.counts)
        buckets = self.ledger.buckets
        by_bucket = np.zeros((len(buckets), 3))
        np.add.at(by_bucket, np.searchsorted(buckets, activity.bucket), activity.counts)
        self.site = Ledger(np.zeros_like(buckets), buckets, by_bucket)

    @classmethod
    def empty(cls, articles: int) -> "Timeline":
        none, unknown = np.zeros(0, np.int64), np.full(articles, NEVER)
        return cls(Activity(none, none, np.zeros((0, 3))), unknown, unknown)

    def counts(self, articles: Ints, as_of: Ints | int, span: int) -> Amounts:
        """Views, clicks and chance clicks in the `span` before `as_of`: [..., 3]."""
        return self.ledger.total(articles, as_of, span)

    def traffic(self, as_of: Ints | int, span: int) -> Amounts:
        """`counts`, over all articles."""
        return self.site.total(0, as_of, span)

    def candidates(self, as_of: int, max_age: int) -> NDArray[np.bool_]:
        """Which articles were published or shown within `max_age` before `as_of`."""
        shown = self.counts(np.arange(len(self.published)), as_of, max_age)[:, 0] > 0
        return (shown | (self.published != NEVER) & (self.published >= as_of - max_age)) & (
            self.available(as_of)
        )

    def available(self, as_of: int) -> NDArray[np.bool_]:
        """Which articles were neither withdrawn nor still to be published."""
        return ((self.published < as_of) | (self.published == NEVER)) & (self.withdrawn > as_of)

    def features(self, articles: Ints, as_of: Ints | int) -> Floats:
        """The statistics that the model reads: [..., FEATURES]."""
        columns = []
        for span in WINDOWS:
            views, clicks, chance = np.moveaxis(self.counts(articles, as_of, span), -1, 0)
            site = self.traffic(as_of, span)
            columns += [
                np.log1p(views),
                np.log1p(clicks),
                np.log((clicks + 1) / (chance + 1)),
                np.log((chance + 0.2) / (views + 2)),  # how short the lists were that showed it
                np.sqrt(views / (site[..., 0] + 1)),
                np.sqrt(clicks / (site[..., 1] + 1)),
            ]
        first, end = (self.ledger.entries(articles, time) for time in (as_of - LOOKBACK, as_of))
        seen = end > first
        since_first, since_last = (
            seen * ((as_of - self.ledger.times[entry]) // HOUR + 1) for entry in (first, end - 1)
        )
        published = self.published[articles]
        age = np.where(published < as_of, (as_of - published) / HOUR, since_first)
        columns += [seen, *(np.log1p(hours) for hours in (since_first, since_last, age))]
        return np.stack(columns, -1).astype(np.float32)
