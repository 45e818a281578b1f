"""Tokens, sentence vectors and news vectors, each computed once for an article text and kept."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fum_model.text import TEXT_FIELDS, genre_texts
from pipelines import arrays
from pipelines.files import Location
from pipelines.models import load_model, load_text
from pipelines.progress import stage
from pipelines.schemas import TABLES
from pipelines.store import Store, tasks_for

Batches = Iterator[pa.RecordBatch]
ARTICLES_PER_TASK = 4_000


def tokens_of(store: Store, articles: DataFrame, text: Location) -> DataFrame:
    """`text_key`, `tokens` and `sentence`, for at least these articles."""
    texts = articles.select("text_key", *TEXT_FIELDS)
    return _cached(store, "article_tokens", text, texts, _tokenize, "Tokenizing and embedding")


def summaries_of(store: Store, tokenized: DataFrame, model: Location) -> DataFrame:
    """`text_key` and `summary`, for at least these articles."""
    tokens = tokenized.select("text_key", "tokens")
    return _cached(store, "article_vectors", model, tokens, _summarize, "Encoding")


def _cached(
    store: Store,
    table: str,
    owner: Location,
    wanted: DataFrame,
    compute: Callable[[Location, Batches], Batches],
    doing: str,
) -> DataFrame:
    (column,) = TABLES[table].partitions

    def kept() -> DataFrame:
        return store.tables.read(table).where(F.col(column) == owner.name).drop(column)

    missing = wanted.join(kept().select("text_key"), "text_key", "left_anti")
    if count := missing.count():
        with stage(f"{doing} {count:,} articles"):
            tasks = missing.repartition(tasks_for(count, ARTICLES_PER_TASK), "text_key")
            tasks = tasks.dropDuplicates(["text_key"]).sortWithinPartitions("text_key")
            computed = store.stage(tasks.mapInArrow(partial(compute, owner), kept().schema))
            store.tables.merge(
                table, computed.withColumn(column, F.lit(owner.name)), [column, "text_key"]
            )
    return kept()


def _tokenize(folder: Location, batches: Batches) -> Batches:
    for batch in batches:
        model, texts = load_text(folder), genre_texts(batch.to_pylist())
        yield pa.record_batch(
            {
                "text_key": batch["text_key"],
                "tokens": arrays.matrix_to_lists(model.tokens(texts)),
                "sentence": arrays.to_bytes(model.sentences(texts)),
            }
        )


def _summarize(folder: Location, batches: Batches) -> Batches:
    from fum_model.ranker import summarize

    for batch in batches:
        tokens = np.asarray(batch["tokens"].flatten()).reshape(len(batch), -1)
        summaries = summarize(load_model(folder), tokens)
        yield pa.record_batch(
            {"text_key": batch["text_key"], "summary": arrays.to_bytes(summaries)}
        )
