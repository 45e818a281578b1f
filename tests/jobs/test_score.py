import pandas as pd
import pytest

from jobs.backfill import backfill
from jobs.backtest import backtest
from jobs.ingest import ingest
from jobs.score import score
from jobs.train import train
from jobs.upkeep import rollback
from pipelines.errors import FumError
from tests.driving import LAST_DAY, NOON, assert_same_lists, lists, table, utc, version, write

EVENING = "2024-03-04T18:00"


def test_lists_are_whole_ordered_fresh_and_unread(scored):
    rows, clicks = lists(scored, NOON), table(scored, "clicks")
    assert rows.groupby("user_id")["rank"].apply(list).tolist() == [list(range(1, 13))] * 100
    assert rows.equals(rows.sort_values(["user_id", "score", "article_id"], ascending=[1, 0, 1]))
    undated = table(scored, "undated_reads").explode("article_ids")
    undated = undated.rename(columns={"article_ids": "article_id"})
    read = pd.concat([clicks[clicks.clicked_at < utc(NOON)], undated])
    assert rows.merge(read, on=["user_id", "article_id"]).empty
    shown = table(scored, "impressions").explode("shown")
    recent = shown[shown.shown_at.between(utc("2024-03-02T12:00"), utc(NOON), "left")]
    pool = table(scored, "pools").query("as_of == @utc(@NOON)")
    assert set(rows.article_id) <= set(pool.article_id) == set(recent.shown)


def test_serving_holds_the_latest_list_of_each_user_and_a_fallback(scored):
    serving = table(scored, "serving")
    expected = lists(scored, EVENING).groupby("user_id").article_id.apply(list).to_dict()
    assert {r.user_id: list(r.article_ids) for r in serving.dropna().itertuples()} == expected
    (fallback,) = serving[serving.user_id.isna()].itertuples()
    assert (fallback.source, len(fallback.article_ids)) == ("popular", 12)


def test_nothing_at_or_after_a_cutoff_changes_its_lists(scored, new_job, log, tmp_path):
    """A workspace of its own, in which later events are deleted or given other labels."""
    rows = pd.read_csv(log / "behaviors.tsv", sep="\t", header=None, keep_default_na=False)
    later = pd.to_datetime(rows[2], format="%m/%d/%Y %I:%M:%S %p") >= pd.Timestamp(NOON)
    rows.loc[later, 2] = "03/04/2024 12:00:00 PM"
    rows.loc[later, 3] = "space-d4n2"
    rows.loc[later, 4] = rows[4].str.replace("-0", "-1")
    altered = rows[~later | (rows[0] % 3 > 0)].to_csv(sep="\t", header=False, index=False)
    ingest(
        new_job,
        [log / "news.tsv", log / "entities.csv", *write(tmp_path / "log", behaviors_tsv=altered)],
    )
    train(new_job, LAST_DAY)
    score(new_job, NOON)
    assert_same_lists(lists(new_job), lists(scored, NOON))


def test_only_changed_users_are_encoded_and_the_lists_are_those_of_a_full_run(job, scored):
    assert score(job, NOON)["users_encoded"] == 100
    clicks = table(job, "clicks")
    changed = clicks[clicks.clicked_at.between(utc(NOON), utc(EVENING), "left")].user_id.nunique()
    assert 0 < score(job, EVENING)["users_encoded"] == changed < 50
    assert_same_lists(lists(job, EVENING), lists(scored, EVENING))
    score(job, LAST_DAY)
    assert len(table(job, "user_vectors")) <= 150
    assert set(table(job, "serving").as_of) == {utc(EVENING)}


def test_a_correction_outdates_a_cutoff_and_reaches_it_only_when_forced(scored_job, tmp_path):
    job, before = scored_job, lists(scored_job, NOON)
    best = before.query("user_id == 'reader-1'").article_id.iloc[0]
    late = f"user_id,shown_at,shown,clicked\nreader-1,2024-03-04 11:00,{best},{best}\nnewcomer,2024-03-04 11:00,{best},\n"
    assert ingest(job, write(tmp_path / "late", impressions_csv=late))["cutoffs_outdated"] == 2
    assert set(table(job, "runs").query("outdated == True").as_of) == {utc(NOON), utc(EVENING)}
    assert score(job, NOON)["skipped"]
    assert_same_lists(lists(job, NOON), before)
    score(job, NOON, force=True)
    after = lists(job, NOON)
    assert best not in set(after.query("user_id == 'reader-1'").article_id)
    assert set(after.query("source == 'popular'").user_id) == {"newcomer"}


