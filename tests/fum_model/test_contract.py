"""What every model, FUM or baseline, must do."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from fum_model import storage
from fum_model.config import FitConfig
from fum_model.explain import split_scores
from fum_model.timeline import FEATURES
from fum_model.training import Course, fit
from jobs.experiment import MODELS
from tests.fum_model.made_up import ARTICLES, catalogue_of, examples_of, model_of, ranker_of

EVERY = np.arange(ARTICLES)


@pytest.fixture(params=MODELS)
def model(request):
    return model_of(**MODELS[request.param])


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def scores(ranker, histories):
    lengths = np.full(len(histories), ARTICLES)
    as_of = np.full(len(histories), 5 * 3_600_000_000)
    return ranker.rerank(histories, as_of, np.tile(EVERY, len(histories)), lengths).reshape(
        -1, ARTICLES
    )


def test_a_user_does_not_depend_on_who_shares_the_batch(model, rng):
    ranker, histories = ranker_of(model, catalogue_of(rng)), examples_of(rng, 40)["history"]
    alone = torch.cat([ranker.users(history[None]) for history in histories])
    torch.testing.assert_close(ranker.users(histories), alone, atol=1e-5, rtol=1e-5)


def test_an_empty_history_and_one_without_text_score_alike_and_finitely(model, rng):
    empty, without_text = scores(
        ranker_of(model, catalogue_of(rng)), examples_of(rng, 2)["history"]
    )
    assert np.isfinite(empty).all()
    np.testing.assert_allclose(empty[1:], without_text[1:], atol=1e-6)


def test_users_articles_and_words_that_training_never_saw_still_score(model, rng):
    seen, examples = catalogue_of(rng), examples_of(rng, 20)
    seen.tokens = np.where(seen.tokens > 0, seen.tokens % 10 + 1, 0)
    unseen_words = model.words.weight[11:40].clone()
    fit(model, Course(seen, lambda seed: [examples], 20, 10**12), FitConfig(epochs=1))
    assert torch.equal(model.words.weight[11:40], unseen_words)
    new = scores(ranker_of(model, catalogue_of(rng)), examples_of(rng, 8)["history"])
    assert np.isfinite(new).all()
    assert len(np.unique(new[-1])) > 10


def test_a_saved_model_scores_the_same(model, rng, tmp_path):
    catalogue, histories = catalogue_of(rng), examples_of(rng, 8)["history"]
    storage.save(model, tmp_path)
    loaded = storage.load(tmp_path)
    np.testing.assert_allclose(
        *(scores(ranker_of(m, catalogue), histories) for m in (model, loaded)), atol=1e-6
    )


def test_a_version_whose_statistics_read_counts_alone_scores_as_it_did(rng, tmp_path):
    model, catalogue, histories = model_of(), catalogue_of(rng), examples_of(rng, 8)["history"]
    storage.save(model, tmp_path)
    weights = load_file(tmp_path / "weights.safetensors")
    for name in ("statistics.mean", "statistics.deviation", "statistics.appeal.0.weight"):
        weights[name] = weights[name][..., :FEATURES].contiguous()
    save_file(weights, tmp_path / "weights.safetensors")
    model.statistics.appeal[0].weight.data[:, FEATURES:] = 0
    np.testing.assert_allclose(
        *(scores(ranker_of(m, catalogue), histories) for m in (model, storage.load(tmp_path))),
        atol=1e-6,
    )


def test_the_parts_of_a_score_add_up_to_it(model, rng):
    ranker = ranker_of(model, catalogue_of(rng))
    features = ranker.frozen.features(EVERY, 10**10)
    for row in examples_of(rng, 8)["history"]:
        parts = split_scores(ranker, row[row >= 0], EVERY, features)
        whole = ranker.articles(EVERY, features, pool=True) @ ranker.users(row[None])[0]
        np.testing.assert_allclose(parts.clicks.sum(1) + parts.popularity, whole, atol=1e-4)
