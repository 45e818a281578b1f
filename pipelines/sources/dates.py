"""Times as people spell them. One without a zone is in the session's, which is `timezone`."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.errors import FumError

YEAR_LAST = r"^(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d{2})(?![\d/.-])"
MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
MONTH = "(" + MONTHS.replace(" ", "|") + r")[a-z]*\.?"
DAY_NUMBER = r"(\d{1,2})(?:st|nd|rd|th)?"
ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?$"


def parse_times(text: Column, order: str | None) -> Column:
    """Null where `text` is no time. `order` is `dmy` or `mdy`, for dates that end in the year."""
    lower = F.regexp_replace(F.lower(text), r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "")
    for spelling, iso in (
        (r"^(\d{4})(\d\d)(\d\d)t?(\d\d)(\d\d)(\d\d)", "$1-$2-$3 $4:$5:$6"),
        (r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3"),
        (r"^(\d{4})[/.](\d{1,2})[/.](\d{1,2})", "$1-$2-$3"),
        (YEAR_LAST, "$3-$2-$1" if order == "dmy" else "$3-$1-$2"),
        (rf"^{DAY_NUMBER}[ -]{MONTH},?[ -](\d{{4}}|\d\d)", "$3-$2-$1"),
        (rf"^{MONTH} {DAY_NUMBER},? (\d{{4}})", "$3-$1-$2"),
        (r"^(\d\d-)", "20$1"),
        (r"(,| at)? +(\d{1,2}:)", " $2"),
        (r"^([\d-]+[t ]\d{1,2}:\d\d)(?![\d:])", "$1:00"),
    ):
        lower = F.regexp_replace(lower, spelling, iso)
    for number, name in enumerate(MONTHS.split(), 1):
        lower = F.replace(lower, F.lit(name), F.lit(str(number)))
    half = F.regexp_extract(F.lower(text), r"\d ?([ap])\.?m\b", 1)
    hour = F.regexp_extract(text, r"(\d{1,2}):", 1).try_cast("int")
    plain = F.upper(F.regexp_replace(lower, r" ?[ap]\.?m\b\.?", ""))
    # 12 AM is 0, and 1 to 11 PM are 13 to 23.
    on_24_hours = (hour % 12 + F.when(half == "p", 12).otherwise(0)).cast("string")
    with_hour = F.when(half == "", F.lit(" $1:")).otherwise(
        F.concat(F.lit(" "), on_24_hours, F.lit(":"))
    )
    spelt = F.regexp_replace(plain, F.lit(r" (\d{1,2}):"), with_hour)
    whole = F.regexp_extract(spelt, r"^\d{4}-\d{1,2}-\d{1,2}([T ]\d{1,2}:.*)?$", 0)

    digits = F.length(F.substring_index(text, ".", 1))
    seconds = text.try_cast("decimal(30,6)") / F.pow(10, digits - 10).cast("decimal(10,0)")
    since_1970 = F.timestamp_micros(F.floor(seconds * 1_000_000).try_cast("long"))
    return (
        F.when(text.rlike(ISO), text.try_cast("timestamp"))
        .when(text.rlike(r"^\d{10}(\d{3}){0,3}(\.\d+)?$"), since_1970)
        .otherwise(whole.try_cast("timestamp"))
    )


def date_order(frame: DataFrame, text: Column, where: str) -> str | None:
    """The one order that fits every date ending in the year, if there are any."""
    first, second = (F.regexp_extract(text, YEAR_LAST, group).try_cast("int") for group in (1, 2))
    ((example, day_first, month_first),) = frame.agg(
        F.min(F.when(first != second, text)), F.max(first > 12), F.max(second > 12)
    ).collect()
    if example is not None and day_first == month_first:
        raise FumError(
            f"{where}: cannot tell the day from the month in {example!r}; "
            "set source.date_order to dmy or mdy"
        )
    return None if example is None else "dmy" if day_first else "mdy"