def test_edits_withdrawals_listed_candidates_and_rules(scored_job, tmp_path):
    job, before = scored_job, lists(scored_job, EVENING)
    withdrawn, blocked, unpublished = before.article_id.value_counts().index[:3]
    edited = table(job, "histories").history.iloc[0][-1]
    articles = (
        "article_id,title,withdrawn,published_at\n"
        f"{withdrawn},,true,\n{unpublished},,,2024-03-09\n{edited},A new headline,,\n"
        "fresh,Just out,,2024-03-04 17:00\n"
    )
    candidates = "user_id,article_id\n,space-d1n2\nreader-1,space-d1n10\n"
    ingest(job, write(tmp_path / "in", articles_csv=articles, candidates_csv=candidates))
    ruled = job.changed({"rules.blocked": [blocked]})
    assert score(ruled, EVENING, variant="all", top_k=1000)["users_encoded"] > 0
    rows = lists(job, EVENING, "all")
    readers = rows.groupby("article_id").user_id.nunique()
    assert not {withdrawn, blocked, unpublished} & set(readers.index)
    assert (readers["fresh"], readers["space-d1n10"], readers["space-d1n2"] > 80) == (100, 1, True)
    assert_same_lists(lists(job, EVENING), before)

    score(job.changed({"candidates.only_listed": True}), EVENING, variant="listed")
    assert set(lists(job, EVENING, "listed").article_id) == {"space-d1n2", "space-d1n10"}

    capped = job.changed({"rules.category_cap": 2})
    score(capped, NOON, variant="capped")
    rows = lists(job, NOON, "capped").merge(table(job, "articles"), on="article_id")
    assert rows.groupby(["user_id", "category"]).size().max() == 2
    result = backtest(job, NOON, EVENING, "capped")
    rules = result["rules"]
    assert rules["category_cap"]["recall10"] == pytest.approx(result["recall10"])
    assert rules["category_cap"]["recall10_cost"] == pytest.approx(
        rules["none"]["recall10"] - result["recall10"]
    )


def test_failed_checks_keep_the_last_good_lists(scored_job, tmp_path):
    job = scored_job
    versions = [version(job, name) for name in ("recommendations", "serving")]
    trickle = "user_id,shown_at,shown,clicked\nreader-1,2024-03-05 23:00,space-d4n2,\n"
    ingest(job, write(tmp_path / "in", impressions_csv=trickle))
    with pytest.raises(FumError, match="2 of 2 cut-offs failed"):
        backfill(job, "2024-03-06", "2024-03-08", every="1d")
    thin, stale = (
        table(job, "runs", "as_of").query("outcome == 'failed'").dropna(subset="as_of").message
    )
    assert ("is thin" in thin, "is stale" in stale) == (True, True)
    with pytest.raises(FumError, match="the lists are empty"):
        score(job.changed({"rules.blocked_categories": ["local", "region", "weekend"]}), EVENING)
    assert [version(job, name) for name in ("recommendations", "serving")] == versions


def test_the_vectors_of_only_three_models_are_kept(job):
    with job.run("score", recorded=False) as run:
        older = [{"model": name} for name in "123"]
        for name in ("user_vectors", "article_vectors"):
            run.tables.append(name, run.tables.frame(name, older))
    score(job, NOON)
    for name in ("user_vectors", "article_vectors"):
        assert set(table(job, name).model) == {"2", "3", job.registry.champion().folder.name}


def test_published_lists_roll_back(scored_job):
    assert rollback(scored_job, "lists")["as_of"] == "2024-03-04T12:00:00Z"
    serving = table(scored_job, "serving")
    expected = lists(scored_job, NOON).groupby("user_id").article_id.apply(list).to_dict()
    assert {r.user_id: list(r.article_ids) for r in serving.dropna().itertuples()} == expected
    assert serving.user_id.isna().sum() == 1
