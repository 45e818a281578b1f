from datetime import datetime

import pandas as pd
import pytest

from jobs.ingest import ingest
from pipelines.errors import FumError
from tests.driving import table, utc, version, write

NEWS = 'N1\tnews\tlocal\t"Quoted title\tAn abstract\t\t[{"Label": "Oslo", "WikidataId": "Q1"}]\t[]\nN-2\tsport\t\tSecond\t\t\t[]\t[]\n'
TABLES = ("articles", "impressions", "clicks", "undated_reads")


def test_mind_splits_merge_and_a_second_ingest_changes_nothing(new_job, tmp_path):
    train = write(
        tmp_path / "train",
        news_tsv=NEWS,
        behaviors_tsv="1\tU1\t11/9/2019 1:05:58 PM\tN-2 N1\tN1-1 N-2-0 N9-0\r\n\r\n2\tU2\t11/9/2019 12:00:00 AM\t\tN-2-1\r\n",
    )
    test = write(
        tmp_path / "test",
        news_tsv="N1\tnews\t\tEdited title\t\t\t[]\t[]\n",
        behaviors_tsv="1\tU1\t11/10/2019 9:00:00 AM\tN-2 N1\tN1 N-2\n",
    )
    summary = ingest(new_job, train + test)
    assert [summary[key] for key in (*TABLES, "unknown_articles", "rejected")] == [2, 3, 2, 1, 1, 0]
    article = table(new_job, "articles", "article_id").iloc[1]
    assert (article.title, article.abstract, article.entities[0]["label"]) == (
        "Edited title",
        "An abstract",
        "Oslo",
    )
    rows = table(new_job, "impressions", "shown_at")
    assert rows.shown_at[1] == utc("2019-11-09 13:05:58")
    assert [list(ids) for ids in rows.shown] == [["N-2"], ["N1", "N-2", "N9"], ["N1", "N-2"]]
    assert [ids if ids is None else list(ids) for ids in rows.clicked] == [["N-2"], ["N1"], None]
    (undated,) = table(new_job, "undated_reads").itertuples()
    assert (list(undated.article_ids), undated.listed_at) == (["N-2", "N1"], rows.shown_at[1])

    before = [version(new_job, name) for name in TABLES]
    assert [ingest(new_job, test)[name] for name in TABLES] == [0, 0, 0, 0]
    assert [version(new_job, name) for name in TABLES] == before


def test_a_sliding_history_is_stored_once_and_a_late_row_dates_its_reads_earlier(new_job, tmp_path):
    def stored_after(*listings):
        rows = "".join(
            f"{n}\tU1\t11/{day}/2019 1:00:00 PM\t{history}\tN1-1 N-2-0\n"
            for n, (day, history) in enumerate(listings)
        )
        job = new_job.changed({"source.max_unknown_share": 1})
        ingest(job, write(tmp_path / "log", news_tsv=NEWS, behaviors_tsv=rows))
        stored = table(job, "undated_reads", "listed_at", "position").itertuples()
        return [(row.listed_at.day, "".join(row.article_ids)) for row in stored]

    first = [(2, "bc"), (3, "d")]
    assert stored_after((3, "c d"), (2, "c b c"), (4, "c d")) == first
    later = [*first, (3, "a"), (5, "e")]
    assert stored_after((3, "d a"), (5, "d a e"), (2, "c b c")) == later
    assert stored_after((1, "b")) == [(1, "b"), *later]


def test_bad_rows_are_set_aside_or_fail_the_job_before_it_writes(new_job, tmp_path):
    rows = "1\tU1\t11/9/2019 1:05:58 PM\t\tN1-1\n2\tU1\tnever\t\tN1-1\n3\tU1\n4\tU1\t11/9/2019 1:05:58 PM\t\tN1-1 N1-7\n"
    paths = write(tmp_path / "log", news_tsv=NEWS, behaviors_tsv=rows)
    with pytest.raises(FumError, match="3 of 4 rows of impressions are bad"):
        ingest(new_job, paths)
    assert [folder.name for folder in new_job.workspace.tables.children()] == ["runs"]
    assert ingest(new_job.changed({"source.max_bad_share": 0.8}), paths)["rejected"] == 3
    rejects = table(new_job, "rejects", "raw")
    assert [reason[:12] for reason in rejects.reason] == [
        "the time is ",
        "expected 5 f",
        "some items h",
    ]
    assert rejects.file.str.endswith("log/behaviors.tsv").all()


