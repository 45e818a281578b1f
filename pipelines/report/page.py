"""Puts figures, plots and readers into the template."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pipelines.lists.backtest import Backtest
from pipelines.reasons import Click, Explanation
from pipelines.report import plots
from pipelines.times import parse_time

RECALL = {"recall10": "FUM", "recall10_most_clicked": "Most clicked"}
CATEGORIES = 12


def render(
    result: Backtest,
    losses: Mapping[str, Sequence[float]],
    readers: Sequence[Explanation],
    **facts: Any,
) -> str:
    by_cutoff, by_category = result.segments["cutoff"], result.segments["category"]
    largest = sorted(by_category.items(), key=lambda item: -item[1]["lists"])[:CATEGORIES]
    lengths = sorted(
        result.segments["history_length"].items(), key=lambda item: int(re.split(r"\D", item[0])[0])
    )
    images = {
        "quality": plots.over_time(by_cutoff, RECALL, wide=True),
        "length": plots.bars(dict(lengths), RECALL, "lists"),
        "category": plots.bars(dict(largest), RECALL, "lists"),
        "spread": plots.over_time(
            by_cutoff, {"coverage": "Coverage", "concentration": "Concentration"}
        ),
        "fallback": plots.over_time(by_cutoff, {"fallback_share": "Fallback lists"}),
        "churn": plots.over_time(by_cutoff, {"churn": "New in the top 10"}),
        "loss": plots.training_curves(losses),
    }
    environment = Environment(
        loader=PackageLoader("pipelines.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["highlights"] = _highlights
    environment.filters["percent"] = lambda value: "-" if value is None else f"{value:.1%}"
    environment.filters["decimal"] = lambda value: "-" if value is None else f"{value:.3f}"
    environment.filters["time"] = lambda value: f"{parse_time(value):%Y-%m-%d %H:%M}"
    template = environment.get_template("report.html")
    rules = result.segments.get("rule", {})
    return template.render(
        overall=result.overall, rules=rules, images=images, readers=readers, **facts
    )


def _highlights(click: Click) -> list[tuple[str, bool]]:
    """The title in pieces, each with whether it is one of the click's strongest words."""
    return [
        (piece, piece.lower() in click.words) for piece in re.split(r"(\w+)", click.title or "")
    ]
