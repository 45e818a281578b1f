"""Ranking quality of the `default` preset on one log, over three seeds.

python -m benchmarks.quality PATH... --from T --to T [--lists FROM TO] [--refresh 1h]
"""

import argparse
import json

import numpy as np

from jobs.backfill import backfill
from jobs.backtest import backtest
from jobs.experiment import experiment
from jobs.ingest import ingest
from jobs.job import Job
from jobs.train import recipe_of

SEEDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--from", dest="start", required=True)
    parser.add_argument("--to", dest="end", required=True)
    parser.add_argument("--lists", nargs=2, help="also backfill and backtest this range")
    parser.add_argument("--refresh", default="1h")
    parser.add_argument("--workspace", default="fum-workspace")
    args = parser.parse_args()
    job = Job(args.workspace, overrides={"refresh": args.refresh})
    if args.paths:
        ingest(job, args.paths)
    models = ["similarity", "statistics", "fum"]
    for row in experiment(job, args.start, args.end, models, seeds=SEEDS)["models"]:
        print(json.dumps(row), flush=True)
    if args.lists:
        results = [_lists(job, seed, args.start, *args.lists) for seed in range(SEEDS)]
        print(json.dumps({name: np.mean([r[name] for r in results]) for name in results[0]}))


def _lists(job: Job, seed: int, until: str, start: str, end: str) -> dict[str, float]:
    model = job.registry.latest(
        recipe=recipe_of(job.changed({"train.seed": seed}), job.time(until))
    )
    assert model
    variant = f"version-{model.version}"
    backfill(job.changed({"top_k": 10}), start, end, model=model.version, variant=variant)
    result = backtest(job, start, end, variant)
    print(json.dumps(result), flush=True)
    return {name: value for name, value in result.items() if isinstance(value, float)}


if __name__ == "__main__":
    main()
