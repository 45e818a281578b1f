"""The articles that one job needs: written once by Spark, then held whole by each worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache, partial, reduce
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fum_model.audience import Readers
from fum_model.catalogue import Catalogue
from fum_model.rows import Ints, padded
from fum_model.timeline import NEVER, Activity, Timeline
from pipelines import arrays
from pipelines.activity import count_activity
from pipelines.audience import sample_readers
from pipelines.encoding import summaries_of, tokens_of
from pipelines.errors import FumError
from pipelines.files import Location
from pipelines.inputs import Inputs, id_hash
from pipelines.models import load_model
from pipelines.settings import Settings
from pipelines.store import Store
from pipelines.threads import together

if TYPE_CHECKING:
    from fum_model.ranker import Ranker

READERS_AT_ONCE = 20_000
LIFETIME = ("published_at", "withdrawn_at")


def write_activity(
    store: Store,
    inputs: Inputs,
    settings: Settings,
    cutoffs: Sequence[datetime],
    end: datetime,
    folder: Location,
) -> DataFrame:
    """Write what statistics are made from. Returns the `article_id` of all that it mentions."""

    def activity() -> DataFrame:
        counts = count_activity(inputs, cutoffs, end, settings.candidates)
        return store.stage(counts, folder / "activity").select("article_id")

    def readers() -> DataFrame:
        sample = sample_readers(store, inputs, min(cutoffs), end, settings.clicks_kept)
        return store.stage(sample, folder / "readers").select(F.explode("history"))

    parts = [activity, readers] if settings.model.audience else [activity]
    return reduce(DataFrame.union, together(store.spark, *parts))


def needed_articles(
    store: Store, inputs: Inputs, read: DataFrame, others: DataFrame, folder: Location
) -> DataFrame:
    """Write the known articles among those that histories hold (`is_read`) and the `others`."""
    ids = read.withColumn("is_read", F.lit(True)).union(others.withColumn("is_read", F.lit(False)))
    ids = ids.groupBy(id_hash().alias("hash")).agg(F.max("is_read").alias("is_read"))
    times = {name: F.coalesce(F.unix_micros(name), F.lit(int(NEVER))) for name in LIFETIME}
    needed = inputs.articles.join(ids, id_hash() == F.col("hash")).drop("hash").withColumns(times)
    return store.stage(needed, folder / "needed")


def write_articles(
    store: Store, articles: DataFrame, folder: Location, text: Location, model: Location | None
) -> None:
    """The needed `articles` with their tokens and, given a model, their summaries."""
    rows = articles.select("article_id", "text_key", "is_read", "category", *LIFETIME)
    rows = rows.fillna("", "category")
    rows = rows.join(tokens_of(store, articles, text), "text_key", "inner")
    parts = {"articles": rows}
    if model:  # apart from the rest, so that Spark need not shuffle them
        keys = F.broadcast(articles.select("text_key"))
        parts["summaries"] = summaries_of(store, rows, model).join(keys, "text_key", "left_semi")
    together(store.spark, *(partial(store.stage, parts[name], folder / name) for name in parts))
    needed = (folder / "needed").read_parquet(["text_key"])["text_key"]
    for name in parts:  # without an article, the others would be numbered wrongly
        written = (folder / name).read_parquet(["text_key"])["text_key"]
        if pc.index_in(needed, written).null_count:
            raise FumError("another job deleted cached articles that this one needs; run it again")


@dataclass
class Articles:
    """What `write_articles` and `write_activity` wrote, in `article_id` order."""

    table: pa.Table
    folder: Location

    def __post_init__(self) -> None:
        self.table = self.table.sort_by("article_id")
        self.ids = arrays.whole(self.table["article_id"])

    def rows(self, ids: pa.Array) -> Ints:
        return arrays.rows_of(arrays.whole(ids), self.ids)

    def pairs(self, lists: pa.Array) -> Ints:
        return arrays.pairs_of(lists, self.ids)

    def histories(self, lists: pa.Array) -> Ints:
        return padded(self.pairs(lists), len(lists))

    @cached_property
    def categories(self) -> Ints:
        """A number for each category. An article without one is in a category of its own."""
        names = arrays.whole(self.table["category"])
        numbers = arrays.rows_of(names, pc.unique(names))
        return np.where(pc.equal(names, ""), -1 - np.arange(len(names)), numbers)

    @cached_property
    def timeline(self) -> Timeline:
        counted = (self.folder / "activity").read_parquet()
        rows = self.rows(counted["article_id"])
        counts = np.stack([counted[n].to_numpy() for n in ("views", "clicks", "chance")], 1)
        known = rows >= 0
        activity = Activity(rows[known], counted["bucket"].to_numpy()[known], counts[known])
        return Timeline(activity, *(self.table[n].to_numpy() for n in LIFETIME))

    @cached_property
    def catalogue(self) -> Catalogue:
        flat = np.array(arrays.whole(self.table["tokens"]).flatten())
        tokens = flat.reshape(len(self.ids), len(flat) // max(1, len(self.ids)))
        sentences = arrays.from_bytes(self.table["sentence"], np.float16)
        return Catalogue(tokens, sentences, self.timeline, self._readers())

    def _readers(self) -> Readers:
        if not (self.folder / "readers").exists():
            return Readers.none()
        sample = (self.folder / "readers").read_parquet()
        article, bucket = self.rows(sample["article_id"]), sample["bucket"].to_numpy()
        order = np.lexsort([sample["place"].to_numpy(), bucket])
        order = order[article[order] >= 0]
        width = int(arrays.lengths_of(sample["history"]).max(initial=1))
        histories = np.empty((len(sample), width), np.int32)
        for start in range(0, len(sample), READERS_AT_ONCE):
            lists = arrays.whole(sample["history"][start : start + READERS_AT_ONCE])
            histories[start : start + len(lists)] = padded(self.pairs(lists), len(lists), width)
        return Readers(article[order], bucket[order], histories[order])

    def ranker(self, model: Location) -> "Ranker":
        from fum_model.ranker import Ranker

        stored = (self.folder / "summaries").read_parquet()
        places = arrays.rows_of(self.table["text_key"], arrays.whole(stored["text_key"]))
        summaries = arrays.from_bytes(stored["summary"], np.float32, places)
        read = np.flatnonzero(self.table["is_read"].to_numpy())
        return Ranker(load_model(model), self.catalogue, summaries, read)


@lru_cache(maxsize=1)
def load_outline(folder: Location) -> Articles:
    """Only ids and the timeline, which need not wait for `write_articles`."""
    return Articles((folder / "needed").read_parquet(["article_id", *LIFETIME]), folder)


@lru_cache(maxsize=1)
def load_ranker(folder: Location, model: Location) -> tuple[Articles, "Ranker"]:
    articles = Articles((folder / "articles").read_parquet(), folder)
    return articles, articles.ranker(model)
