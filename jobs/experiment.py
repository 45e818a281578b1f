"""`fum experiment`: train and evaluate several models over several seeds. None is promoted."""

from collections.abc import Sequence
from datetime import datetime
from functools import reduce
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fum_model.metrics import METRICS
from jobs.job import Job, Run, Summary
from jobs.train import fit_model, recipe_of
from pipelines.comparison import paired_difference
from pipelines.errors import FumError
from pipelines.evaluation import KEYS, mean_metrics, rerank
from pipelines.progress import log
from pipelines.times import When, show

NO_WORDS = {"coarse": "none", "fine": "none"}
# Changes to the `model` settings of the chosen preset.
MODELS: dict[str, dict[str, Any]] = {
    "fum": {},
    "fine": {"coarse": "none"},
    "coarse": {"fine": "none"},
    "longformer": {"fine": "longformer"},
    "poolingformer": {"fine": "poolingformer"},
    "nrms": {"fine": "none", "genres": ["title"]},
    "naml": {
        "fine": "none",
        "coarse": "pooling",
        "news": "convolution",
        "genres": ["topics", "title", "abstract"],
    },
    "gru": {"fine": "none", "coarse": "gru", "genres": ["title"]},
    "statistics": NO_WORDS | {"statistics": True, "similarity": False},
    "similarity": NO_WORDS | {"statistics": True, "similarity": True},
}


def experiment(
    job: Job,
    start: When,
    end: When,
    models: Sequence[str] = (),
    until: When | None = None,
    seeds: int = 3,
) -> Summary:
    """Trains until `until`, by default `start`. Each model is compared with the first."""
    first, last = job.range(start, end)
    cutoff, names = job.time(until or first), list(dict.fromkeys(models or MODELS))
    if cutoff > first:
        raise FumError("--until is after --from, so the models would have seen the rows measured")
    for name in set(names) - set(MODELS):
        raise FumError(f"unknown model {name}; choose from {', '.join(MODELS)}")
    with job.run("experiment") as run:
        if run.inputs.shown_between(first, last).where(F.array_size("clicked") > 0).isEmpty():
            raise FumError(f"there are no clicks from {show(first)} to {show(last)}")
        table, reference = [], None
        for name in names:
            trials = []
            for seed in range(job.settings.train.seed, job.settings.train.seed + seeds):
                log.info(f"Experiment: {name}, seed {seed}")
                trial = job.changed({"model": MODELS[name], "train.seed": seed})
                trials.append(_trial(trial, run, name, cutoff, first, last))
            figures, frames = zip(*trials, strict=True)
            auc = reduce(DataFrame.union, frames).groupBy(*KEYS).agg(F.avg("auc").alias("value"))
            row = {"model": name} | _over_seeds(figures)
            table.append(row | paired_difference(auc, reference, KEYS))
            reference = auc if reference is None else reference
        run.summary |= {"seeds": seeds, "impressions": figures[0]["impressions"], "models": table}
    return run.summary


def _trial(
    job: Job, run: Run, name: str, until: datetime, first: datetime, last: datetime
) -> tuple[dict[str, Any], DataFrame]:
    """A model that an earlier call trained on the same tables is used again."""
    tags = {"verdict": "experiment", "inputs": str(run.inputs.versions)}
    found = job.registry.latest(recipe=recipe_of(job, until), **tags)
    model = found or fit_model(job, run, until, 1, **tags)
    reranked = rerank(run.store, run.inputs, model, job.settings, first, last)
    training = (model.folder / "training.json").read_json()
    figures = mean_metrics(reranked) | {
        "train_s_per_1000": 1000 * training["seconds"] / training["clicks"],
        "infer_s_per_1000": 1000 * reranked.agg(F.avg("seconds")).collect()[0][0],
    }
    job.registry.log_metrics(model.run_id, figures, "evaluation_")
    job.registry.client.set_tag(model.run_id, "fum.experiment_model", name)
    return figures, reranked.select(*KEYS, "auc")


def _over_seeds(figures: Sequence[dict[str, Any]]) -> dict[str, float | None]:
    if figures[0]["auc"] is None:
        raise FumError("no impression in that range has both a click and a skipped article")
    row: dict[str, float | None] = {}
    for name in METRICS:
        values = [trial[name] for trial in figures]
        row |= {
            name: float(np.mean(values)),
            f"{name}_sd": float(np.std(values, ddof=1)) if values[1:] else None,
        }
    times = ("train_s_per_1000", "infer_s_per_1000")
    return row | {name: float(np.median([trial[name] for trial in figures])) for name in times}
