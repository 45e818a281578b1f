"""Summaries as text for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

CLICKS_SHOWN, HISTORY_SHOWN = 2, 10


def as_text(summary: Mapping[str, Any]) -> str:
    """Titles and ids come from the user's data, so control characters are taken out."""
    lines = _reader(summary) if "reasons" in summary else _figures(summary)
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _figures(summary: Mapping[str, Any]) -> Iterator[str]:
    for key, value in summary.items():
        if isinstance(value, dict) and key not in ("stages", "reader"):
            value = [{key: name} | row for name, row in value.items()]
        if isinstance(value, list):
            yield from _table(value)
        elif not isinstance(value, dict):
            yield f"{key:<24}{_cell(value)}"
    if "reader" in summary:
        yield from ("", *_reader(summary["reader"]))


def _table(rows: list[Mapping[str, Any]]) -> Iterator[str]:
    cells = (
        [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)] if rows else []
    )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").rstrip(".")
    return f"{value:,}" if type(value) is int else "-" if value is None else str(value)


def _reader(reader: Mapping[str, Any]) -> Iterator[str]:
    history = reader["history"]
    yield f"{reader['user_id']} at {reader['as_of']}, model version {reader['model_version']}"
    yield ""
    yield (
        f"History, newest first ({len(history)}):" if history else "No history: the popular list."
    )
    for article in history[:HISTORY_SHOWN]:
        yield f"  {article['title']}  [{article['article_id']}]"
    if len(history) > HISTORY_SHOWN:
        yield f"  and {len(history) - HISTORY_SHOWN} more"
    yield from ("", "List, with the parts that add up to each score:")
    for reason in reader["reasons"]:
        yield "{rank:>3}. {score:6.2f}  {title}  [{article_id}]".format(**reason)
        strongest, rest = reason["clicks"][:CLICKS_SHOWN], reason["clicks"][CLICKS_SHOWN:]
        parts = [
            (
                click["part"],
                f'read "{click["title"]}"'
                + f" ({', '.join(click['words'])})" * bool(click["words"]),
            )
            for click in strongest
        ]
        parts += [(sum(click["part"] for click in rest), f"{len(rest)} other clicks")] * bool(rest)
        parts += [(reason["popularity"], "popularity")]
        parts += [(reason["edits"], "text edited since")] * (abs(reason["edits"]) >= 0.005)
        for value, cause in parts:
            yield f"{value:+15.2f}  {cause}"
