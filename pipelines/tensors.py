"""The Parquet tensors of one training run: articles, their activity, and examples."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fum_model.text import genre_texts
from pipelines.catalogues import needed_articles, write_activity, write_articles
from pipelines.encoding import tokens_of
from pipelines.errors import FumError
from pipelines.examples import examples_of
from pipelines.files import Location
from pipelines.histories import cutoff_of
from pipelines.inputs import Inputs, between
from pipelines.models import Model
from pipelines.progress import stage
from pipelines.settings import Settings, fingerprint
from pipelines.store import Store, unique_name
from pipelines.tables import collect
from pipelines.text_models import check_within_reach, text_model
from pipelines.threads import together
from pipelines.times import DAY, cutoff_before, parse_time, show, show_duration
from pipelines.workspace import Workspace


@dataclass(frozen=True)
class Tensors:
    folder: Location
    text: Location  # the text model that made them
    examples: int
    fit_until: datetime  # the examples end here, and the validation slice begins
    versions: dict[str, int]

    @classmethod
    def stored(cls, workspace: Workspace, name: str) -> "Tensors | None":
        manifest = workspace.tensors / name / "tensors.json"
        if not manifest.exists():
            return None
        about = manifest.read_json()
        text, fit_until = workspace.texts / about["text"], parse_time(about["fit_until"])
        return cls(manifest.parent, text, about["examples"], fit_until, about["versions"])


def prepare_tensors(
    store: Store,
    inputs: Inputs,
    settings: Settings,
    until: datetime,
    start_from: Model | None = None,
) -> Tensors:
    """Reuses tensors of the same table versions and settings. A warm start fixes the words."""
    train, text = settings.train, start_from.text if start_from else None
    key = fingerprint(
        inputs.versions,
        until,
        text and text.name,
        settings.part("text", "history", "refresh"),
        (settings.candidates.max_age, settings.model.similarity, settings.model.audience),
        (train.window, train.validation_share),
    )
    for folder in store.workspace.tensors.children():
        if folder.name.endswith(key) and (found := Tensors.stored(store.workspace, folder.name)):
            return found

    if not text:
        check_within_reach(settings.text.model)
    folder = store.workspace.tensors / f"{unique_name()}-{key}"
    labelled = inputs.shown_between(until - train.window, until).where(F.array_size("clicked") > 0)
    start, fit_until, clicks = _split(labelled, until, settings)
    labelled = labelled.where(F.col("shown_at") < fit_until)
    with stage("Counting article activity"):
        articles = _articles(store, inputs, settings, labelled, start, fit_until, folder)

    def write_tokens() -> Location:
        chosen = text or text_model(store.workspace, settings, _corpus(articles))
        tokens_of(store, inputs.articles, chosen)
        write_articles(store, articles, folder, chosen, None)
        return chosen

    with stage(f"Building examples from {clicks:,} clicks"):
        text, examples = together(
            store.spark,
            write_tokens,
            lambda: store.stage(
                examples_of(labelled, inputs, clicks, folder, settings), folder / "examples"
            ),
        )
        count = examples.count()
    if not count:
        raise FumError(f"no click before {show(until)} is on an article that has been ingested")
    about = {"text": text.name, "examples": count, "versions": inputs.versions}
    (folder / "tensors.json").write_json(about | {"fit_until": show(fit_until)})
    return Tensors(folder, text, count, fit_until, inputs.versions)


def _corpus(articles: DataFrame) -> list[str]:
    texts = genre_texts(articles.toArrow().sort_by("article_id").to_pylist())
    return [" ".join(parts) for parts in zip(*texts.values(), strict=True)]


def _split(
    labelled: DataFrame, until: datetime, settings: Settings
) -> tuple[datetime, datetime, int]:
    """The first click's minute, the start of the validation slice, and the clicks before it."""
    minute = cutoff_of("shown_at", timedelta(minutes=1)).alias("minute")
    counted = labelled.groupBy(minute).agg(F.sum(F.array_size("clicked")).alias("clicks"))
    rows = sorted(collect(counted), key=lambda row: row["minute"])
    if not rows:
        window = show_duration(settings.train.window)
        raise FumError(f"there are no clicks to train on in the {window} before {show(until)}")
    total = np.cumsum([row["clicks"] for row in rows])
    by_share = int(np.searchsorted(total, total[-1] * (1 - settings.train.validation_share))) + 1
    kept = max(by_share, sum(row["minute"] < rows[-1]["minute"] - DAY for row in rows))
    fit_until = rows[kept]["minute"] if kept < len(rows) else until
    return rows[0]["minute"], parse_time(fit_until), int(total[kept - 1])


def _articles(
    store: Store,
    inputs: Inputs,
    settings: Settings,
    labelled: DataFrame,
    start: datetime,
    end: datetime,
    folder: Location,
) -> DataFrame:
    """What was shown, published or read from `start` to `end`, or earlier by a training user."""
    first = cutoff_before(start, settings.refresh)
    active = write_activity(store, inputs, settings, [first, first + settings.refresh], end, folder)
    published = inputs.articles.where(
        between("published_at", first - settings.candidates.max_age, end)
    )
    reads = inputs.reads
    earlier = reads.where(F.col("at") < start).join(labelled, "user_id", "left_semi")
    read = reads.where(between("at", start, end)).unionByName(earlier)
    others = active.union(published.select("article_id"))
    return needed_articles(
        store, inputs, read.select(F.explode("article_ids").alias("article_id")), others, folder
    )
