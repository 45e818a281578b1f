"""Lists for some moments, made but not yet written."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.catalogues import needed_articles, write_activity, write_articles
from pipelines.errors import FumError
from pipelines.files import Location
from pipelines.histories import with_histories, with_keys
from pipelines.inputs import Inputs, between
from pipelines.lists.ranking import LISTS, POOLS, Order, describe_pools, rank
from pipelines.models import Model
from pipelines.progress import stage
from pipelines.settings import Settings
from pipelines.store import Store, tasks_for
from pipelines.threads import together
from pipelines.times import micros

USERS_PER_TASK = 25_000
POOLS_PER_TASK = 12


@dataclass
class Drafts:
    lists: DataFrame  # `ranking.LISTS`; ranked on first use, held until `user_vectors` changes
    histories: DataFrame
    order: Order

    def pools(self, cutoffs: Sequence[datetime]) -> DataFrame:
        """`ranking.POOLS`: the candidates of these cut-offs, a few cut-offs to a task."""
        tasks = -(-len(cutoffs) // POOLS_PER_TASK)
        numbers = self.lists.sparkSession.range(len(cutoffs), numPartitions=tasks)
        times = numbers.select(F.array(*map(F.lit, cutoffs))[F.col("id")].alias("as_of"))
        return times.mapInArrow(partial(describe_pools, self.order), POOLS)


def draft_lists(
    store: Store,
    inputs: Inputs,
    model: Model,
    settings: Settings,
    moments: DataFrame,
    cutoffs: Sequence[datetime],
) -> Drafts:
    """A list for each moment. Only users whose vector is not in the cache are encoded."""
    if settings.candidates.only_listed and inputs.candidates is None:
        raise FumError("candidates.only_listed is set, but no candidates table has been ingested")
    length, folder = settings.clicks_kept, store.folder()
    with stage("Building histories and article statistics"):
        keyed = with_keys(with_histories(moments, inputs, length), inputs, cutoffs)
        rows, candidates = together(
            store.spark,
            lambda: store.stage(keyed.drop("history", "known_by")),
            lambda: _write_candidates(store, inputs, settings, cutoffs, folder),
        )
        histories = rows.withColumn("history", F.slice("read", 1, length))
        cache = store.tables.read("user_vectors").where(F.col("model") == model.folder.name)
        keys = ["user_id", "history_key"]
        changed = histories.join(cache.select(keys), keys, "left_anti")
        read = changed.select(F.explode("history").alias("article_id"))
        articles = needed_articles(store, inputs, read, candidates, folder)
    write_articles(store, articles, folder, model.text, model.folder)

    order = Order(folder, model.folder, settings, micros(max(cutoffs)))
    tasks = tasks_for(rows.count(), USERS_PER_TASK)
    vectors = cache.drop("model").repartition(tasks, *keys).dropDuplicates(keys)
    work = (
        _with_listed(rows, inputs)
        .repartition(tasks, *keys)
        .join(vectors.hint("shuffle_hash"), keys, "left")
        .sortWithinPartitions("user_id", "as_of")
    )
    return Drafts(store.hold(work.mapInArrow(partial(rank, order), LISTS)), histories, order)


def _write_candidates(
    store: Store, inputs: Inputs, settings: Settings, cutoffs: Sequence[datetime], folder: Location
) -> DataFrame:
    """Write what workers choose candidates by. Returns the id of every possible one."""
    end = max(cutoffs)
    ids = write_activity(store, inputs, settings, cutoffs, end, folder)
    recent = between("published_at", min(cutoffs) - settings.candidates.max_age, end)
    ids = ids.union(inputs.articles.where(recent).select("article_id"))
    if inputs.candidates is None:
        return ids
    times = F.explode(F.array(*map(F.lit, cutoffs)))
    listed = _in_force(inputs.candidates.withColumn("as_of", times))
    listed = listed.groupBy("as_of", "article_id").agg(F.max(F.isnull("user_id")).alias("shared"))
    listed.withColumn("as_of", F.unix_micros("as_of")).write.parquet((folder / "listed").for_spark)
    return ids.union(listed.select("article_id"))


def _with_listed(rows: DataFrame, inputs: Inputs) -> DataFrame:
    """Adds `listed`: the candidates that the table names for that user alone."""
    if inputs.candidates is None:
        return rows.withColumn("listed", F.lit(None).cast("array<string>"))
    own = _in_force(rows.select("user_id", "as_of").join(inputs.candidates, "user_id", "inner"))
    listed = own.groupBy("user_id", "as_of").agg(F.collect_set("article_id").alias("listed"))
    return rows.join(listed, ["user_id", "as_of"], "left")


def _in_force(candidates: DataFrame) -> DataFrame:
    started = F.coalesce(F.col("valid_from") <= F.col("as_of"), F.lit(True))
    return candidates.where(started & F.coalesce(F.col("as_of") < F.col("valid_to"), F.lit(True)))
