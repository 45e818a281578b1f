"""Whether a new model may take the champion's place."""

from dataclasses import dataclass, field
from datetime import datetime

from pipelines.evaluation import mean_metrics, rerank
from pipelines.inputs import Inputs
from pipelines.lists.quality import by_list, clicks_in, recall_of_model
from pipelines.models import Model
from pipelines.progress import stage
from pipelines.settings import Settings
from pipelines.store import Store
from pipelines.times import cutoff_before, cutoffs_between, show


@dataclass
class Verdict:
    objection: str | None = None
    figures: dict[str, float | None] = field(default_factory=dict)


def judge(
    store: Store, inputs: Inputs, settings: Settings, model: Model, champion: Model | None
) -> Verdict:
    """Validate on the latest slice before the model's `until` that no weights have seen."""
    start, end = max(m.fit_until for m in (model, champion) if m), model.until
    if champion and champion.until > end:
        return Verdict(f"the champion is newer: it has seen data until {show(champion.until)}")
    if start >= end or inputs.shown_between(start, end).isEmpty():
        return Verdict("there is no slice that neither model has seen" if champion else None)
    with stage(f"Validating from {show(start)} to {show(end)}"):
        metrics = mean_metrics(rerank(store, inputs, model, settings, start, end))
        figures = {f"validation_{name}": value for name, value in metrics.items()}
        if not champion:
            return Verdict(None, figures)
        figures["champion_auc"] = mean_metrics(
            rerank(store, inputs, champion, settings, start, end)
        )["auc"]
        clicked = store.stage(by_list(clicks_in(store, inputs, _spans(start, end, settings))))
        for name, rival in (("validation", model), ("champion", champion)):
            own = rival.governing(settings.updated(settings.part("refresh", "candidates")))
            figures[f"{name}_recall10"] = recall_of_model(store, inputs, rival, own, clicked)
    tolerances = {
        "auc": settings.promotion.auc_tolerance,
        "recall10": settings.promotion.recall_tolerance,
    }
    compared = [name for name in tolerances if figures[f"validation_{name}"] is not None]
    for name in compared:
        ours, theirs = figures[f"validation_{name}"], figures[f"champion_{name}"]
        if ours < theirs - tolerances[name]:
            return Verdict(f"its {name} is {ours:.4f}, and the champion's {theirs:.4f}", figures)
    return Verdict(None if compared else "the validation slice has no clicks", figures)


def _spans(
    start: datetime, end: datetime, settings: Settings
) -> dict[datetime, tuple[datetime, datetime]]:
    cutoffs = cutoffs_between(cutoff_before(start, settings.refresh), end, settings.refresh)
    return {as_of: (max(as_of, start), min(as_of + settings.refresh, end)) for as_of in cutoffs}
