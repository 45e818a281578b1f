"""Every Delta table: its columns, their types, and the comments that analysts see."""

from typing import NamedTuple

Columns = dict[str, tuple[str, str]]  # name: (type, comment)


class Schema(NamedTuple):
    comment: str
    columns: Columns
    partitions: tuple[str, ...] = ()
    ranged: tuple[str, ...] = ()  # the only columns whose ranges Delta records; by default, all

    @property
    def ddl(self) -> str:
        return ", ".join(f"`{name}`: {kind}" for name, (kind, _) in self.columns.items())


USER = {"user_id": ("string", "The user, as the source spelt the id")}
ARTICLE = {"article_id": ("string", "The article, as the source spelt the id")}
AS_OF = {"as_of": ("timestamp", "The cut-off: only events strictly before it were used")}
VARIANT = {"variant": ("string", "main, or the name of an A/B arm")}
CUTOFF = AS_OF | {"as_of_date": ("date", "The date of the cut-off, in UTC")} | VARIANT
VERSION = {"model_version": ("string", "The version in the MLflow model registry")}
MODEL = VERSION | {"run_id": ("string", "The MLflow run that trained the model")}
SOURCE = {"source": ("string", "model, or popular for a user with no usable history")}
JOB = {"job_id": ("string", "One call of a command")}
OWNER = {"model": ("string", "The folder of the model, under models/ in the workspace")}
TEXT_KEY = {"text_key": ("bigint", "A hash of the text of an article")}
BY_DAY = ("as_of_date", "variant")

