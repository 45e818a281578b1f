"""On a worker: from histories to lists."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from fum_model.rows import Floats, Ints
from fum_model.timeline import HOUR
from fum_model.topk import Pool, Ranked
from pipelines import arrays
from pipelines.catalogues import load_ranker
from pipelines.encoding import Batches
from pipelines.lists.ranking import Order
from pipelines.times import micros

USERS_AT_ONCE = {"cpu": 256, "cuda": 8192}
FEATURES_AT_ONCE = 16_384  # articles; each takes kilobytes on the way
NO_PAIRS = np.zeros((2, 0), np.int64)


class Lister:
    def __init__(self, order: Order) -> None:
        self.order, self.settings = order, order.settings
        self.articles, self.ranker = load_ranker(order.catalogue, order.model)
        self.timeline, rules = self.articles.timeline, order.settings.rules
        listed = order.catalogue / "listed"
        self.listed = listed.read_parquet() if listed.exists() else None
        self.blocked = np.zeros(len(self.articles.ids), bool)
        for column, values in (
            ("article_id", rules.blocked),
            ("category", rules.blocked_categories),
        ):
            self.blocked |= pc.is_in(
                self.articles.table[column], pa.array(values, pa.string())
            ).to_numpy()
        self._latest: tuple[int, Pool, Floats] | None = None

    def allowed(self, as_of: int) -> NDArray[np.bool_]:
        return self.timeline.available(as_of) & ~self.blocked

    def candidates(self, as_of: int, shared: bool = True) -> NDArray[np.bool_]:
        """The pool of every user or, if not `shared`, of any user."""
        settings = self.settings.candidates
        live = self.timeline.candidates(as_of, micros(settings.max_age)) & (
            not settings.only_listed
        )
        if self.listed:
            now = arrays.to_micros(self.listed["as_of"]) == as_of
            rows = self.articles.rows(self.listed["article_id"])
            live[rows[now & (rows >= 0) & (self.listed["shared"].to_numpy() | (not shared))]] = True
        return live & self.allowed(as_of)

    def pool(self, as_of: int) -> tuple[Pool, Floats]:
        """The pool, and the features of every article.

        Article vectors get a last place that holds the recent clicks, for a model that has no
        statistics of its own to rank by when a user has no history.
        """
        if not self._latest or self._latest[0] != as_of:
            tensor, rows = self.ranker.tensor, np.arange(len(self.articles.ids))
            parts = np.array_split(rows, len(rows) // FEATURES_AT_ONCE + 1)
            features = np.concatenate([self.ranker.frozen.features(p, as_of) for p in parts])
            vectors = self.ranker.articles(rows, features, pool=True)
            window = micros(self.settings.candidates.popular_window)
            clicks = self.timeline.counts(rows, as_of, window)[:, 1:2].astype(np.float32)
            pool = Pool(
                tensor(np.flatnonzero(self.candidates(as_of))),
                torch.cat([vectors, tensor(clicks)], 1),
                tensor(self.articles.categories),
                self.settings.rules.category_cap,
            )
            self._latest = as_of, pool, features
        return self._latest[1:]

    def top(self, as_of: int, users: Tensor, usable: Tensor, read: Ints, listed: Ints) -> Ranked:
        """`read` and `listed` are (user, article) pairs, sorted by user."""
        by_clicks = ~usable & (self.ranker.model.statistics is None)
        users = torch.cat([users, by_clicks[:, None].float()], 1)
        if listed.size:
            size, extra = len(self.articles.ids), self.allowed(as_of) & ~self.candidates(as_of)
            unread = ~np.isin(listed[0] * size + listed[1], read[0] * size + read[1])
            listed = listed[:, extra[listed[1]] & unread]
        pool, k, step = self.pool(as_of)[0], self.settings.top_k, USERS_AT_ONCE[users.device.type]
        result = Ranked(torch.zeros(len(users), k).long(), torch.full((len(users), k), -torch.inf))
        for start in range(0, len(users), step):
            read_here, listed_here = (
                self.ranker.tensor(
                    pairs[:, slice(*pairs[0].searchsorted([start, start + step]))] - [[start], [0]]
                )
                for pairs in (read, listed)
            )
            found = pool.top(users[start : start + step], k, read_here, listed_here)
            for whole, part in zip(result, found, strict=True):
                whole[start : start + step, : part.shape[1]] = part
        return result

    def pool_table(self, as_of: int) -> pa.Table:
        """The rows of `pools` for a cut-off, with the list of a reader never seen."""
        nobody = np.full((1, 1), -1)
        best = self.top(
            as_of, self.ranker.users(nobody), self.ranker.is_usable(nobody), NO_PAIRS, NO_PAIRS
        )
        real = best.scores[0] != -torch.inf
        rank, score = np.full((2, len(self.articles.ids)), np.nan, np.float32)
        chosen = best.articles[0, real].numpy()
        rank[chosen], score[chosen] = np.arange(1, len(chosen) + 1), best.scores[0, real].numpy()
        rows = np.flatnonzero(self.candidates(as_of, shared=False))
        counts = self.timeline.counts(rows, as_of, 24 * HOUR).astype(np.int64)
        return pa.table(
            {
                "as_of": arrays.to_times(np.full(len(rows), as_of)),
                "article_id": self.articles.ids.take(rows),
                "shared": self.candidates(as_of)[rows],
                "views_24h": counts[:, 0],
                "clicks_24h": counts[:, 1],
                "statistics": arrays.matrix_to_lists(self.pool(as_of)[1][rows]),
                "fallback_rank": pa.array(rank[rows], from_pandas=True),
                "fallback_score": pa.array(score[rows], from_pandas=True),
            }
        )

    def lists(self, batch: pa.RecordBatch) -> Batches:
        is_new = batch["vector"].is_null().to_numpy(zero_copy_only=False)
        users, usable = self._users(batch, is_new)
        keys, times = batch["history_key"].to_numpy(), arrays.to_micros(batch["as_of"])
        ids = batch["user_id"].to_numpy(zero_copy_only=False)
        repeats = np.append(False, (keys[1:] == keys[:-1]) & (ids[1:] == ids[:-1]))
        is_usable = usable.cpu().numpy()
        for as_of in np.unique(times).tolist():
            rows = np.flatnonzero(times == as_of)
            part = batch.drop_columns("vector").take(rows)
            read, listed = self.articles.pairs(part["read"]), self.articles.pairs(part["listed"])
            best, scores = (
                x.numpy() for x in self.top(as_of, users[rows], usable[rows], read, listed)
            )
            real, fresh = scores != -np.inf, (is_new & is_usable)[rows]
            keep = fresh & (as_of == self.order.keep_vectors_of)
            vectors = arrays.to_bytes(users[rows[keep]].cpu().numpy())
            yield pa.record_batch(
                {
                    "user_id": part["user_id"],
                    "as_of": part["as_of"],
                    "source": pa.array(np.where(is_usable[rows], "model", "popular")),
                    "article_ids": arrays.to_lists(self.articles.ids.take(best[real]), real.sum(1)),
                    "scores": arrays.to_lists(scores[real], real.sum(1)),
                    "size": real.sum(1),
                    "distinct": _all_distinct(best, real),
                    "finite": (np.isfinite(scores) == real).all(1),
                    "history_key": part["history_key"],
                    "encoded": fresh & ~repeats[rows],
                    "vector": vectors.take(pa.array(keep.cumsum() - 1, mask=~keep)),
                }
            )

    def _users(self, batch: pa.RecordBatch, is_new: NDArray[np.bool_]) -> tuple[Tensor, Tensor]:
        """The vector of each row, from the cache or encoded now, and whether it has a history."""
        length, tensor = self.settings.clicks_kept, self.ranker.tensor
        usable, parts = tensor(~is_new), []
        if not is_new.all():
            parts.append(tensor(arrays.from_bytes(batch["vector"].drop_null(), np.float32)))
        if is_new.any():
            histories = self.articles.histories(
                pc.list_slice(batch["read"].filter(is_new), 0, length)
            )
            parts.append(self.ranker.users(histories))
            usable[tensor(is_new)] = self.ranker.is_usable(histories)
        return torch.cat(parts)[is_new.argsort(kind="stable").argsort()], usable


def _all_distinct(articles: Ints, real: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which rows hold no article twice in their `real` places."""
    ordered = np.sort(np.where(real, articles, -1), 1)
    return ((ordered[:, 1:] != ordered[:, :-1]) | (ordered[:, 1:] < 0)).all(1)
