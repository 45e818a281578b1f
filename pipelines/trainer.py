"""Training on prepared tensors: in this process, or as DDP ranks under TorchDistributor."""

import atexit
import io
import os
import tempfile
import time
import traceback
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.distributed as dist
from pyspark.sql import SparkSession
from safetensors.torch import load_file

from fum_model import hardware, memory, storage
from fum_model.calibration import calibrate
from fum_model.config import Shape
from fum_model.model import Recommender
from fum_model.training import Course, State, fit
from pipelines import arrays
from pipelines.catalogues import Articles
from pipelines.errors import FumError
from pipelines.examples import read_examples
from pipelines.files import Location
from pipelines.models import Model
from pipelines.petastorm_reader import read_shard
from pipelines.progress import log, log_to_stderr
from pipelines.settings import Settings
from pipelines.tensors import Tensors
from pipelines.times import micros, show


@dataclass(frozen=True)
class Plan:
    tensors: Tensors
    settings: Settings
    until: datetime
    start_from: Model | None
    checkpoints: Location
    target: Location


def train_model(spark: SparkSession, plan: Plan, workers: int) -> None:
    """Writes the model, with its `training.json`, to `plan.target`."""
    if workers == 1:
        _train(plan, 0, 1)
        memory.return_freed()  # for the workers that validate
        return
    from pyspark.ml.torch.distributor import TorchDistributor

    errors = plan.checkpoints / "errors" / plan.target.name
    on_one_machine = str(spark.conf.get("spark.master", "")).partition("[")[0] == "local"
    has_gpus = spark.conf.get("spark.task.resource.gpu.amount", None) is not None
    try:
        distributor = TorchDistributor(workers, local_mode=on_one_machine, use_gpu=has_gpus)
        distributor.logger.setLevel("WARNING")
        distributor.run(_train_rank, plan, errors, has_gpus)
    except Exception as error:
        # TorchDistributor drops the worker's own error, so the workers write theirs down.
        reports = sorted((file.read_json() for file in errors.children()), key=lambda r: r["at"])
        if not reports:
            raise
        log.debug(reports[0]["traceback"])
        raise FumError(reports[0]["message"]) from error


def _train_rank(plan: Plan, errors: Location, has_gpus: bool) -> None:
    log_to_stderr()
    rank = int(os.environ["RANK"])
    try:
        if has_gpus:
            torch.cuda.set_device(hardware.best_device(int(os.environ["LOCAL_RANK"])))
        dist.init_process_group("nccl" if has_gpus else "gloo")
        _train(plan, rank, dist.get_world_size())
        dist.barrier()
        dist.destroy_process_group()
    except Exception as error:
        message = f"training worker {rank} failed: {type(error).__name__}: {error}"
        report = {"at": time.time(), "message": message, "traceback": traceback.format_exc()}
        (errors / f"{rank}.json").write_json(report)
        raise
    # Gloo's threads outlive their group, and can abort a process while Python is shutting down.
    # torchrun would take that for a failure, and the other ranks would wait five minutes for it.
    atexit.register(os._exit, 0)


def _train(plan: Plan, rank: int, ranks: int) -> None:
    memory.tune_for_tensors()
    settings, course = plan.settings, load_course(plan.tensors, plan.settings, rank, ranks)
    if plan.start_from:
        model = storage.load(plan.start_from.folder.on_disk())
    else:
        model = new_model(plan.tensors, settings, course)
    model.to(hardware.best_device(int(os.getenv("LOCAL_RANK", "0"))))

    checkpoint, resume = plan.checkpoints / f"state-of-{ranks}.pt", None
    if checkpoint.exists():
        resume = torch.load(io.BytesIO(checkpoint.read_bytes()), "cpu", weights_only=True)
        log.info(f"Resuming after step {len(resume['progress']['losses'])}")
    began = time.monotonic()
    try:
        progress = fit(model, course, settings.train, resume, partial(_save_state, checkpoint))
    except FloatingPointError as error:
        raise FumError(str(error)) from error

    checksums: list[Any] = [sum(p.double().abs().sum().item() for p in model.parameters())] * ranks
    if ranks > 1:
        dist.all_gather_object(checksums, checksums[0])
    if len(set(checksums)) > 1 or not np.isfinite(checksums[0]):
        raise FumError(f"the workers ended with weights that differ or are not finite: {checksums}")
    if rank == 0:
        report: dict[str, Any] = {
            "clicks": progress.clicks,
            "losses": progress.losses,
            "checksums": checksums,
        }
        report["seconds"] = time.monotonic() - began
        (plan.target / "training.json").write_json(report)
        _save_model(model.cpu(), plan)


def load_course(tensors: Tensors, settings: Settings, rank: int = 0, ranks: int = 1) -> Course:
    groups = [
        {name: arrays.matrix_to_lists(v) if v.ndim == 2 else v for name, v in group.items()}
        for group in read_shard(tensors.folder / "articles")
    ]
    table = pa.concat_tables(map(pa.table, groups))
    catalogue = Articles(table, tensors.folder).catalogue
    read = partial(read_examples, tensors.folder / "examples", rank, ranks)
    return Course(catalogue, read, tensors.examples, micros(settings.candidates.max_age))


def new_model(tensors: Tensors, settings: Settings, course: Course) -> Recommender:
    words = load_file(tensors.text.on_disk() / "words.safetensors")["words"]
    shape = Shape(
        vocabulary=len(words),
        word_width=words.shape[1],
        sentence_width=course.catalogue.sentences.shape[1],
        lengths=settings.text.lengths,
        history=settings.history.length,
        long_history=settings.clicks_kept,
    )
    torch.manual_seed(settings.train.seed)
    model = Recommender(settings.model, shape)
    if not (model.news or model.similarity or model.statistics):
        raise FumError("these model settings switch off every part of the score")
    model.words.start_from(words)
    with closing(read_examples(tensors.folder / "examples")) as groups:
        calibrate(model, course.catalogue, groups)
    return model


def _save_state(file: Location, state: State) -> None:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    file.write_bytes(buffer.getvalue())


def _save_model(model: Recommender, plan: Plan) -> None:
    seen = [plan.tensors.fit_until, *([plan.start_from.fit_until] if plan.start_from else [])]
    with tempfile.TemporaryDirectory() as draft:
        storage.save(
            model,
            Path(draft),
            text=plan.tensors.text.name,
            settings=plan.settings.part(
                "text", "history", "model", "train", "refresh", "candidates"
            ),
            until=show(plan.until),
            fit_until=show(max(seen)),
        )
        plan.target.upload(Path(draft), last="model.json")
