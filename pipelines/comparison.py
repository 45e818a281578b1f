"""Whether two ways of ranking differ on the same rows."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F


def paired_difference(
    ours: DataFrame, theirs: DataFrame | None, keys: Sequence[str]
) -> dict[str, float | None]:
    """The mean of our `value` less theirs, half its 95% interval, and a two-sided t-test's p.

    The rows of one user are not independent, so the standard error is clustered by `user_id`.
    """
    from scipy import stats

    result: dict[str, float | None] = dict.fromkeys(("difference", "interval", "p"))
    if theirs is None:
        return result
    same = [F.col(f"a.{key}").eqNullSafe(F.col(f"b.{key}")) for key in keys]
    gap = F.col("a.value") - F.col("b.value")
    pairs = ours.alias("a").join(theirs.alias("b"), same, "inner").where(gap.isNotNull())
    by_user = pairs.groupBy("a.user_id").agg(F.sum(gap).alias("d"), F.count("*").alias("n"))
    d, n = F.col("d"), F.col("n")
    users, rows, total, dd, dn, nn = by_user.agg(
        F.count("*"), *map(F.sum, (n, d, d * d, d * n, n * n))
    ).collect()[0]
    if users < 2:
        return result
    mean = total / rows
    error = (max(0, dd - 2 * mean * dn + mean**2 * nn) * users / (users - 1)) ** 0.5 / rows
    p = 2 * stats.t.sf(abs(mean) / error, users - 1) if error else mean == 0
    return {
        "difference": mean,
        "interval": float(stats.t.ppf(0.975, users - 1) * error),
        "p": float(p),
    }
