import random
from datetime import timedelta
from itertools import chain

import pytest
from pyspark.sql import functions as F

from pipelines.activity import count_activity
from pipelines.audience import sample_readers
from pipelines.histories import (
    active_users,
    at_cutoff,
    impressions_with_histories,
    with_histories,
    with_keys,
)
from pipelines.inputs import EVENTS, Inputs, readable_articles, text_key
from pipelines.settings import Candidates, Settings
from pipelines.tables import collect
from pipelines.times import micros, parse_time

HOUR = timedelta(hours=1)
CUTOFF = parse_time("2024-03-01T10:00")
JUST_BEFORE = CUTOFF - timedelta(microseconds=1)


def click(article, at, origin="impression", **more):
    return {"user_id": "u", "article_id": article, "clicked_at": at, "origin": origin} | more


def listed(user, at, *articles):
    return {"user_id": user, "listed_at": at, "position": 0, "article_ids": list(articles)}


def shown(user, at, *articles):
    return {"user_id": user, "shown_at": at, "shown": list(articles), "clicked": list(articles[:1])}


@pytest.fixture
def inputs(store):
    frame = store.tables.frame
    undated = [listed("u", CUTOFF - HOUR, "a", "stray", "b"), listed("u", CUTOFF + HOUR / 2, "f")]
    clicks = [
        click("c", CUTOFF - 3 * HOUR),
        click("d", CUTOFF - 2 * HOUR),
        click("c", JUST_BEFORE, "history"),
        click("unknown", CUTOFF - HOUR),
        click("e", CUTOFF),
    ]
    impressions = [
        shown("u", JUST_BEFORE, "a", "b"),
        shown("u", CUTOFF + HOUR / 2, "a", "c"),
        shown("new", CUTOFF, "e", "a"),
        shown("gone", CUTOFF - 50 * HOUR, "a"),
    ]
    articles = readable_articles(frame("articles", [{"article_id": a} for a in "abcdef"]), None)
    events = map(frame, EVENTS, (impressions, clicks, undated))
    return Inputs(articles, *events, None, {})


def test_a_history_is_distinct_newest_first_and_strictly_before_the_cutoff(spark, inputs):
    moment = at_cutoff(
        spark.range(1).select(F.lit("u").alias("user_id"), F.lit(CUTOFF).alias("as_of"))
    )
    (row,) = with_histories(moment, inputs, 3).collect()
    assert (row.read, row.history) == (["c", "d", "b", "a"], ["c", "d", "b"])


def test_histories_of_random_clicks_are_those_that_a_plain_loop_finds(store, inputs):
    rng, times = random.Random(0), [CUTOFF + n * HOUR for n in range(4)]
    users, frame = [f"u{n}" for n in range(30)], store.tables.frame
    clicks = [
        click(rng.choice("abcdefx"), rng.choice(times), user_id=user, position=rng.randrange(2))
        for user in rng.choices(users, k=80)
    ]
    undated = [
        listed(user, rng.choice(times), *rng.sample("abcdefx", 3)) | {"position": n}
        for n, user in enumerate(rng.choices(users, k=50))
    ]
    inputs.clicks, inputs.undated = frame("clicks", clicks), frame("undated_reads", undated)
    moments = frame("impressions", [shown(user, at) for user in [*users, "none"] for at in times])
    moments = moments.selectExpr("user_id", "shown_at as_of", "shown_at known_by")
    rows = collect(with_histories(moments, inputs, 3))
    assert len(rows) == 31 * 4
    for row in rows:
        user, at = row["user_id"], row["as_of"]
        lists = sorted(undated, key=lambda r: r["listed_at"])
        lists = [r["article_ids"] for r in lists if r["user_id"] == user and r["listed_at"] <= at]
        dated = sorted(
            (c["clicked_at"], c["position"], c["article_id"])
            for c in clicks
            if c["user_id"] == user and c["clicked_at"] < at
        )
        seen = [*dict.fromkeys(chain(*lists)), *(c[2] for c in dated)]
        assert row["read"] == [a for a in dict.fromkeys(reversed(seen)) if a != "x"]
        assert row["history"] == row["read"][:3]


