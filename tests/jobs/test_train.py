import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from jobs.evaluate import evaluate
from jobs.experiment import experiment
from jobs.ingest import ingest
from jobs.job import Job
from jobs.score import score
from jobs.train import train
from jobs.upkeep import rollback
from pipelines.errors import FumError
from pipelines.times import parse_time
from tests.driving import LAST_DAY, NOON, QUICK, lists, table, write


def test_a_run_records_what_made_the_model(trained):
    model, client = trained.registry.champion(), trained.registry.client
    run = client.get_run(model.run_id).data
    assert (run.params["train.epochs"], run.params["input_versions.impressions"]) == ("2", "1")
    assert 0 < run.metrics["validation_auc"] < 1
    assert len(client.get_metric_history(model.run_id, "loss")) > 2
    assert len(run.tags["mlflow.source.git.commit"]) == 40
    assert parse_time("2024-03-03") < model.fit_until < model.until == parse_time(LAST_DAY)


def test_mlflow_loads_the_model_with_its_own_code_and_ranks(trained, tmp_path):
    script = """
import json, sys, mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/fum@champion")
offered = [{"article_id": "a", "title": "A comet"}, {"article_id": "b", "title": "Unheard-of words"}]
histories = [[{"article_id": "h", "title": "New telescope"}], []]
ranked = model.predict(pandas.DataFrame({"history": histories, "candidates": [offered] * 2}))
print(json.dumps([sys.modules["fum_model"].__file__, ranked.to_dict("records")]))
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script, trained.registry.uri], cwd=tmp_path
    )
    code, (reader, stranger) = json.loads(output)
    assert "/code/fum_model/" in code
    assert reader["scores"][0] > reader["scores"][1]
    assert sorted(reader["article_ids"]) == stranger["article_ids"] == ["a", "b"]


def test_the_registered_model_requires_what_its_code_imports(trained):
    registry = trained.registry
    source = registry.client.get_model_version_download_uri("fum", "1")
    folder = Path(registry.mlflow.artifacts.download_artifacts(source, tracking_uri=registry.uri))
    code = "\n".join(file.read_text() for file in folder.rglob("*.py"))
    imported = set(re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE))
    required = set(re.findall(r"(\w+)==", (folder / "requirements.txt").read_text()))
    assert imported - sys.stdlib_module_names - required == {"fum_model", "llvmlite"}  # Numba's


def test_only_a_model_that_is_no_worse_is_promoted_and_it_can_be_rolled_back(job):
    warm = job.changed(
        {"train.warm_start": True, "train.learning_rate": 1e-9, "train.head_learning_rate": 1e-9}
    )
    same = train(warm, NOON)
    assert same["promoted"]
    assert same["validation_auc"] == pytest.approx(same["champion_auc"], abs=1e-6)
    assert same["validation_recall10"] == pytest.approx(same["champion_recall10"], abs=1e-6)
    assert [job.model(None, parse_time(t)).version for t in (LAST_DAY, NOON)] == ["1", "2"]

    # Two epochs leave the champion near chance, so first a well-trained model takes its place.
    good = train(
        job.changed(
            {"train.epochs": 30, "train.learning_rate": 0.003, "promotion.recall_tolerance": 1}
        ),
        NOON,
    )
    assert good["promoted"]
    blind = train(job.changed({"model.coarse": "none", "model.fine": "none"}), NOON)
    assert not blind["promoted"]
    assert "the champion's" in table(job, "runs").query("outcome == 'rejected'").message.item()
    assert rollback(job, "model") == {"model_version": "2", "rolled_back": "3"}
    assert rollback(job, "model") == {"model_version": "1", "rolled_back": "2"}
    assert job.model(None, parse_time(NOON)).version == job.registry.champion().version == "1"


def test_a_loss_that_is_not_finite_fails_the_job(job):
    with pytest.raises(FumError, match="the loss is"):
        train(job.changed({"train.learning_rate": 1e30}), LAST_DAY)
    assert [version.version for version in job.registry.versions()] == [1]
    assert "failed" in set(table(job, "runs").outcome)


def test_a_missing_text_model_is_reported_before_any_tensor_is_built(job, tmp_path):
    before = job.workspace.tensors.children()
    with pytest.raises(FumError, match="is not a GloVe file"):
        train(job.changed({"text.model": str(tmp_path / "glove.txt")}), LAST_DAY)
    assert job.workspace.tensors.children() == before


def test_predictions_cover_unlabelled_impressions_and_unknown_articles(job, tmp_path):
    rows = (
        "10\treader-1\t3/5/2024 1:00:00 AM\t\tnowhere space-d4n2 money-d4n3\n"
        "9\tstranger\t3/5/2024 2:00:00 AM\t\tspace-d4n2-1 space-d4n2-1 nowhere-0 money-d4n3-0\n"
        "8\treader-2\t3/5/2024 3:00:00 AM\t\tspace-d4n2-0 money-d4n3-0\n"
    )
    ingest(job, write(tmp_path / "test", behaviors_tsv=rows))
    result = evaluate(job, "2024-03-05", "2024-03-06", predictions=str(tmp_path / "out.txt"))
    ranks = {
        line.split()[0]: json.loads(line.split()[1])
        for line in (tmp_path / "out.txt").read_text().splitlines()
    }
    assert list(ranks) == ["8", "9", "10"]
    assert (sorted(ranks["10"]), ranks["10"][0], ranks["9"][2]) == ([1, 2, 3], 3, 4)
    assert (result["impressions"], result["unscored"], result["auc"]) == (1, 2, ranks["9"][3] == 3)
    assert table(job, "metrics").query("metric == 'auc'").value.item() == result["auc"]
    with pytest.raises(FumError, match="has seen data until"):
        evaluate(job, "2024-03-03", "2024-03-06", model="champion")


def test_a_site_with_only_clicks_trains_the_paper_preset(spark, tmp_path):
    """The newest reader has clicked only an unknown article, so gets the most-clicked list."""
    clicks = [(f"u{n % 5}", f"a{n % 7 % 4}", f"2024-03-01 {n:02}:00") for n in range(20)]
    frame = pd.DataFrame(
        [*clicks, ("new", "gone", "2024-03-01 20:00")],
        columns=["user_id", "article_id", "clicked_at"],
    )
    articles = "article_id,title\n" + "".join(f"a{n},Story number {n}\n" for n in range(4))
    job = Job(tmp_path / "workspace", "paper", overrides=QUICK)
    ingest(job, write(tmp_path / "in", clicks_csv=frame.to_csv(index=False), articles_csv=articles))
    assert train(job, "2024-03-02")["promoted"]
    losses = (job.registry.champion().folder / "training.json").read_json()["losses"]
    assert min(losses) > 0
    score(job, "2024-03-02")
    popular = lists(job).query("source == 'popular'")
    assert list(popular.user_id.unique()) == ["new"]
    assert (
        dict(popular[["article_id", "score"]].values)
        == frame.article_id[:20].value_counts().to_dict()
    )


def test_an_experiment_compares_models_and_promotes_none(job):
    result = experiment(job, LAST_DAY, "2024-03-05", ["nrms", "statistics"], seeds=2)
    nrms, statistics = result["models"]
    assert statistics["difference"] == pytest.approx(statistics["auc"] - nrms["auc"])
    assert (nrms["p"], 0 <= statistics["p"] <= 1, nrms["auc_sd"] > 0) == (None, True, True)
    assert job.registry.champion().version == "1"
    assert len(list(job.registry.versions(verdict="experiment"))) == 4
