"""Builds a text model from a Hugging Face model, a GloVe file or the corpus itself."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from pipelines.errors import FumError
from pipelines.files import Location
from pipelines.progress import log, stage
from pipelines.settings import Settings, Text, fingerprint
from pipelines.workspace import Workspace

ENGLISH = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PROMPTS = {ENGLISH: "query: "}  # what a model was trained to see before a text
MAX_PIECES_PER_WORD = 1.4  # under the English model, English has 1.1 to 1.2 and French 1.5
SPREAD = 0.3  # the standard deviation of initial word vectors, about that of GloVe
UNKNOWN = "[UNK]"
Vectors = NDArray[np.float32]
Build = Callable[[Path], tuple[Tokenizer, Vectors, int]]  # also gives the sentence width


def check_within_reach(name: str) -> None:
    """Fail now if `text_model` would not find this `text.model`."""
    if name != "corpus" and not os.path.isfile(name):
        tokenizer_file(ENGLISH if name == "auto" else name)


def text_model(workspace: Workspace, settings: Settings, corpus: Sequence[str]) -> Location:
    """The folder of the text model for these settings and training texts, built if need be."""
    text = settings.text
    name = choose_model(corpus) if text.model == "auto" else text.model
    if name == "corpus":
        log.info(
            f"No pretrained words (text.model): {text.word_width}-wide vectors start at random"
        )
        identity, build = _from_corpus(text, corpus)
    elif os.path.isfile(name):
        identity, build = _from_glove(Path(name), text, corpus)
    else:
        identity, build = _from_hugging_face(name, text, corpus, settings.model.similarity)
    folder = workspace.texts / fingerprint(identity, text.word_width, text.lengths)
    if not (folder / "text.json").exists():
        with stage(f"Building the text model from {name}"), tempfile.TemporaryDirectory() as draft:
            _write(Path(draft), name, text, build)
            folder.upload(Path(draft), last="text.json")
    return folder


def _write(folder: Path, name: str, text: Text, build: Build) -> None:
    tokenizer, vectors, sentence_width = build(folder)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.save(str(folder / "tokenizer.json"))
    words = _narrowed(vectors, text.word_width)
    save_file({"words": np.pad(words, ((1, 0), (0, 0)))}, folder / "words.safetensors")
    card = {"source": Path(name).name, "lengths": text.lengths, "sentence_width": sentence_width}
    (folder / "text.json").write_text(json.dumps(card), "utf8")


def _narrowed(vectors: Vectors, width: int) -> Vectors:
    """The `width` principal components, at the spread of the originals."""
    if vectors.shape[1] <= width:
        return vectors
    centred = vectors - vectors.mean(0)
    narrow = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -width:]
    return np.ascontiguousarray(narrow * (vectors.std() / narrow.std()))


def choose_model(corpus: Sequence[str]) -> str:
    name = ENGLISH if _covers(tokenizer_file(ENGLISH), corpus) else MULTILINGUAL
    log.info(f"Text model: {name}")
    return name


def _covers(file: Path, corpus: Sequence[str]) -> bool:
    """A tokenizer shatters the words of a language that its model has not learned."""
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_padding()
    words = re.findall(r"[^\W\d_]+", " ".join(corpus[:: len(corpus) // 5000 + 1]))
    pieces = [e.tokens for e in tokenizer.encode_batch(words, add_special_tokens=False)]
    count = sum(
        len(word) + 2 * any("unk" in p.lower() and p[0] in "[<" for p in word) for word in pieces
    )
    # Scripts without spaces have long "words", so those count as one for each five letters.
    expected = sum(len(word) / 5 if len(word) > 15 else 1 for word in words)
    return count <= MAX_PIECES_PER_WORD * expected


def tokenizer_file(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    if os.path.isfile(Path(name, "tokenizer.json")):
        return Path(name, "tokenizer.json")
    try:
        return Path(hf_hub_download(name, "tokenizer.json"))
    except Exception as error:
        raise FumError(
            f"text.model {name!r} is not a GloVe file, a folder with tokenizer.json, or a Hugging "
            f"Face model within reach ({type(error).__name__}); `corpus` needs no download"
        ) from error


def _from_hugging_face(
    name: str, text: Text, corpus: Sequence[str], sentences: bool
) -> tuple[Any, Build]:
    file = tokenizer_file(name)
    if name != MULTILINGUAL and not _covers(file, corpus):
        log.warning(f"{name} does not seem to cover the language of these articles; try `auto`")

    def build(folder: Path) -> tuple[Tokenizer, Vectors, int]:
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        encoder: Any = SentenceTransformer(name, device="cpu").float()
        if name in PROMPTS:
            encoder.prompts, encoder.default_prompt_name = {"query": PROMPTS[name]}, "query"
        vectors = encoder[0].auto_model.get_input_embeddings().weight.detach().numpy()
        vectors, width = vectors * (SPREAD / vectors.std()), 0
        if sentences:
            width = len(encoder.encode("width", show_progress_bar=False))
            encoder.half().save(str(folder / "encoder"), create_model_card=False)
        return Tokenizer.from_file(str(file)), vectors, width

    # A download lies in a folder named after its revision; a user's folder has no such name.
    revision = [_stamp(path) for path in sorted(Path(name).glob("*.*"))] or file.parent.name
    return (name, revision, sentences), build


def _from_corpus(text: Text, corpus: Sequence[str]) -> tuple[Any, Build]:
    words = _corpus_words(corpus, text.vocabulary)

    def build(folder: Path) -> tuple[Tokenizer, Vectors, int]:
        shape = len(words), text.word_width
        return (
            _word_tokenizer(words),
            np.random.default_rng(0).standard_normal(shape, np.float32) * SPREAD,
            0,
        )

    return words, build


def _from_glove(path: Path, text: Text, corpus: Sequence[str]) -> tuple[Any, Build]:
    """Keeps the corpus's words, then the file's first ones, which are its most frequent."""
    wanted = set(_corpus_words(corpus, text.vocabulary))

    def build(folder: Path) -> tuple[Tokenizer, Vectors, int]:
        found: dict[str, Vectors] = {}
        room, width = text.vocabulary - len(wanted), 0
        with path.open(encoding="utf-8-sig", errors="replace") as lines:
            for number, line in enumerate(lines, 1):
                if not line.strip() or (number == 1 and re.fullmatch(r"\d+ \d+\s*", line)):
                    continue
                width = width or len(line.split()) - 1
                word, *values = line.rstrip().rsplit(maxsplit=width)
                word = word.lower()
                if word not in found and (word in wanted or room > 0):
                    room -= word not in wanted
                    found[word] = _glove_vector(values, width, f"{path}, line {number}")
        if not found.keys() & wanted:
            raise FumError(f"{path} has no vector for any word of these articles")
        rng = np.random.default_rng(0)
        for word in sorted(wanted - found.keys()):
            found[word] = rng.standard_normal(width, np.float32) * SPREAD
        return _word_tokenizer(list(found)), np.stack(list(found.values())), 0

    return (_stamp(path), sorted(wanted), text.vocabulary), build


def _glove_vector(values: list[str], width: int, where: str) -> Vectors:
    try:
        if width and len(values) == width:
            return np.array(values, np.float32)
    except ValueError:
        pass
    raise FumError(f"{where}: expected a word and its numbers, as in a GloVe text file")


def _word_tokenizer(words: Sequence[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, UNKNOWN))
    tokenizer.normalizer = normalizers.BertNormalizer(strip_accents=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def _corpus_words(corpus: Sequence[str], limit: int) -> list[str]:
    tokenizer = _word_tokenizer([])
    trainer = trainers.WordLevelTrainer(
        vocab_size=limit, special_tokens=[UNKNOWN], show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    return sorted(tokenizer.get_vocab())


def _stamp(path: Path) -> tuple[str, int, int]:
    return path.name, path.stat().st_size, path.stat().st_mtime_ns
