"""The model alone, beside the textbook, on the same tokens and histories.

python -m benchmarks.model_only LOG [--encode]
"""

import argparse
import json
import multiprocessing
import os
import time
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.textbook import LENGTHS, textbook_rates
from fum_model import hardware, memory
from fum_model.catalogue import Catalogue
from fum_model.config import Shape
from fum_model.model import Recommender
from fum_model.ranker import Ranker, summarize
from fum_model.text import TextModel, genre_texts
from fum_model.timeline import Timeline
from pipelines.settings import load_settings
from pipelines.text_models import ENGLISH, tokenizer_file

HISTORY = 50
TEXTBOOK_SECONDS = 20  # shorter timings vary by a third


def _news(log: Path) -> list[list[str]]:
    return [line.split("\t") for line in (log / "news.tsv").read_text("utf8").split("\n") if line]


def article_numbers(log: Path) -> dict[str, int]:
    return {row[0]: n for n, row in enumerate(_news(log))}


def read_log(log: Path, users: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The tokens of each article, and the history of each impression."""
    articles = [
        dict(zip(("category", "subcategory", "title", "abstract"), row[1:], strict=False))
        | {"entities": [entity["Label"] for entity in json.loads(row[6])]}
        for row in _news(log)
    ]
    with TemporaryDirectory() as folder:
        tokenizer = json.loads(tokenizer_file(ENGLISH).read_bytes()) | {"padding": None}
        Path(folder, "tokenizer.json").write_text(json.dumps(tokenizer))
        Path(folder, "text.json").write_text(json.dumps({"lengths": LENGTHS}))
        tokens = TextModel(Path(folder)).tokens(genre_texts(articles))
    number = article_numbers(log)
    with (log / "behaviors.tsv").open() as lines:
        reads = [[number[a] for a in line.split("\t")[3].split()] for line in islice(lines, users)]
    return tokens, np.array([(read[::-1] + [-1] * HISTORY)[:HISTORY] for read in reads])


def paper_model() -> Recommender:
    memory.tune_for_tensors()
    torch.manual_seed(0)
    shape = Shape(
        vocabulary=30_523,
        word_width=300,
        sentence_width=0,
        lengths=LENGTHS,
        history=HISTORY,
        long_history=HISTORY,
    )
    model = Recommender(load_settings("paper").model, shape).eval()
    model.words.start_from(torch.randn(shape.vocabulary, shape.word_width) * 0.3)
    return model.to(hardware.best_device())


def catalogue_of(tokens: np.ndarray) -> Catalogue:
    return Catalogue(tokens, np.zeros((len(tokens), 0), np.float16), Timeline.empty(len(tokens)))


def only_read(tokens: np.ndarray, histories: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Without the articles that no history holds."""
    read = np.unique(histories[histories >= 0])
    return tokens[read], np.where(histories < 0, -1, read.searchsorted(histories))


_own_model = cache(paper_model)


def summarize_share(tokens: np.ndarray) -> np.ndarray:
    return summarize(_own_model(), tokens)


def encode_share(tokens: np.ndarray, summaries: np.ndarray, histories: np.ndarray) -> int:
    """In batches of the size that Spark hands to a worker."""
    ranker = Ranker(_own_model(), catalogue_of(tokens), summaries)
    parts = np.array_split(histories, len(histories) // 10_000 + 1)
    return sum(len(ranker.users(part).cpu()) for part in parts)


def users_per_second(tokens: np.ndarray, histories: np.ndarray, processes: int) -> float:
    """One thread in each process, as Spark runs it, with the work on the articles read."""
    tokens, histories = only_read(tokens, histories)
    with multiprocessing.get_context("spawn").Pool(processes, torch.set_num_threads, [1]) as pool:
        pool.map(summarize_share, [tokens[:1]] * processes, 1)  # imports
        began = time.perf_counter()
        summaries = np.vstack(pool.map(summarize_share, np.array_split(tokens, processes)))
        shares = [(tokens, summaries, part) for part in np.array_split(histories, processes)]
        return sum(pool.starmap(encode_share, shares)) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--encode", action="store_true", help="also encode all the log's users")
    args = parser.parse_args()
    device = hardware.best_device()
    tokens, histories = read_log(args.log, None if args.encode else 2000)
    tensors = (torch.tensor(array, device=device) for array in (tokens, histories[:2000]))
    batch = 2 if device.type == "cpu" else 128
    users, clicks = textbook_rates(*tensors, batch=batch, seconds=TEXTBOOK_SECONDS)
    rates = {"textbook_users": users, "textbook_clicks": clicks}
    if args.encode:
        processes = (os.cpu_count() or 1) if device.type == "cpu" else 1
        rates["users"] = users_per_second(tokens, histories, processes)
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