def test_rows_of_an_impression_add_up_and_a_list_corrects_it(spark, new_job, tmp_path):
    pd.DataFrame({"id": ["01", "02"], "Headline": ["One", "Two"]}).to_parquet(
        tmp_path / "a.parquet"
    )
    spark.read.parquet(f"{tmp_path}/a.parquet").write.format("delta").saveAsTable("our_articles")
    job = new_job.changed(
        {
            "timezone": "Europe/Copenhagen",
            "source.articles": {
                "table": "our_articles",
                "columns": {"article_id": "id", "title": "headline"},
            },
        }
    )
    header = "user_id,shown_at,article_id,clicked\n"
    ingest(
        job,
        write(
            tmp_path / "1",
            impressions_csv=header + "u,2024-03-01 10:00,02,0\nu,2024-03-01 10:00,01,\n",
        ),
    )
    ingest(job, write(tmp_path / "2", impressions_csv=header + "u,2024-03-01 10:00,01,TRUE\n"))
    (row,) = table(job, "impressions").itertuples()
    assert (row.shown_at, list(row.shown), list(row.clicked)) == (
        utc("2024-03-01 09:00"),
        ["02", "01"],
        ["01"],
    )
    correction = '{"user_id": "u", "shown_at": "2024-03-01T09:00Z", "shown": ["02", "01"], "clicked": ["02"]}'
    ingest(job, write(tmp_path / "3", impressions_jsonl=correction))
    assert list(table(job, "clicks").article_id) == ["02"]
    assert list(table(job, "articles", "article_id").title) == ["One", "Two"]


def test_ebnerd_keeps_origins_and_never_reads_its_totals(new_job, tmp_path):
    at, later = (datetime.fromisoformat(f"2023-05-18 07:00:{second}") for second in (10, 30))
    (tmp_path / "train").mkdir()
    files = {
        "articles": {"article_id": 1, "title": "Titel", "subtitle": "Mere", "category": 4, "subcategory": [[5]], "category_str": "sport", "topics": [["Bold"]], "ner_clusters": [["Aarhus"]], "published_time": at, "total_inviews": 987654},
        "train/behaviors": {"impression_id": 9, "user_id": 7, "impression_time": at, "article_ids_inview": [[1, 2]], "article_ids_clicked": [[1]]},
        "train/history": {"user_id": 7, "article_id_fixed": [[1]], "impression_time_fixed": [[later]]},
    }  # fmt: skip
    for name, columns in files.items():
        pd.DataFrame(columns).to_parquet(tmp_path / f"{name}.parquet")
    ingest(new_job, [tmp_path / "train"])
    (article,) = table(new_job, "articles").itertuples()
    assert (article.category, list(article.topics), article.published_at) == (
        "sport",
        ["Bold"],
        utc(at),
    )
    assert article.entities[0]["label"] == "Aarhus"
    assert "987654" not in str(article)
    clicks = table(new_job, "clicks", "clicked_at")
    assert list(zip(clicks.origin, clicks.clicked_at, strict=True)) == [
        ("impression", utc(at)),
        ("history", utc(later)),
    ]


def test_real_articles_with_stray_quotes_all_arrive(new_job, real_data):
    file = real_data / "mind/full-rows/news.tsv"
    assert ingest(new_job, [file.parent])["rejected"] == 0
    titles = {
        row[0]: row[3].strip()
        for row in (line.split("\t") for line in file.read_text("utf8").rstrip("\n").split("\n"))
    }
    assert dict(table(new_job, "articles")[["article_id", "title"]].values) == titles


def test_with_reread_only_recent_events_are_read_again(new_job, tmp_path):
    def log(*days):
        rows = "".join(f"{day}\tU1\t11/{day}/2019 1:00:00 PM\t\tN1-1 N-2-0\n" for day in days)
        return write(tmp_path / "log", news_tsv=NEWS, behaviors_tsv=rows)

    job = new_job.changed({"source.reread": "2d"})
    ingest(job, log(1, 10))
    ingest(job, log(1, 7, 8, 10, 11))
    assert list(table(job, "impressions", "shown_at").impression_id) == ["1", "8", "10", "11"]
