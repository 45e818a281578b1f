"""Merges screened rows into the ingested tables. Doing it twice changes nothing."""

from collections.abc import Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines import runs
from pipelines.schemas import TABLES
from pipelines.screening import Screened
from pipelines.store import Store
from pipelines.tables import Tables, collect, conform
from pipelines.threads import together
from pipelines.undated import LISTING_KEY, newly_listed

KEYS = {
    "articles": ["article_id"],
    "entities": ["entity_id"],
    "candidates": ["user_id", "article_id", "valid_from"],
}
IMPRESSION_KEY = ["impression_id", "user_id", "shown_at"]
CLICK_KEY = ["user_id", "article_id", "origin", "clicked_at"]


def merge_all(store: Store, screened: Screened) -> dict[str, int]:
    """Returns how many rows of each table are new or changed.

    Where a site has no labelled impressions, each of its clicks stands as an impression of one.
    """
    tables, good = store.tables, dict(screened.good)
    if screened.bad:
        rejects = reduce(DataFrame.union, screened.bad).distinct()
        tables.merge("rejects", rejects, list(TABLES["rejects"].columns))
    if "clicks" in good and not _has_labelled_impressions(tables, good.get("impressions")):
        item = F.array("article_id")
        as_shown = good.pop("clicks").withColumns(
            {"shown_at": F.col("clicked_at"), "shown": item, "clicked": item}
        )
        rows = conform(as_shown, "impressions", F.lit(True).alias("partial"), "order")
        good["impressions"] = (
            rows.unionByName(good["impressions"], True) if "impressions" in good else rows
        )
    fields, events = together(
        store.spark,
        lambda: {n: _merge_fields(tables, n, good[n], k) for n, k in KEYS.items() if n in good},
        lambda: _merge_events(store, good.get("impressions"), good.get("clicks")),
    )
    return fields | events


def _has_labelled_impressions(tables: Tables, arriving: DataFrame | None) -> bool:
    """A stored impression with nothing skipped may be a click that stands as one."""
    if arriving is not None and not arriving.where(F.isnotnull("clicked")).isEmpty():
        return True
    return not tables.read("impressions").where("size(clicked) < size(shown)").isEmpty()


def _merge_fields(tables: Tables, name: str, rows: DataFrame, key: list[str]) -> int:
    """Each field takes its latest value that is not empty."""
    kinds = {n: kind for n, (kind, _) in TABLES[name].columns.items() if n not in key}
    order = F.struct("updated_at", "order") if "updated_at" in kinds else F.col("order")

    def latest(field: str) -> Column:
        has_value = (
            F.array_size(field) > 0 if kinds[field].startswith("array") else F.isnotnull(field)
        )
        return F.max_by(field, F.when(has_value, order)).alias(field)

    merged = {field: f"coalesce(new.{field}, old.{field})" for field in kinds}
    differs = " OR ".join(f"NOT {value} <=> old.{field}" for field, value in merged.items())
    if "updated_at" in kinds:
        differs = f"({differs}) AND coalesce(new.updated_at >= old.updated_at, true)"
    assignments = ", ".join(f"{field} = {value}" for field, value in merged.items())
    return tables.merge(
        name, rows.groupBy(key).agg(*map(latest, kinds)), key, f"({differs})", assignments
    )


def _merge_events(
    store: Store, impressions: DataFrame | None, reads: DataFrame | None
) -> dict[str, int]:
    """Impressions are written last: until they are, a rerun still sees them as new."""
    tables, clicks = store.tables, []
    counts: dict[str, int] = {}
    changed = listed = None
    if reads is not None:
        clicks.append(conform(reads, "clicks").distinct())
    if impressions is not None:
        changed = _changed_impressions(store, _one_row_each(impressions))
        clicks.append(_logged_clicks(changed))
        listed = newly_listed(tables, impressions)
    if not clicks:
        return counts
    arriving = reduce(DataFrame.union, clicks)
    if runs.any_written(tables):
        listed = None if listed is None else store.hold(listed)
        counts["cutoffs_outdated"] = _mark_outdated(tables, arriving, changed, listed)
    if changed is not None and "dropped" in changed.columns:
        dropped = _logged_clicks(changed.withColumn("clicked", F.col("dropped")))
        if not dropped.isEmpty():
            tables.merge("clicks", dropped, CLICK_KEY, action="WHEN MATCHED THEN DELETE")
    counts["clicks"], counts["undated_reads"] = together(
        store.spark,
        lambda: tables.merge("clicks", arriving, CLICK_KEY),
        lambda: 0 if listed is None else tables.merge("undated_reads", listed, LISTING_KEY),
    )
    if changed is not None:
        counts["impressions"] = tables.merge(
            "impressions", conform(changed, "impressions"), IMPRESSION_KEY, "true"
        )
    return counts


