from pathlib import Path

from pipelines.tables import collect


def test_a_table_whose_creation_was_killed_is_created_again(store):
    tables = store.tables
    Path(store.workspace.tables.url, "erased/_delta_log").mkdir(parents=True)
    assert tables.merge("erased", tables.frame("erased", [{"user_hash": "a"}]), ["user_hash"]) == 1


def test_text_in_a_statement_stays_text(store):
    tables, text = store.tables, "x' OR '1'='1 \\ ${spark.master} {}"
    tables.append("erased", tables.frame("erased", [{"user_hash": text}, {"user_hash": "other"}]))
    tables.run("erased", "DELETE FROM {} WHERE user_hash = {}", text)
    assert collect(tables.read("erased")) == [{"user_hash": "other"}]
