import pytest

from pipelines.threads import together


def test_calls_keep_their_order_and_the_callers_tags(spark):
    spark.addTag("nightly")
    try:
        assert together(spark, spark.range(3).count, spark.getTags) == [3, {"nightly"}]
    finally:
        spark.clearTags()


def test_an_error_is_raised_only_after_the_other_calls_have_ended(spark):
    counted = []
    with pytest.raises(ZeroDivisionError):
        together(spark, lambda: 1 / 0, lambda: counted.append(spark.range(5).count()))
    assert counted == [5]
