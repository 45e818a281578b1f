"""Why a reader got their list: each score, split into parts that add up to it."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fum_model.catalogue import Catalogue
from fum_model.config import GENRES
from fum_model.explain import Parts, split_scores
from fum_model.ranker import Ranker, summarize
from fum_model.text import TextModel, Texts, genre_texts
from fum_model.timeline import Timeline
from pipelines.errors import FumError
from pipelines.inputs import text_key
from pipelines.lookup import Lookup
from pipelines.models import Model, load_model, load_text
from pipelines.runs import latest_by_cutoff
from pipelines.times import show

WORDS_PER_CLICK = 3
WEAKEST_WORD = 0.25  # of the strongest
Row = dict[str, Any]


@dataclass
class Click:
    """`part` is what one clicked article adds; `words` are its strongest, within that part."""

    article_id: str
    title: str | None
    part: float
    words: dict[str, float]


@dataclass
class Reason:
    """score = popularity + edits + the parts of `clicks`, which are strongest first.

    `edits` is zero, but for rounding, unless an article's text has changed since the cut-off.
    """

    rank: int
    article_id: str
    title: str | None
    category: str | None
    score: float
    popularity: float
    edits: float
    clicks: list[Click]


@dataclass
class Explanation:
    user_id: str
    as_of: datetime
    variant: str
    model_version: str
    source: str
    history: list[Row]  # newest first: article_id, title, category
    reasons: list[Reason]


def explain_list(
    lookup: Lookup, user_id: str, as_of: datetime | None, variant: str, top: int
) -> Explanation:
    """The latest list written at or before `as_of`; without one, the published list."""
    runs = lookup.rows("runs", variant=variant, outcome="succeeded")
    written = latest_by_cutoff(run for run in runs if run["as_of"])
    if as_of:
        as_of = max((cutoff for cutoff in written if cutoff <= as_of), default=None)
    else:
        as_of = next(
            (r["as_of"] for r in lookup.rows("serving", variant=variant, user_id=user_id)),
            max(written, default=None),
        )
    if as_of not in written:
        raise FumError(
            f"no lists of the variant {variant} have been written by then; run `fum score`"
        )
    cutoff = {"as_of_date": as_of.date(), "variant": variant, "as_of": as_of}
    listed = sorted(
        lookup.rows("recommendations", **cutoff, user_id=user_id), key=lambda r: r["rank"]
    )[:top]
    if not listed:
        raise FumError(f"the user {user_id!r} has no list at {show(as_of)}, and gets the fallback")
    (history,) = (row["history"] for row in lookup.rows("histories", **cutoff, user_id=user_id))
    offered = [row["article_id"] for row in listed]
    statistics = {
        row["article_id"]: row["statistics"]
        for row in lookup.rows("pools", **cutoff, article_id=offered)
    }
    articles = _articles(lookup, [*history, *offered])
    model = Model.stored(lookup.workspace, written[as_of]["model"])
    text, texts = load_text(model.text), genre_texts(articles)
    features = np.array([statistics[article] for article in offered], np.float32)
    parts = _split(lookup, model, articles, len(history), features)
    spelt = [_slot_words(text, texts, number) for number in range(len(history))]

    reasons = []
    for place, (row, article) in enumerate(zip(listed, articles[len(history) :], strict=True)):
        clicks = [
            Click(read["article_id"], read["title"], float(part), _strongest(words, by_slot))
            for read, part, words, by_slot in zip(
                articles, parts.clicks[place], spelt, parts.words[place], strict=False
            )
        ]
        popularity = row["score"] if row["source"] == "popular" else float(parts.popularity[place])
        edits = row["score"] - popularity - sum(click.part for click in clicks)
        clicks.sort(key=lambda click: -click.part)
        reasons.append(
            Reason(
                row["rank"],
                row["article_id"],
                article["title"],
                article["category"],
                row["score"],
                popularity,
                edits,
                clicks,
            )
        )
    read = [
        {name: a[name] for name in ("article_id", "title", "category")}
        for a in articles[: len(history)]
    ]
    return Explanation(
        user_id, as_of, variant, listed[0]["model_version"], listed[0]["source"], read, reasons
    )


def _articles(lookup: Lookup, ids: list[str]) -> list[Row]:
    found = {row["article_id"]: row for row in lookup.rows("articles", article_id=ids)}
    mentioned = [e["id"] for row in found.values() for e in row["entities"] or [] if e["id"]]
    described = {
        r["entity_id"]: r["description"] for r in lookup.rows("entities", entity_id=mentioned)
    }
    for row in found.values():
        row["entities"] = [described.get(e["id"]) or e["label"] for e in row["entities"] or []]
    return [found[article_id] for article_id in ids]


def _split(
    lookup: Lookup, model: Model, articles: list[Row], clicks: int, features: NDArray[np.float32]
) -> Parts:
    keys = [text_key(article) for article in articles]
    kept = {
        row["text_key"]: row
        for row in lookup.rows("article_tokens", text_model=model.text.name, text_key=keys)
    }
    if all(key in kept for key in keys):
        tokens = np.array([kept[key]["tokens"] for key in keys], np.int32)
        sentences = np.stack([np.frombuffer(kept[key]["sentence"], np.float16) for key in keys])
    else:  # edited, and not scored since
        text, texts = load_text(model.text), genre_texts(articles)
        tokens, sentences = text.tokens(texts), text.sentences(texts)
    network = load_model(model.folder).cpu()
    ranker = Ranker(
        network,
        Catalogue(tokens, sentences, Timeline.empty(len(tokens))),
        summarize(network, tokens),
    )
    return split_scores(ranker, np.arange(clicks), np.arange(clicks, len(articles)), features)


def _slot_words(text: TextModel, texts: Texts, article: int) -> list[str]:
    """For each token slot of an article, the whole word that its token is part of."""
    words = []
    for genre, length in zip(GENRES, text.card["lengths"], strict=True):
        source = texts[genre][article]
        (encoding,) = text.encodings([source])
        spans = [encoding.word_to_chars(word or 0) or (0, 0) for word in encoding.word_ids[:length]]
        words += [source[start:end].strip(" .,:;!?\"'()").lower() for start, end in spans] + [
            ""
        ] * (length - len(spans))
    return words


def _strongest(words: list[str], parts: NDArray[np.float32]) -> dict[str, float]:
    by_word: dict[str, float] = defaultdict(float)
    for word, part in zip(words, parts.tolist(), strict=True):
        if any(letter.isalnum() for letter in word):
            by_word[word] += part
    ranked = sorted(by_word.items(), key=lambda item: -item[1])[:WORDS_PER_CLICK]
    return {word: part for word, part in ranked if part > max(0, ranked[0][1] * WEAKEST_WORD)}
