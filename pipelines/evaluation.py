"""Reranks what was shown, and measures it as MIND's scorer does."""

import time
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fum_model.metrics import METRICS, impression_metrics, ranks
from fum_model.rows import owners
from pipelines import arrays
from pipelines.catalogues import load_ranker, needed_articles, write_activity, write_articles
from pipelines.encoding import Batches
from pipelines.errors import FumError
from pipelines.files import Location
from pipelines.histories import impressions_with_histories
from pipelines.inputs import Inputs
from pipelines.models import Model
from pipelines.progress import stage
from pipelines.settings import Settings
from pipelines.store import Store, tasks_for
from pipelines.tables import collect
from pipelines.threads import together
from pipelines.times import cutoff_before, show

KEYS = ("impression_id", "user_id", "shown_at")
SCHEMA = (
    "impression_id string, user_id string, shown_at timestamp, seconds double, ranks array<long>, "
    + ", ".join(f"{name} double" for name in METRICS)
)
ITEMS_AT_ONCE = 20_000


def rerank(
    store: Store, inputs: Inputs, model: Model, settings: Settings, start: datetime, end: datetime
) -> DataFrame:
    """Each impression in [start, end), with its `ranks` in the order shown and its metrics.

    An unknown article ranks last and is left out of the metrics. They are null for an impression
    with no labels, no click or only clicks. `seconds` is its share of the time that the model
    took, given news vectors.
    """
    refresh, folder = settings.refresh, store.folder()
    own = model.settings.updated({"refresh": refresh})
    shown = inputs.shown_between(start, end)
    count = shown.count()
    if not count:
        raise FumError(f"there are no impressions from {show(start)} to {show(end)}")
    with stage(f"Reranking {count:,} impressions"):
        tasks = tasks_for(count, 10_000)
        first = cutoff_before(start, refresh)
        rows, active = together(
            store.spark,
            lambda: store.stage(impressions_with_histories(shown, inputs, own, tasks)),
            lambda: write_activity(store, inputs, own, [first, first + refresh], end, folder),
        )
        read = rows.select(F.explode("history").alias("article_id"))
        articles = needed_articles(store, inputs, read, active, folder)
        write_articles(store, articles, folder, model.text, model.folder)
        work = rows.repartition(tasks, "user_id").sortWithinPartitions("user_id", "shown_at")
        return store.stage(work.mapInArrow(partial(_rerank, folder, model), SCHEMA))


def mean_metrics(reranked: DataFrame) -> dict[str, Any]:
    """Means over the impressions that have metrics, and how many do."""
    means = [F.avg(name).alias(name) for name in METRICS]
    counts = F.count("auc").alias("impressions"), (F.count("*") - F.count("auc")).alias("unscored")
    return collect(reranked.agg(*means, *counts))[0]


def write_predictions(reranked: DataFrame, file: Location) -> None:
    """MIND's submission format: the impression id, then each candidate's rank."""
    ordered = reranked.orderBy(F.col("impression_id").try_cast("long"), *KEYS)
    line = F.format_string(
        "%s [%s]\n", "impression_id", F.array_join(F.col("ranks").cast("array<string>"), ",")
    )
    with file.fs.open(file.url, "w", encoding="utf8", newline="") as out:
        out.writelines(row[0] for row in ordered.select(line).toLocalIterator())


def _rerank(folder: Location, model: Model, batches: Batches) -> Batches:
    for batch in batches:
        step = max(1, ITEMS_AT_ONCE * len(batch) // len(batch["shown"].flatten()))
        for start in range(0, len(batch), step):
            yield _rerank_some(folder, model, batch.slice(start, step))


def _rerank_some(folder: Location, model: Model, batch: pa.RecordBatch) -> pa.RecordBatch:
    articles, ranker = load_ranker(folder, model.folder)
    lengths, shown = arrays.lengths_of(batch["shown"]), articles.rows(batch["shown"].flatten())
    owner, known, size = owners(lengths), shown >= 0, len(articles.ids)
    known_lengths = np.bincount(owner[known], minlength=len(batch))
    histories = articles.histories(batch["history"])
    scores, began = np.full(len(shown), -np.inf), time.perf_counter()
    scores[known] = ranker.rerank(
        histories, arrays.to_micros(batch["as_of"]), shown[known], known_lengths
    )
    seconds = np.full(len(batch), (time.perf_counter() - began) / len(batch))
    rank, clicks = ranks(scores, shown, lengths), articles.pairs(batch["clicked"])
    clicked = np.isin(owner * size + shown, clicks[0] * size + clicks[1])
    metrics = impression_metrics(rank[known], clicked[known], known_lengths)
    return pa.record_batch(
        {name: batch[name] for name in KEYS}
        | {"seconds": seconds, "ranks": arrays.to_lists(rank, lengths)}
        | {name: pa.array(values, from_pandas=True) for name, values in metrics.items()}
    )