TABLES = {
    "articles": Schema(
        "One row for each article, with its latest text",
        ARTICLE
        | {
            "category": ("string", "The section"),
            "subcategory": ("string", "The subsection"),
            "topics": ("array<string>", "Further topic labels"),
            "title": ("string", "The headline"),
            "abstract": ("string", "The summary or subtitle"),
            "entities": ("array<struct<id:string,label:string>>", "People, places and the like"),
            "url": ("string", "Where to read it"),
            "published_at": ("timestamp", "It is not recommended before this"),
            "updated_at": ("timestamp", "When the source last edited it"),
            "withdrawn_at": ("timestamp", "It is not recommended from this time on"),
            "withdrawn": ("boolean", "True without withdrawn_at: never recommended; false: live"),
        },
    ),
    "entities": Schema(
        "Descriptions, which the model reads in place of entity labels",
        {
            "entity_id": ("string", "The id in articles.entities"),
            "description": ("string", "What the entity is"),
        },
    ),
    "impressions": Schema(
        "One row each time that articles were shown to a user",
        {"impression_id": ("string", "From the source; unique only with user_id and shown_at")}
        | USER
        | {
            "shown_at": ("timestamp", "When they were shown"),
            "shown": ("array<string>", "The article ids, in the order given"),
            "clicked": ("array<string>", "Those that were clicked; null if the log has no labels"),
        },
    ),
    "clicks": Schema(
        "One row for each time that a user read an article, where the log gives the time",
        USER
        | ARTICLE
        | {
            "origin": ("string", "impression, or history for a read that the log only lists"),
            "clicked_at": ("timestamp", "When; for an impression's click, when it was shown"),
            "position": ("int", "The order among reads that have the same time"),
        },
        ranged=("user_id", "clicked_at"),
    ),
    "undated_reads": Schema(
        "What a log lists as read, without times: a row for each impression that lists more",
        USER
        | {
            "listed_at": ("timestamp", "The time of that impression"),
            "position": ("int", "The order among rows that have the same time"),
            "article_ids": ("array<string>", "Those that were not listed before, oldest first"),
        },
        ranged=("user_id", "listed_at"),
    ),
    "candidates": Schema(
        "Articles that the source names as candidates",
        {"user_id": ("string", "Null: a candidate for everyone")}
        | ARTICLE
        | {
            "valid_from": ("timestamp", "The first cut-off that it applies to; null: any"),
            "valid_to": ("timestamp", "The first cut-off that it no longer applies to; null: none"),
        },
    ),
    "rejects": Schema(
        "Input rows that could not be used",
        {
            "kind": ("string", "The table that the row was meant for"),
            "file": ("string", "The file or table that it came from"),
            "reason": ("string", "What is wrong with it"),
            "raw": ("string", "Its first 1,000 characters"),
        },
    ),
    "erased": Schema(
        "Users who were erased, so that a later ingest leaves them out",
        {"user_hash": ("string", "SHA-256 of the user id")},
    ),
    "article_tokens": Schema(
        "Cache: each article text, tokenized and embedded once for each text model",
        {"text_model": ("string", "The folder of the text model, under text/ in the workspace")}
        | TEXT_KEY
        | {
            "tokens": ("array<int>", "Token ids, genre after genre, 0 for padding"),
            "sentence": ("binary", "The sentence vector, as float16"),
        },
        ("text_model",),
    ),
    "article_vectors": Schema(
        "Cache: each article text, encoded once for each model",
        OWNER | TEXT_KEY | {"summary": ("binary", "The news vector and digest, as float32")},
        ("model",),
    ),
    "user_vectors": Schema(
        "Cache: user vectors, so that only changed histories are encoded again",
        OWNER
        | USER
        | {
            "history_key": ("bigint", "A hash of the articles in the history and their texts"),
            "vector": ("binary", "The user vector, as float32"),
        },
        ("model",),
    ),
    "recommendations": Schema(
        "Ranked lists: one row for each cut-off, variant, user and rank",
        CUTOFF
        | USER
        | ARTICLE
        | {
            "rank": ("int", "From 1; ties in score are broken by article_id"),
            "score": ("float", "Higher is better; comparable within one list only"),
        }
        | SOURCE
        | MODEL,
        BY_DAY,
        ("as_of", "user_id"),
    ),
    "histories": Schema(
        "The history that each list was made from",
        CUTOFF | USER | {"history": ("array<string>", "Clicked article ids, newest first")},
        BY_DAY,
    ),
    "pools": Schema(
        "The candidates of each cut-off",
        CUTOFF
        | ARTICLE
        | {
            "shared": ("boolean", "False if it was a candidate only for users it is listed for"),
            "views_24h": ("bigint", "Times shown in the day before the cut-off"),
            "clicks_24h": ("bigint", "Times clicked in the day before the cut-off"),
            "statistics": ("array<float>", "The statistics and audience that the model read"),
            "fallback_rank": ("int", "Its rank in the list for unknown readers, if it has one"),
            "fallback_score": ("float", "Its score in that list"),
        },
        BY_DAY,
    ),
    "serving": Schema(
        "The published list of each user, as one row",
        VARIANT
        | {
            "user_id": ("string", "The user; null marks the list for readers never seen"),
            "article_ids": ("array<string>", "Best first"),
            "scores": ("array<float>", "In the same order"),
        }
        | AS_OF
        | SOURCE
        | VERSION,
        ("variant",),
    ),
    "runs": Schema(
        "One row for each command, and one for each cut-off that a command scored",
        JOB
        | {
            "command": ("string", "The fum command"),
            "started_at": ("timestamp", "By the clock of the machine"),
            "seconds": ("double", "From the start of the command to this row"),
            "outcome": ("string", "succeeded, failed, rejected (a model) or expired (lists)"),
            "message": ("string", "Why, unless it succeeded"),
            "input_versions": ("map<string,bigint>", "The Delta version of each table read"),
            "counts": ("map<string,bigint>", "Rows, users and the like"),
            "as_of": ("timestamp", "The cut-off; null in the row of a whole command"),
            "valid_until": ("timestamp", "When the next cut-off was due"),
        }
        | VARIANT
        | VERSION
        | {
            "model": OWNER["model"],
            "settings": ("string", "The settings that shaped the lists, as JSON"),
            "model_overlaps": ("boolean", "The model was trained on events after the cut-off"),
            "outdated": ("boolean", "Events from before the cut-off have arrived since"),
        },
    ),
    "metrics": Schema(
        "What evaluate and backtest measured; measuring the same thing again replaces it",
        {"command": ("string", "evaluate or backtest")}
        | {"variant": ("string", "The variant of a backtest")}
        | {"model_version": ("string", "Null if several models wrote the lists")}
        | {
            "period_start": ("timestamp", "The first time measured"),
            "period_end": ("timestamp", "The first time not measured"),
            "dimension": ("string", "all, cutoff, history_length, category or rule"),
            "segment": ("string", "The value of that dimension"),
            "metric": ("string", "For example auc or recall10"),
            "value": ("double", "The figure"),
        },
    ),
}

LATEST_LISTS = Schema(
    "The published lists, one row for each rank, with titles and categories",
    AS_OF
    | VARIANT
    | USER
    | {"rank": TABLES["recommendations"].columns["rank"]}
    | ARTICLE
    | {name: TABLES["articles"].columns[name] for name in ("title", "category")}
    | {"score": TABLES["recommendations"].columns["score"]}
    | SOURCE
    | VERSION,
)
