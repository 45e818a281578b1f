"""Generates a small news log in MIND's layout, with interests planted in it.

Each subject shows in one genre only, so a model can learn it only by reading that genre.
"""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

START = datetime(2024, 3, 1, tzinfo=UTC)
DAYS, SHOWN = 4, 8
SUBJECTS = {
    "title": {
        "football": ("striker", "goalkeeper", "referee", "derby"),
        "baking": ("sourdough", "pastry", "bakery", "croissant"),
        "space": ("telescope", "comet", "rocket", "eclipse"),
        "money": ("mortgage", "pension", "inflation", "savings"),
    },
    "abstract": {
        "gardening": ("tulips", "compost", "seedlings", "greenhouses"),
        "railways": ("trains", "platforms", "timetables", "locomotives"),
    },
    "entities": {
        "music": ("orchestra", "choir", "quartet", "opera"),
        "sailing": ("marina", "regatta", "boatyard", "yacht"),
    },
}
GENRE_OF = {subject: genre for genre, subjects in SUBJECTS.items() for subject in subjects}
PLACES = ("the harbour district", "the old town", "the valley", "the north side", "the coast")
HEADLINES = (
    "{Thing} is the talk of {place}",
    "Five things to know about the {thing} in {place}",
    "Why the {thing} matters to {place}",
    "New {thing} surprises {place}",
    "The {thing} that divided {place}",
)
NEUTRAL = ("plan", "decision", "meeting", "report", "proposal", "survey")


class Article(NamedTuple):
    id: str
    subject: str
    day: int  # -1: before the log


def write_log(
    folder: Path,
    users: int = 400,
    articles_a_day: int = 160,
    shuffle_training_labels: bool = False,
) -> None:
    """`news.tsv`, `behaviors.tsv` and `entities.csv`. Ids start with their article's subject."""
    rng, subjects = random.Random(0), list(GENRE_OF)
    articles = [
        Article(f"{subjects[n % len(subjects)]}-d{day + 1}n{n}", subjects[n % len(subjects)], day)
        for day in range(-1, DAYS)
        for n in range(articles_a_day)
    ]
    news, entities = zip(*(_news_row(rng, a, n) for n, a in enumerate(articles)), strict=True)
    rows = [
        row
        for user in range(users)
        for row in _visits(rng, user, articles, shuffle_training_labels)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "news.tsv").write_text("".join(news), "utf8")
    (folder / "entities.csv").write_text("entity_id,description\n" + "".join(entities), "utf8")
    lines = (f"{number}\t{row}\n" for number, row in enumerate(rows, 1))
    (folder / "behaviors.tsv").write_text("".join(lines), "utf8")


def _news_row(rng: random.Random, article: Article, number: int) -> tuple[str, str]:
    def word(genre: str) -> str:
        return rng.choice(SUBJECTS[genre].get(article.subject, NEUTRAL))

    thing, place = word("title"), rng.choice(PLACES)
    title = rng.choice(HEADLINES).format(thing=thing, Thing=thing.capitalize(), place=place)
    abstract = f"Residents talk about {word('abstract')} and {word('abstract')} this week."
    entity = json.dumps([{"Label": "Local society", "WikidataId": f"Q{number}"}])
    fields = (
        article.id,
        rng.choice(("local", "region", "weekend")),
        "",
        title,
        abstract,
        "",
        entity,
        "[]",
    )
    return "\t".join(fields) + "\n", f"Q{number},a local {word('entities')} society\n"


def _visits(rng: random.Random, user: int, articles: list[Article], shuffle: bool) -> list[str]:
    likes = (
        rng.sample(list(GENRE_OF), 2) if user else ["space", "baking"]
    )  # the demo shows this one
    older = [a.id for a in articles if a.day < 0 and a.subject in likes]
    history = " ".join(rng.sample(older, rng.randint(4, 10)) if user % 25 < 24 else [])
    rows = []
    for day in range(DAYS):
        offered = [a for a in articles if a.day == day]
        clicked = rng.choice([a for a in offered if a.subject in likes or rng.random() < 0.02])
        shown = [
            clicked,
            *rng.sample([a for a in offered if a.subject not in likes and a != clicked], SHOWN - 1),
        ]
        rng.shuffle(shown)
        if shuffle and day < DAYS - 1:
            clicked = rng.choice(shown)
        items = " ".join(f"{a.id}-{int(a == clicked)}" for a in shown)
        at = START + timedelta(days=day, seconds=rng.randrange(86_400))
        rows.append(f"reader-{user}\t{at:%m/%d/%Y %I:%M:%S %p}\t{history}\t{items}")
    return rows
