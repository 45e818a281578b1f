import gzip

import pandas as pd
import pytest
from pyspark.sql import functions as F

from pipelines.errors import FumError
from pipelines.files import Location
from pipelines.session import configured
from pipelines.settings import load_settings
from pipelines.sources.dates import parse_times
from pipelines.sources.own import read_own
from pipelines.tables import collect
from pipelines.times import parse_time

CLEAN = 'article_id,title,published_at\n007,"Say ""no"", twice",2024-03-13 15:04:05\nA-1,Æbler,\n'
EXPECTED = [("007", 'Say "no", twice', parse_time("2024-03-13 15:04:05")), ("A-1", "Æbler", None)]


@pytest.fixture(autouse=True)
def in_utc(spark):
    with configured(spark, {"spark.sql.session.timeZone": "UTC"}):
        yield


def read(spark, file, kind="articles", **overrides):
    source = load_settings(overrides={"source": overrides}).source
    return [
        row
        for rows in read_own(spark, kind, Location.of(file), source)
        for row in collect(rows.frame)
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN.encode()),
        ("with space [1].csv", CLEAN.encode("utf-8-sig")),
        ("crlf.CSV", CLEAN.replace("\n", "\r\n").encode()),
        ("mixed.csv", CLEAN.replace("\n", "\r\n", 1).encode()),
        ("cr.csv", CLEAN.replace("\n", "\r").encode()),
        (
            "quoted.csv",
            CLEAN.replace("2024-03-13 15:04:05", '"2024-03-13 15:04:05"')
            .replace("\n", "\r\n")
            .encode(),
        ),
        ("zipped.csv.gz", gzip.compress(CLEAN.encode())),
        ("title.csv", ("Our articles, March\n\n" + CLEAN + ",,\n\n").encode()),
        (
            "semicolons.csv",
            'Article ID;TITLE; Published At\n007;Say "no", twice;13.03.2024 15:04:05\nA-1; Æbler ;NULL\n'.encode(),
        ),
        (
            "tabs.tsv",
            'title\tarticle_id\tpublished_at\nSay "no", twice\t007\t3/13/2024 3:04:05 PM\nÆbler\tA-1\t\n'.encode(),
        ),
        (
            "lines.jsonl",
            '\ufeff{"article_id":"007","Title":"Say \\"no\\", twice","published_at":1710342245}\r\n\r\n{"article_id":"A-1","Title":"Æbler"}'.encode(),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_as_people_save_them_read_alike(spark, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    rows = read(spark, tmp_path / name)
    assert [(r["article_id"], r["title"], r["published_at"]) for r in rows] == EXPECTED
    assert not any(row["problem"] for row in rows)


def test_spellings_of_a_time(spark):
    afternoon = [
        "2024-03-02T15:04:05Z",
        "2024-03-02T16:04:05+01:00",
        "2024-03-02 16:04:05 +0100",
        "2024-03-02 15:04:05 UTC",
        "2024/3/2 3:04:05 pm",
        "02.03.24 15:04:05",
        "2 March 2024 15:04:05",
        "02-Mar-2024 15:04:05",
        "Mar 2nd, 2024, 3:04:05 PM",
        "Sat, 02 Mar 2024 15:04:05 GMT",
        "20240302T150405",
        "1709391845",
        "1709391845000",
    ]
    expected = dict.fromkeys(afternoon, parse_time("2024-03-02T15:04:05"))
    expected |= dict.fromkeys(
        ["2/3/2024 12:00 AM", "20240302", "2024-03-02"], parse_time("2024-03-02")
    )
    expected |= dict.fromkeys(["soon", "2024", "45353", "15:04", "2024-13-01", "31/02/2024"])
    texts = spark.range(1).select(F.explode(F.lit(list(expected))).alias("text"))
    rows = collect(texts.withColumn("time", parse_times(F.col("text"), "dmy")))
    assert {row["text"]: row["time"] for row in rows} == expected


def test_an_ambiguous_date_is_refused_until_its_order_is_given(spark, tmp_path):
    (tmp_path / "a.csv").write_text("article_id,published_at\n1,01/02/2024\n")
    with pytest.raises(FumError, match=r"01/02/2024.*source.date_order"):
        read(spark, tmp_path / "a.csv")
    assert read(spark, tmp_path / "a.csv", date_order="dmy")[0]["published_at"].month == 2


def test_a_missing_column_names_its_setting(spark, tmp_path):
    (tmp_path / "a.csv").write_text("id,title\n1,One\n")
    with pytest.raises(FumError, match=r"source.articles.columns.article_id"):
        read(spark, tmp_path / "a.csv")
    assert (
        read(spark, tmp_path / "a.csv", articles={"columns": {"article_id": "id"}})[0]["article_id"]
        == "1"
    )


def test_lists_may_be_real_json_or_separated(spark, tmp_path):
    spellings = ["1 2", "1|2", "1, 2", "[1, 2]", '["1","2"]', "['1', '2']"]
    rows = pd.DataFrame(
        {"user_id": 7.0, "shown_at": "2024-03-01", "shown": spellings, "clicked": "2"}
    )
    rows[1:].assign(user_id=7).to_csv(tmp_path / "a.csv", index=False)
    rows[:1].assign(shown=[[1, 2]]).to_parquet(tmp_path / "b.parquet")
    found = read(spark, tmp_path, "impressions")
    assert [(r["user_id"], r["shown"], r["clicked"]) for r in found] == [
        ("7", ["1", "2"], ["2"])
    ] * 6


def test_each_bad_row_has_its_reason(spark, tmp_path):
    rows = {
        b",2024-03-01,a,a": "user_id is empty",
        b"u,yesterday,a,a": "shown_at is not a date",
        b"u,2024-03-01,,": "no article was shown",
        b"u,2024-03-01,a,b": "a clicked id is not among those shown",
        b"u,2024-03-01,a,a,a": "the row has more fields than the header",
        b"\xe6,2024-03-01,a,a": "the text is not UTF-8",
        b"u,2024-03-01," + b"a " * 10_001 + b",a": "shown lists more than 10,000 items",
        b'u,2024-03-01,a,"a\nu,2024-03-01,a,a\nu,2024-03-01,a,a': "a quote is not closed",
    }
    (tmp_path / "a.csv").write_bytes(b"\n".join([b"user_id,shown_at,shown,clicked", *rows]))
    assert [row["problem"] for row in read(spark, tmp_path / "a.csv", "impressions")] == list(
        rows.values()
    )
