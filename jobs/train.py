"""`fum prepare` and `fum train`."""

from datetime import datetime

from jobs.job import Job, Run, Summary
from pipelines.errors import FumError
from pipelines.files import Location
from pipelines.models import Model
from pipelines.progress import log, stage
from pipelines.settings import Settings, fingerprint
from pipelines.store import unique_name
from pipelines.tensors import Tensors, prepare_tensors
from pipelines.times import When, show

RECIPE = ("text", "history", "model", "train", "refresh", "candidates")


def prepare(job: Job, until: When) -> Summary:
    end = job.time(until)
    settings, start_from = _starting_point(job, end)
    with job.run("prepare") as run:
        tensors = prepare_tensors(run.store, run.inputs, settings, end, start_from)
        run.summary |= {"examples": tensors.examples, "path": tensors.folder.url}
    return run.summary


def train(job: Job, until: When, workers: int = 1) -> Summary:
    """Prepares first if need be. The model becomes the champion unless it is worse."""
    from pipelines.promotion import judge  # which loads PyTorch, as preparing need not

    end, registry = job.time(until), job.registry
    _starting_point(job, end)
    with job.run("train") as run:
        unjudged = registry.latest(recipe=recipe_of(job, end), verdict="pending")
        model = unjudged or fit_model(job, run, end, workers, verdict="pending")
        with job.workspace.lock("champion"):
            champion = registry.champion()
            if champion and champion.version == model.version:  # a killed job got this far
                champion = None
            verdict = judge(run.store, run.inputs, model.governing(job.settings), model, champion)
            registry.log_metrics(model.run_id, verdict.figures)
            registry.judge(model, "rejected" if verdict.objection else "promoted")
        run.row |= {"model_version": model.version, "model": model.folder.name}
        if verdict.objection:
            log.info(f"Version {model.version} is not promoted: {verdict.objection}")
            run.row |= {"outcome": "rejected", "message": verdict.objection}
        report = (model.folder / "training.json").read_json()
        run.summary |= {
            "model_version": model.version,
            "run_id": model.run_id,
            "promoted": not verdict.objection,
            "clicks_trained": report["clicks"],
        } | verdict.figures
    return run.summary


def recipe_of(job: Job, until: datetime) -> str:
    return fingerprint(job.settings.part(*RECIPE), until)


def fit_model(job: Job, run: Run, until: datetime, workers: int, **tags: str) -> Model:
    """Train, or go on from a checkpoint of the same recipe, and register the result."""
    from pipelines.trainer import Plan, train_model

    settings, start_from = _starting_point(job, until)
    recipe, registry, workspace = recipe_of(job, until), job.registry, job.workspace
    checkpoints = workspace.checkpoints / fingerprint(
        recipe, start_from.folder.name if start_from else None
    )
    tensors = _tensors_under_way(job, checkpoints)
    if not tensors:
        checkpoints.remove()
        tensors = prepare_tensors(run.store, run.inputs, settings, until, start_from)
        (checkpoints / "tensors.json").write_json(tensors.folder.name)
    plan = Plan(tensors, settings, until, start_from, checkpoints, workspace.models / unique_name())
    about = {"until": show(until), "workers": workers, "input_versions": tensors.versions}
    with registry.run(f"until {show(until)}", settings.part(*RECIPE) | about) as run_id:
        with stage(f"Training on {tensors.examples:,} clicks"):
            train_model(job.spark, plan, workers)
        report = (plan.target / "training.json").read_json()
        registry.log_losses(run_id, report["losses"])
        registry.log_metrics(
            run_id, {"clicks_trained": report["clicks"], "seconds": report["seconds"]}
        )
        with stage("Registering the model"):
            model = Model.stored(workspace, plan.target.name)
            model = registry.register(model, run_id, recipe=recipe, **tags)
    checkpoints.remove()
    return model


def _tensors_under_way(job: Job, checkpoints: Location) -> Tensors | None:
    """Those of an unfinished run that saved a checkpoint, even if data has arrived since."""
    names = [file.name for file in checkpoints.children()]
    if "tensors.json" not in names or not any(name.endswith(".pt") for name in names):
        return None
    return Tensors.stored(job.workspace, (checkpoints / "tensors.json").read_json())


def _starting_point(job: Job, until: datetime) -> tuple[Settings, Model | None]:
    champion = job.registry.champion() if job.settings.train.warm_start else None
    if not champion:
        return job.settings, None
    if champion.until > until:
        raise FumError(f"train.warm_start: the champion has seen data after {show(until)}")
    return champion.governing(job.settings), champion
