"""Works out what each given path holds, before Spark starts."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyspark.sql import SparkSession

from pipelines.errors import FumError
from pipelines.files import Location
from pipelines.settings import Source
from pipelines.sources import ebnerd, mind
from pipelines.sources.formats import files_at, format_of
from pipelines.sources.own import check_mapping, read_own
from pipelines.sources.rows import KINDS, Rows

PUBLIC = {
    "news.tsv": mind.read_news,
    "behaviors.tsv": mind.read_behaviors,
    "behaviors.parquet": ebnerd.read_behaviors,
    "history.parquet": ebnerd.read_history,
}


class Part(NamedTuple):
    what: str  # a key of `PUBLIC`, or one of `KINDS`
    place: Location | None  # None: the catalog table in the settings


def find_parts(paths: Sequence[str], source: Source) -> list[Part]:
    """What the paths hold, then what the settings name for the kinds that they do not."""
    parts = []
    for path in paths or source.paths:
        place = Location.of(path)
        if not place.exists():
            raise FumError(f"{path} does not exist")
        if not (found := list(_parts_at(place, depth=2))):
            raise FumError(
                f"{path} holds no MIND or EB-NeRD files, and none whose name starts with "
                f"{', '.join(KINDS)}; name other files in the config, under `source`"
            )
        parts += found
    given = {part.what for part in parts}
    for kind in KINDS:
        table = getattr(source, kind)
        check_mapping(kind, table)
        if kind not in given and (table.path or table.table):
            if table.path and not files_at(Location.of(table.path)):
                raise FumError(f"{table.path} (source.{kind}.path) matches no file")
            parts.append(Part(kind, Location.of(table.path) if table.path else None))
    if not parts:
        raise FumError(
            "nothing to ingest: give a path, or name tables in the config under `source`"
        )
    return list(dict.fromkeys(parts))


def _parts_at(place: Location, depth: int) -> Iterator[Part]:
    name = place.name.lower().removesuffix(".gz")
    kind = re.match("|".join(KINDS), name)
    if name in PUBLIC:
        yield Part(name, place)
        articles = place.parent.parent / "articles.parquet"
        if name == "behaviors.parquet" and articles.exists():
            yield Part("articles", articles)
    elif kind and not place.is_folder():
        if format_of(place):
            yield Part(kind[0], place)
    else:
        inside = [
            part for child in place.children() if depth for part in _parts_at(child, depth - 1)
        ]
        is_table = kind and (name == kind[0] or not inside) and place.children()
        yield from [Part(kind[0], place)] if kind and is_table else inside


def read_part(spark: SparkSession, part: Part, source: Source) -> list[Rows]:
    what, place = part
    if place and what in PUBLIC:
        return [PUBLIC[what](spark, place)]
    may_be_ebnerd = place and place.name == "articles.parquet" and not source.articles.columns
    if place and may_be_ebnerd and ebnerd.is_articles(spark, place):
        return [ebnerd.read_articles(spark, place)]
    return list(read_own(spark, what, place, source))
