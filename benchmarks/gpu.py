"""The `paper` model on a GPU, beside the textbook on the same card. It needs no Java.

python -m benchmarks.gpu LOG_TO_ENCODE LOG_TO_TRAIN_ON
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import model_only
from benchmarks.textbook import textbook_rates
from fum_model.batches import SKIPPED, Examples
from fum_model.training import Course, fit
from pipelines.settings import load_settings

TEXTBOOK_BATCHES, LARGER_BATCHES = (32, 64, 128, 256), (512, 1024)


def best_textbook(tokens: np.ndarray, histories: np.ndarray, bf16: bool) -> np.ndarray:
    """Users and clicks a second, each at its fastest batch size."""
    tensors, rates = [torch.tensor(array).cuda() for array in (tokens, histories)], []
    with torch.autocast("cuda", torch.bfloat16, bf16, cache_enabled=False):
        for batch in TEXTBOOK_BATCHES:
            with suppress(torch.OutOfMemoryError):
                rates.append(textbook_rates(*tensors, batch, seconds=0.5))
    return np.max(rates, 0)


def course_of(log: Path) -> Course:
    (tokens, histories), number = model_only.read_log(log, None), model_only.article_numbers(log)
    rng, rows = np.random.default_rng(0), []
    for line, history in zip(
        (log / "behaviors.tsv").read_text().splitlines(), histories, strict=True
    ):
        _, user, _, _, items = line.split("\t")
        clicked, skipped = ([number[i[:-2]] for i in items.split() if i[-1] == y] for y in "10")
        skipped = [*rng.permutation(skipped), *[-1] * SKIPPED][:SKIPPED]
        rows += [(int(user[1:]), 0, history, article, skipped) for article in clicked]
    names = "reader", "as_of", "history", "clicked", "skipped"
    examples: Examples = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return Course(model_only.catalogue_of(tokens), lambda seed: [examples], len(rows), 0)


def encode(tokens: np.ndarray, histories: np.ndarray) -> int:
    return model_only.encode_share(tokens, model_only.summarize_share(tokens), histories)


def report(title: str, work: Callable[[], int], textbook: np.ndarray) -> None:
    torch.cuda.reset_peak_memory_stats()
    began = time.perf_counter()
    rate = work() / (time.perf_counter() - began)
    print(
        f"{title:<22}{rate:8,.0f}/s = {rate / textbook[0]:.1f}x {textbook[0]:,.0f}/s in float32, "
        f"{rate / textbook[1]:.1f}x {textbook[1]:,.0f}/s in bf16; "
        f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB",
        flush=True,
    )


def main(to_encode: Path, to_train_on: Path) -> None:
    if not torch.cuda.is_available():
        print("no GPU")
        return
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    tokens, histories = model_only.only_read(*model_only.read_log(to_encode, None))
    users, clicks = np.array([best_textbook(tokens, histories, bf16) for bf16 in (False, True)]).T
    encode(tokens[:1], np.zeros((1, 1), np.int64))  # loads the model, and starts CUDA's libraries
    report("encode", partial(encode, tokens, histories), users)

    course, config = course_of(to_train_on), load_settings("paper").train
    fit(model_only.paper_model(), course, config.model_copy(update={"max_steps": 3}))
    for batch in (config.batch, *LARGER_BATCHES):
        changed = config.model_copy(update={"batch": batch, "epochs": 1})
        train = partial(fit, model_only.paper_model(), course, changed)
        report(f"train, batch {batch}", lambda train=train: train().clicks, clicks)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
