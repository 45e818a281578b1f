"""A text model on disk: the tokenizer, initial word vectors and, maybe, a sentence encoder."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from fum_model.config import GENRES

Texts = Mapping[str, Sequence[str]]  # for each genre, that text of each article
TEXT_FIELDS = ("category", "subcategory", "topics", "title", "abstract", "entities")
SENTENCE_TOKENS = 64


def genre_texts(articles: Sequence[Mapping[str, Any]]) -> Texts:
    """The four genres, from articles with any of `TEXT_FIELDS`."""

    def joined(article: Mapping[str, Any], *fields: str) -> str:
        values = [article.get(name) for name in fields]
        lists = [value if isinstance(value, list | np.ndarray) else [value] for value in values]
        return " ".join(item for items in lists for item in items if isinstance(item, str))

    fields = {genre: (genre,) for genre in GENRES} | {"topics": TEXT_FIELDS[:3]}
    return {genre: [joined(article, *fields[genre]) for article in articles] for genre in GENRES}


class TextModel:
    """Token ids are the tokenizer's plus one, which leaves 0 for padding."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.card = json.loads((folder / "text.json").read_text("utf8"))
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def encodings(self, texts: Sequence[str]) -> list[Encoding]:
        return self.tokenizer.encode_batch(list(texts), add_special_tokens=False)

    def tokens(self, texts: Texts) -> NDArray[np.int32]:
        """[articles, slots], genre after genre."""
        blocks = []
        for genre, length in zip(GENRES, self.card["lengths"], strict=True):
            block = np.full((len(texts[genre]), length), -1, np.int32)
            for row, encoding in zip(block, self.encodings(texts[genre]), strict=True):
                ids = encoding.ids[:length]
                row[: len(ids)] = ids
            blocks.append(block + 1)
        return np.concatenate(blocks, 1)

    def sentences(self, texts: Texts) -> NDArray[np.float16]:
        """A unit vector for each article's title and abstract: [articles, sentence width]."""
        if not self.card["sentence_width"] or not texts["title"]:
            return np.zeros((len(texts["title"]), self.card["sentence_width"]), np.float16)
        pairs = zip(texts["title"], texts["abstract"], strict=True)
        inputs = [". ".join(filter(None, pair)) for pair in pairs]
        vectors = self._encoder.encode(inputs, normalize_embeddings=True, show_progress_bar=False)
        return vectors.astype(np.float16)

    @cached_property
    def _encoder(self) -> Any:
        from sentence_transformers import SentenceTransformer

        from fum_model.memory import tune_for_tensors
        from fum_model.products import use_product

        tune_for_tensors()
        encoder = SentenceTransformer(str(self.folder / "encoder"), local_files_only=True).float()
        encoder.max_seq_length = SENTENCE_TOKENS
        use_product(encoder)
        return encoder