def _one_row_each(rows: DataFrame) -> DataFrame:
    """Partial rows of an impression add up. Of whole ones the last wins, labelled ones first."""
    rows = rows.withColumn("partial", F.coalesce("partial", F.lit(False)))
    if rows.groupBy(IMPRESSION_KEY).count().where("count > 1").isEmpty():
        return rows.select(*IMPRESSION_KEY, "shown", "clicked", "partial")
    rank = F.struct(F.isnotnull("clicked"), "order")
    in_order = F.sort_array(F.collect_list(F.struct("order", "shown")))["shown"]

    def combined(name: str, pieces: Column) -> Column:
        added_up = F.when(F.count(name) > 0, F.array_distinct(F.flatten(pieces)))
        return F.when(F.max("partial"), added_up).otherwise(F.max_by(name, rank)).alias(name)

    return rows.groupBy(IMPRESSION_KEY).agg(
        combined("shown", in_order),
        combined("clicked", F.sort_array(F.collect_list("clicked"))),
        F.min("partial").alias("partial"),
    )


def _changed_impressions(store: Store, rows: DataFrame) -> DataFrame:
    """What the table lacks or has otherwise. `dropped` holds the clicks that a row takes back."""
    if not store.tables.exists("impressions"):
        return rows
    (span,) = collect(rows.agg(F.min("shown_at").alias("first"), F.max("shown_at").alias("last")))
    stored = store.tables.read("impressions").where(
        F.col("shown_at").between(*map(F.lit, span.values()))
    )
    joined = rows.alias("new").join(stored.alias("old"), _same(IMPRESSION_KEY), "left")

    def merged(name: str) -> Column:
        new, old = F.col(f"new.{name}"), F.col(f"old.{name}")
        return F.coalesce(F.when(F.col("partial"), F.array_union(old, new)), new, old)

    is_same = merged("shown").eqNullSafe(F.col("old.shown")) & merged("clicked").eqNullSafe(
        F.col("old.clicked")
    )
    changed = joined.where(~is_same).select(
        *(F.col(f"new.{name}") for name in IMPRESSION_KEY),
        merged("shown").alias("shown"),
        merged("clicked").alias("clicked"),
        F.array_except("old.clicked", merged("clicked")).alias("dropped"),
    )
    return store.stage(changed)


def _logged_clicks(impressions: DataFrame) -> DataFrame:
    clicks = impressions.select(
        "user_id",
        F.col("shown_at").alias("clicked_at"),
        F.posexplode("clicked").alias("position", "article_id"),
    )
    distinct = clicks.groupBy("user_id", "clicked_at", "article_id").agg(
        F.min("position").alias("position")
    )
    return conform(distinct.withColumn("origin", F.lit("impression")), "clicks")


def _mark_outdated(
    tables: Tables, clicks: DataFrame, impressions: DataFrame | None, listed: DataFrame | None
) -> int:
    """Done before the events are written, so that a crash cannot lose the mark."""
    new = clicks.alias("new").join(
        tables.read("clicks").alias("old"), _same(CLICK_KEY), "left_anti"
    )
    times = new.select(F.col("clicked_at").alias("at"))
    for rows, time in ((impressions, "shown_at"), (listed, "listed_at")):
        times = times if rows is None else times.union(rows.select(time))
    earliest = collect(times.agg(F.min("at").alias("at")))[0]["at"]
    return runs.mark_outdated(tables, earliest) if earliest else 0


def _same(key: Sequence[str]) -> list[Column]:
    return [F.col(f"new.{name}").eqNullSafe(F.col(f"old.{name}")) for name in key]
