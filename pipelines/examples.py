"""Training examples: one row for each click, with articles as rows of the catalogue."""

from collections.abc import Generator
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fum_model.batches import SKIPPED, Examples
from fum_model.rows import Ints, padded
from fum_model.timeline import Timeline
from pipelines import arrays
from pipelines.catalogues import load_outline
from pipelines.encoding import Batches
from pipelines.files import Location
from pipelines.histories import impressions_with_histories
from pipelines.inputs import Inputs
from pipelines.petastorm_reader import read_shard
from pipelines.settings import Settings
from pipelines.store import tasks_for
from pipelines.times import micros

SCHEMA = "reader long, as_of long, history binary, clicked int, skipped binary"
CLICKS_PER_FILE = 50_000


def examples_of(
    impressions: DataFrame, inputs: Inputs, clicks: int, folder: Location, settings: Settings
) -> DataFrame:
    """Each partition holds a random set of whole users."""
    tasks = 2 * tasks_for(clicks, 2 * CLICKS_PER_FILE)
    return (
        impressions_with_histories(impressions, inputs, settings, tasks)
        .sortWithinPartitions("user_id", "shown_at", "impression_id")
        .select(F.xxhash64("user_id").alias("reader"), "as_of", "history", "shown", "clicked")
        .mapInArrow(partial(_examples, folder, settings), SCHEMA)
    )


def read_examples(
    folder: Location, rank: int = 0, ranks: int = 1, seed: int | None = None
) -> Generator[Examples, None, None]:
    """`read_shard`, with `history` and `skipped` as matrices."""
    with closing(read_shard(folder, rank, ranks, seed)) as groups:
        for group in groups:
            histories = group["history"]
            yield group | {
                "history": padded(arrays.bytes_to_pairs(histories), len(histories)),
                "skipped": arrays.from_bytes(group["skipped"], np.int32),
            }


def _examples(folder: Location, settings: Settings, batches: Batches) -> Batches:
    articles = load_outline(folder)
    size = len(articles.ids)
    for batch in batches:
        readers, as_of = batch["reader"].to_numpy(), arrays.to_micros(batch["as_of"])
        rng = np.random.default_rng(abs(int(readers[0])))
        shown, clicked = articles.pairs(batch["shown"]), articles.pairs(batch["clicked"])
        is_clicked = np.isin(
            shown[0] * size + shown[1], clicked[0] * size + clicked[1], kind="sort"
        )
        passed = shown.compress(~is_clicked, 1)
        passed = passed.take(np.argsort(passed[0] + rng.random(passed.shape[1])), 1)
        row, article = clicked
        skipped = padded(passed, len(batch), SKIPPED)[row]
        _draw_missing(skipped, article, as_of[row], articles.timeline, settings, rng)
        histories = arrays.pairs_to_bytes(articles.pairs(batch["history"]), len(batch))
        yield pa.record_batch(
            {
                "reader": readers[row],
                "as_of": as_of[row],
                "history": histories.take(row),
                "clicked": article.astype(np.int32),
                "skipped": arrays.to_bytes(skipped.astype(np.int32)),
            }
        )


def _draw_missing(
    skipped: Ints,
    clicked: Ints,
    as_of: Ints,
    timeline: Timeline,
    settings: Settings,
    rng: np.random.Generator,
) -> None:
    """A click with nothing skipped beside it gets negatives from the articles live at the time."""
    lacking = skipped[:, 0] < 0
    for cutoff in np.unique(as_of[lacking]).tolist():
        rows = lacking & (as_of == cutoff)
        end = cutoff + micros(settings.refresh)
        live = np.flatnonzero(timeline.candidates(end, micros(settings.candidates.max_age)))
        if len(live):
            draws = rng.choice(live, (rows.sum(), SKIPPED))
            skipped[rows] = np.where(draws == clicked[rows, None], -1, draws)
