"""The training loop, for one process or for each rank of a process group."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from fum_model.batches import Examples, batches
from fum_model.catalogue import Catalogue
from fum_model.config import FitConfig
from fum_model.hardware import precision
from fum_model.model import Frozen, Recommender
from fum_model.objective import Objective

log = logging.getLogger("fum")
State = dict[str, Any]


@dataclass
class Course:
    """What a model is trained on."""

    catalogue: Catalogue
    read: Callable[[int], Iterable[Examples]]  # this rank's share of the examples, given a seed
    examples: int  # over all ranks
    max_age: int  # of a candidate, in microseconds


@dataclass
class Progress:
    epoch: int = 0
    epoch_steps: int = 0
    epoch_clicks: int = 0
    clicks: int = 0
    losses: list[float] = field(default_factory=list)  # one for each step


def fit(
    model: Recommender,
    course: Course,
    config: FitConfig,
    resume: State | None = None,
    checkpoint: Callable[[State], None] | None = None,
) -> Progress:
    """Train `model` in place: first its similarity and statistics, if any, then all of it.

    A resumed run ends with the weights of an unbroken one.
    """
    device = model.words.weight.device
    with model.words.only(torch.as_tensor(course.catalogue.tokens, device=device)):
        model.train()
        if resume:
            model.load_state_dict(resume["model"])
        frozen = model.describe(course.catalogue)
        if (model.similarity or model.statistics) and config.head_epochs and not resume:
            changes = {"epochs": config.head_epochs, "learning_rate": config.head_learning_rate}
            first = config.model_copy(update=changes | {"clicks_together": 1})
            _Trainer(model, course, frozen, first, None, heads_only=True).run()
        trainer = _Trainer(model, course, frozen, config, checkpoint)
        if resume:
            trainer.restore(resume)
        progress = trainer.run()
    model.eval()
    return progress


class _Trainer:
    def __init__(
        self,
        model: Recommender,
        course: Course,
        frozen: Frozen,
        config: FitConfig,
        checkpoint: Callable[[State], None] | None,
        heads_only: bool = False,
    ) -> None:
        self.model, self.course, self.config, self.checkpoint = model, course, config, checkpoint
        self.device = model.words.weight.device
        self.rank, self.ranks = 0, 1
        self.objective: nn.Module = Objective(
            model, course.catalogue, frozen, config, course.examples, heads_only
        )
        if dist.is_initialized():
            self.rank, self.ranks = dist.get_rank(), dist.get_world_size()
            self.objective = nn.parallel.DistributedDataParallel(
                self.objective, find_unused_parameters=True
            )
        self.optimizer = torch.optim.Adam(model.parameters(), fused=True)
        self.progress = Progress()
        self.reported = time.monotonic()

    def restore(self, state: State) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.progress = Progress(**state["progress"])

    def run(self) -> Progress:
        config, progress = self.config, self.progress
        while progress.epoch < config.epochs:
            for batch, weight, clicks in self._epoch():
                if len(progress.losses) == config.max_steps:
                    return progress
                self._step(batch, weight, clicks)
                self._report()
            if progress.epoch_clicks != self.course.examples:
                raise RuntimeError(
                    f"an epoch read {progress.epoch_clicks} of {self.course.examples} examples"
                )
            progress.epoch += 1
            progress.epoch_steps = progress.epoch_clicks = 0
        return progress

    def _epoch(self) -> Iterator[tuple[Examples, float, int]]:
        """Batches, each with its weight and the clicks of all ranks, until every rank runs out.

        A rank that runs out early goes on with a batch of no weight, so that none waits for it.
        """
        course, config = self.course, self.config
        rng = np.random.default_rng([config.seed, self.progress.epoch, self.rank])
        chunks = course.read(config.seed * config.epochs + self.progress.epoch + 1)
        own = batches(chunks, course.catalogue.timeline, course.max_age, config, rng)
        own = islice(own, self.progress.epoch_steps, None)
        while True:
            batch = next(own, None)
            clicks = int(self._total(len(batch["clicked"]) if batch else 0))
            if not clicks:
                return
            yield batch or _IDLE, self.ranks / clicks if batch else 0.0, clicks

    def _step(self, batch: Examples, weight: float, clicks: int) -> None:
        config, progress = self.config, self.progress
        torch.manual_seed(hash((config.seed, len(progress.losses), self.rank)) % 2**63)
        left = 1 - progress.clicks / (config.epochs * self.course.examples) if config.decay else 1
        self.optimizer.param_groups[0]["lr"] = config.learning_rate * left
        self.optimizer.zero_grad()
        with precision(self.device):
            loss = self.objective(batch).sum() * weight
        loss.backward()
        mean = self._total(loss.item()) / self.ranks
        if not math.isfinite(mean):
            raise FloatingPointError(
                f"the loss is {mean} at step {len(progress.losses) + 1}; lower train.learning_rate"
            )
        self.optimizer.step()
        progress.losses.append(mean)
        progress.epoch_steps += 1
        progress.epoch_clicks += clicks
        progress.clicks += clicks

    def _report(self) -> None:
        progress = self.progress
        if self.rank:
            return
        if self.checkpoint and len(progress.losses) % self.config.checkpoint_steps == 0:
            state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
            self.checkpoint(state | {"progress": asdict(progress)})
        if time.monotonic() - self.reported > 10:
            self.reported = time.monotonic()
            total, loss = self.config.epochs * self.course.examples, np.mean(progress.losses[-50:])
            log.info(f"  {progress.clicks:,} of {total:,} clicks, loss {loss:.3f}")

    def _total(self, value: float) -> float:
        total = torch.tensor(value, dtype=torch.float64, device=self.device)
        if self.ranks > 1:
            dist.all_reduce(total)
        return total.item()


_IDLE: Examples = {
    "as_of": np.zeros(1, np.int64),
    "history": np.zeros((1, 1), np.int64),
    "clicked": np.zeros(1, np.int64),
    "skipped": np.zeros((1, 1), np.int64),
}
