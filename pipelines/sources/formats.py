"""Opens the user's own files and tables as frames that say where each row came from."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import fsspec
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from pipelines.errors import FumError
from pipelines.files import Location
from pipelines.sources.rows import MAX_ROW_BYTES, filled, source_file

ENDINGS = {"csv": "csv", "tsv": "csv", "txt": "csv", "parquet": "parquet"} | dict.fromkeys(
    ("json", "jsonl", "ndjson"), "json"
)
TITLE_LINES = 20
MARKS = ("_file", "_raw", "_broken")
Lacks = Callable[[Iterable[str]], list[str]]  # the required columns that a header lacks


class Layout(NamedTuple):
    separator: str
    line_end: str  # a carriage return before a line feed is trimmed with its field
    header: tuple[str, ...]
    above: tuple[str, ...]  # the header row and the rows above it, as `_joined` gives them


def format_of(file: Location) -> str | None:
    return ENDINGS.get(re.sub(r"\.(gz|bz2)$", "", file.name.lower()).rpartition(".")[2])


def open_files(
    spark: SparkSession, place: Location, form: str | None, lacks: Lacks
) -> Iterator[DataFrame]:
    """A frame for each group of files that read alike, with the columns `MARKS` added."""
    if form == "delta" or (place / "_delta_log").exists():
        yield marked(spark.read.format("delta").load(place.for_spark), place.url)
        return
    groups: dict[str | Layout, list[str]] = defaultdict(list)
    for file in files_at(place):
        kind = form or format_of(file)
        if kind is None:
            raise FumError(f"cannot tell the format of {file}; set `format` for its source")
        groups[_layout(file, lacks) if kind == "csv" else kind].append(file.spark_pattern)
    for how, paths in groups.items():
        if isinstance(how, Layout):
            yield _read_csv(spark, paths, how)
        elif how == "json":
            yield _read_json(spark, paths)
        else:
            reader = spark.read.option("mergeSchema", True)
            if place.is_folder():  # so that folders such as day=... become columns
                reader = reader.option("basePath", place.for_spark)
            yield marked(reader.parquet(*paths))


def files_at(place: Location) -> list[Location]:
    if place.is_folder():
        return [file for child in place.children() for file in files_at(child)]
    if place.exists():
        return [place]
    return [
        Location.of(place.fs.unstrip_protocol(path)) for path in sorted(place.fs.glob(place.url))
    ]


def marked(frame: DataFrame, origin: str | None = None) -> DataFrame:
    file = F.lit(origin) if origin else source_file()
    return frame.select(
        "*",
        file.alias("_file"),
        F.to_json(F.struct("*")).alias("_raw"),
        F.lit(None).cast("string").alias("_broken"),
    )


def _read_json(spark: SparkSession, paths: list[str]) -> DataFrame:
    inferred = spark.read.options(primitivesAsString=True, mode="DROPMALFORMED").json(paths).schema
    schema = StructType([field for field in inferred if field.name != "_corrupt_record"])
    lines = spark.read.text(paths).select(
        F.col("value").alias("_raw"), source_file().alias("_file")
    )
    too_long = F.octet_length("_raw") > MAX_ROW_BYTES
    row = F.from_json(F.when(~too_long, F.col("_raw")), schema.add("_corrupt_record", "string"))
    broken = (
        F.when(too_long, f"the row is longer than {MAX_ROW_BYTES:,} bytes")
        .when(~F.is_valid_utf8("_raw"), "the text is not UTF-8")
        .when(F.col("_corrupt_record").isNotNull(), "the line is not a JSON object like the others")
    )
    parsed = (
        lines.where(F.trim("_raw") != "").withColumn("_row", row).select("_row.*", "_file", "_raw")
    )
    return parsed.withColumn("_broken", broken).drop("_corrupt_record")


def _read_csv(spark: SparkSession, paths: list[str], layout: Layout) -> DataFrame:
    """One spare column shows the rows that have too many fields."""
    cells = [f"_{n}" for n in range(len(layout.header) + 1)]
    frame = spark.read.schema(", ".join(f"{cell} string" for cell in cells)).csv(
        paths,
        sep=layout.separator,
        lineSep=layout.line_end,
        multiLine=True,
        escape='"',
        unescapedQuoteHandling="STOP_AT_DELIMITER",
        ignoreLeadingWhiteSpace=layout.separator != "\t",
        maxCharsPerColumn=MAX_ROW_BYTES,
    )
    content = F.regexp_replace(F.concat_ws("", *cells), r'[\s"\ufeff]', "")
    raw = F.concat_ws(layout.separator, *(F.coalesce(cell, F.lit("")) for cell in cells))
    swallowed = (
        rf"\n(?:[^\n{layout.separator}]*[{layout.separator}]){{{len(layout.header) - 1}}}[^\n]*\n"
    )
    broken = (
        F.when(raw.contains("\ufffd"), "the text is not UTF-8")
        .when(filled(F.col(cells[-1])).isNotNull(), "the row has more fields than the header")
        .when(
            raw.contains("\n") & F.concat_ws("\x1f", *cells).rlike(swallowed),
            "a quote is not closed",
        )
    )
    return frame.where(~content.isin("", *layout.above)).select(
        *(F.col(cell).alias(name) for cell, name in zip(cells, layout.header, strict=False)),
        source_file().alias("_file"),
        raw.alias("_raw"),
        broken.alias("_broken"),
    )


def _layout(file: Location, lacks: Lacks) -> Layout:
    """The header is the first line that, at some separator, has the required columns."""
    try:
        with fsspec.open(
            file.url,
            "rt",
            compression="infer",
            encoding="utf-8-sig",
            errors="replace",
            newline="",
            expand=False,
        ) as text:
            start = text.read(1_000_000)
    except (OSError, EOFError) as error:
        raise FumError(f"cannot read {file}: {error}") from None
    lines, missing = start.splitlines()[:TITLE_LINES], lacks([])
    for number, line in enumerate(lines):
        splits = {sep: _cells(line, sep) for sep in ",;\t|"}
        separator, header = max(splits.items(), key=lambda s: (-len(lacks(s[1])), len(s[1])))
        if not lacks(header):
            above = tuple(
                _joined(_cells(row, separator)[: len(header) + 1]) for row in lines[: number + 1]
            )
            return Layout(separator, "\n" if "\n" in start else "\r", tuple(header), above)
        missing = min(missing, lacks(header), key=len)
    if any("\0" in line for line in lines):
        raise FumError(f"{file} is not UTF-8 text; save it as CSV UTF-8")
    raise FumError(f"{file} has no header with {missing[0]}")


def _cells(line: str, separator: str) -> list[str]:
    if "\0" in line:
        return []
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def _joined(cells: list[str]) -> str:
    return re.sub(r'[\s"\ufeff]', "", "".join(cells), flags=re.ASCII)