def test_a_key_changes_with_a_click_or_with_the_text_of_something_read(store, inputs):
    def keys(cutoffs, edited=None):
        rows = [{"article_id": a, "title": "new" * (a == edited)} for a in "abcdef"]
        inputs.articles = readable_articles(store.tables.frame("articles", rows), None)
        moments = active_users(inputs, cutoffs, 48 * HOUR).where("user_id = 'u'")
        keyed = with_keys(with_histories(moments, inputs, 3), inputs, cutoffs)
        return [row.history_key for row in keyed.orderBy("as_of").collect()]

    first, second, third = keys([CUTOFF, CUTOFF + HOUR, CUTOFF + 2 * HOUR])
    assert first != second == third
    assert keys([CUTOFF]) == keys([CUTOFF], "e") == [first]  # which is read only later
    assert len({first, *keys([CUTOFF], "b"), *keys([CUTOFF], "c")}) == 3  # c is read twice


@pytest.mark.parametrize(("frozen", "expected"), [(False, list("cdfba")), (True, list("cfba"))])
def test_an_impression_sees_its_cutoff_and_the_history_on_its_own_row(inputs, frozen, expected):
    later = inputs.shown_between(CUTOFF, CUTOFF + HOUR)
    settings = Settings().updated({"history.frozen": frozen})
    rows = impressions_with_histories(later, inputs, settings, 2).collect()
    assert {row.user_id: row.history for row in rows} == {"u": expected, "new": []}


def test_impressions_of_one_cutoff_each_get_their_own_history_in_one_partition(store, inputs):
    times = [CUTOFF + HOUR * n / 8 for n in (-9, 1, 2, 4, 4, 6, 9)]
    impressions = store.tables.frame("impressions", [shown("u", at, "a") for at in times])
    rows = impressions_with_histories(impressions, inputs, Settings(), 8)
    rows = sorted(rows.select("shown_at", "history", F.spark_partition_id()).collect())
    expected = ["c", "cdba", "cdba", "cdfba", "cdfba", "cdfba", "ecdfba"]
    assert ["".join(row.history) for row in rows] == expected
    assert len({row[2] for row in rows}) == 1


def test_active_users_have_a_recent_event_before_the_cutoff(inputs):
    moments = active_users(inputs, [CUTOFF, CUTOFF + HOUR], 48 * HOUR)
    found = moments.select("user_id", F.unix_micros("as_of") - micros(CUTOFF)).collect()
    assert sorted(map(tuple, found)) == [("new", micros(HOUR)), ("u", 0), ("u", micros(HOUR))]


def test_an_event_at_a_cutoff_falls_in_the_bucket_after_it(inputs):
    rows = count_activity(inputs, [CUTOFF], CUTOFF + HOUR, Candidates()).where("article_id = 'a'")
    found = {
        (r.bucket - micros(CUTOFF)) / micros(HOUR): (r.views, r.clicks) for r in rows.collect()
    }
    assert found == {-49.5: (1, 1), 0: (1, 1), 0.5: (1, 0), 1: (1, 1)}


def test_an_audience_has_whole_buckets_and_what_each_reader_had_read_before(store, inputs):
    def sampled(end):
        rows = sample_readers(store, inputs, CUTOFF, end, 9).collect()
        return {r.article_id: ((r.bucket - micros(CUTOFF)) / micros(HOUR), r.history) for r in rows}

    before = {"c": (-2.5, []), "d": (-1.5, ["c"]), "unknown": (-0.5, list("dcba"))}
    assert sampled(CUTOFF + HOUR / 4) == before
    assert sampled(CUTOFF + HOUR / 2) == before | {"e": (0.5, list("cdba"))}


def test_a_busy_bucket_gives_the_same_bounded_sample_to_every_job(store, inputs):
    crowd = [click("a", JUST_BEFORE, user_id=f"u{n}") for n in range(300)]
    crowd += [click("b", JUST_BEFORE, user_id=f"v{n}") for n in range(300)]
    inputs.clicks = store.tables.frame("clicks", crowd)
    alone, in_a_backfill = (
        sample_readers(store, inputs, first, CUTOFF, 9).orderBy("place").collect()
        for first in (CUTOFF, CUTOFF - 30 * HOUR)
    )
    assert alone == in_a_backfill
    assert len(alone) == 200
    assert 70 < sum(row.article_id == "a" for row in alone) < 130


def test_spark_and_python_agree_on_a_text_key(store):
    article = {"title": "Æbler", "topics": ["a", "b"], "entities": [{"id": "Q1", "label": "x"}]}
    (row,) = readable_articles(store.tables.frame("articles", [article]), None).collect()
    assert row.text_key == text_key(row.asDict())
