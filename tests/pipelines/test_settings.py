from datetime import timedelta

import pytest

from pipelines.errors import FumError
from pipelines.settings import fields, load_settings
from pipelines.times import cutoffs_between, parse_time, show
from tests.driving import ROOT


def test_overrides_beat_the_file_which_beats_the_preset(tmp_path):
    config = tmp_path / "fum.yml"
    config.write_text("refresh: 1d\ntrain: {epochs: 5, seed: 1}\nrules:\n  blocked: [007, no]\n")
    settings = load_settings("paper", str(config), {"train.seed": "2", "spark.conf.spark.a.b": "c"})
    assert (settings.train.loss, settings.train.epochs, settings.train.seed) == ("bpr", 5, 2)
    assert settings.refresh == timedelta(days=1)
    assert settings.rules.blocked == ("007", "no")
    assert settings.spark.conf == {"spark.a.b": "c"}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.epoch", 1, "did you mean train.epochs"),
        ("seed", 1, "did you mean train.seed"),
        ("train", "1", "group of settings"),
        ("train.epochs", "many", "train.epochs: .*integer"),
        ("refresh", "7h", "must divide a day"),
        ("refresh", "0h", "not a duration"),
        ("timezone", "Mars", "not a zone"),
    ],
)
def test_a_bad_setting_is_named(key, value, message):
    with pytest.raises(FumError, match=message):
        load_settings(overrides={key: value})


def test_cutoffs_count_from_midnight_utc_and_leave_out_the_end():
    start, end = parse_time("2024-03-01T02:00", "Europe/Copenhagen"), parse_time("2024-03-02")
    found = [show(time) for time in cutoffs_between(start, end, timedelta(hours=8))]
    assert found == ["2024-03-01T08:00:00Z", "2024-03-01T16:00:00Z"]


def test_the_docs_describe_every_setting():
    page = (ROOT / "docs/settings.md").read_text()
    for key, field in fields():
        if field.description and key.count(".") < 2:
            assert f"| `{key}` |" in page
            assert field.description in page
