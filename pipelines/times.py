"""Times, durations and the grid of cut-offs."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from pipelines.errors import FumError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TICK = timedelta(microseconds=1)
DAY = timedelta(days=1)
UNITS = {"d": DAY, "h": timedelta(hours=1), "m": timedelta(minutes=1)}
When = str | datetime


def parse_time(value: When, zone: str = "UTC") -> datetime:
    """An ISO date or timestamp, in UTC. One without an offset is read in `zone`."""
    try:
        time = datetime.fromisoformat(str(value).strip().upper())
    except ValueError:
        raise FumError(f"{value!r} is not an ISO date or time, such as 2019-11-13T06:00") from None
    return (time if time.tzinfo else time.replace(tzinfo=ZoneInfo(zone))).astimezone(UTC)


def parse_range(start: When, end: When, zone: str) -> tuple[datetime, datetime]:
    first, last = parse_time(start, zone), parse_time(end, zone)
    if first >= last:
        raise FumError(f"the range from {show(first)} to {show(last)} is empty")
    return first, last


def parse_duration(value: str | timedelta) -> timedelta:
    if isinstance(value, timedelta):
        value = show_duration(value)
    match = re.fullmatch(r"0*([1-9]\d{0,4}) ?([dhm])", str(value).strip().lower())
    if not match:
        raise FumError(f"{value!r} is not a duration, such as 30m, 1h or 7d")
    return int(match[1]) * UNITS[match[2]]


def show_duration(span: timedelta) -> str:
    return next((f"{span // u}{name}" for name, u in UNITS.items() if not span % u), str(span))


def show(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


def micros(value: datetime | timedelta) -> int:
    return (value - EPOCH if isinstance(value, datetime) else value) // TICK


def from_micros(value: int) -> datetime:
    return EPOCH + int(value) * TICK


def cutoff_before(time: datetime, refresh: timedelta) -> datetime:
    """The last cut-off at or before `time`."""
    return time - (time - EPOCH) % refresh


def cutoffs_between(start: datetime, end: datetime, every: timedelta) -> list[datetime]:
    """The cut-offs in [start, end)."""
    first = cutoff_before(start - TICK, every) + every
    return [first + step * every for step in range(-((first - end) // every))]
