from datetime import timedelta

import numpy as np
import pytest

from jobs.backfill import backfill
from jobs.backtest import backtest
from pipelines.errors import FumError
from tests.driving import LAST_DAY, lists, table, utc, version

END = "2024-03-05"


def test_a_dry_run_plans_what_is_not_done_and_writes_nothing(scored_job):
    before = version(scored_job, "runs")
    plan = backfill(scored_job, LAST_DAY, END, every="3h", dry_run=True)
    assert (plan["cutoffs"], plan["skipped"]) == (4, 4)
    assert plan["plan"][0] == {"as_of": "2024-03-04T03:00:00Z", "users": 100, "rows": 1200}
    assert version(scored_job, "runs") == before


def test_retraining_walks_forward_and_leaves_the_champion(job):
    walk = {"start": "2024-03-03", "end": END, "every": "12h", "retrain_every": "1d"}
    assert backfill(job, **walk)["cutoffs"] == 4
    used = table(job, "recommendations").groupby("as_of").model_version.first()
    assert list(used) == ["2", "2", "3", "3"]
    assert job.registry.named("3").until == utc(LAST_DAY)
    assert job.registry.champion().version == "1"
    assert backfill(job, **walk)["skipped"] == 4


def test_a_backtest_leaves_out_cutoffs_whose_model_had_seen_them(job):
    with pytest.raises(FumError, match="no promoted model is as old"):
        backfill(job, "2024-03-03T12:00", END, every="12h")
    backfill(job, "2024-03-03T12:00", END, every="12h", model="1")
    result = backtest(job, "2024-03-03", END)
    assert (result["cutoffs"], result["cutoffs_left_out"]) == (2, 1)


def test_a_backtest_agrees_with_counting_by_hand(scored_job):
    result, clicks = backtest(scored_job, LAST_DAY, END), table(scored_job, "clicks")
    logged, pools = clicks.query("origin == 'impression'"), table(scored_job, "pools")
    top = lists(scored_job).query("rank <= 10").groupby(["as_of", "user_id"]).article_id.apply(list)
    figures = []
    for click in logged[logged.clicked_at >= utc(LAST_DAY)].itertuples():  # one for each user
        as_of, wanted = click.clicked_at.floor("6h"), click.article_id
        ours, pool = top[as_of, click.user_id], set(pools[pools.as_of == as_of].article_id)
        read = set(
            clicks[(clicks.user_id == click.user_id) & ~(clicks.clicked_at >= as_of)].article_id
        )
        recent, longer = (
            logged[
                logged.clicked_at.between(as_of - timedelta(hours=hours), as_of, "left")
            ].article_id.value_counts()
            for hours in (result["most_clicked_hours"], 48)
        )
        popular = sorted(set(longer.index) - read, key=lambda a: (-recent.get(a, 0), -longer[a], a))
        gain = 1 / np.log2(2 + ours.index(wanted)) if wanted in ours else 0
        figures.append((wanted in ours, gain, wanted in popular[:10], wanted in pool - read))
    names = ("recall10", "ndcg10", "recall10_most_clicked", "reachable_share")
    assert [result[name] for name in names] == pytest.approx(np.mean(figures, 0))
    assert result["recall10"] > 0
    last = top[utc("2024-03-04T18:00")]
    saved = table(scored_job, "metrics").query(
        "segment == '2024-03-04T18:00:00Z' and metric == 'coverage'"
    )
    assert (
        saved.value.item()
        == last.explode().nunique() / (pools.as_of == utc("2024-03-04T18:00")).sum()
    )
