from dataclasses import replace

import numpy as np
import torch

from fum_model.audience import Readers
from fum_model.calibration import calibrate
from fum_model.catalogue import Catalogue
from fum_model.timeline import HOUR, Timeline
from tests.fum_model.made_up import SHAPE, catalogue_of, examples_of, model_of, ranker_of

NO_WORDS = {"coarse": "none", "fine": "none", "statistics": False}


def similarity_of(catalogue, histories):
    model = model_of(**NO_WORDS)
    model.similarity.prior.data.zero_()
    calibrate(model, catalogue, [{"reader": np.arange(len(histories)), "history": histories}])
    ranker, every = ranker_of(model, catalogue), np.arange(len(catalogue.tokens))
    return (ranker.users(histories) @ ranker.articles(every, np.zeros((1, 0)), pool=True).T).numpy()


def test_it_finds_the_topic_that_readers_keep_to_among_stronger_noise():
    rng, side = np.random.default_rng(0), np.arange(400) % 2
    tokens = np.zeros((400, sum(SHAPE.lengths)), np.int32)
    tokens[:, 0], tokens[:, 1] = 1 + side, rng.integers(3, 9, 400)
    sentences = rng.normal(size=(400, SHAPE.sentence_width)).astype(np.float16)
    histories = 2 * rng.integers(200, size=(400, SHAPE.long_history)) + side[:, None]
    scores = similarity_of(Catalogue(tokens, sentences, Timeline.empty(400)), histories)
    same = side[:, None] == side
    assert np.quantile(scores[same], 0.01) > np.quantile(scores[~same], 0.99)


def test_with_almost_no_reads_an_article_is_still_most_like_itself():
    rng = np.random.default_rng(0)
    catalogue, histories = catalogue_of(rng), np.arange(1, 9)[:, None]
    assert (similarity_of(catalogue, histories).argmax(1) == histories[:, 0]).mean() > 0.7
    assert np.isfinite(similarity_of(catalogue, np.full((1, 1), -1))).all()


def test_an_article_moves_toward_its_readers_of_the_last_day_only():
    rng, model = np.random.default_rng(0), model_of(coarse="none", fine="none")
    model.similarity.prior.data.zero_()
    catalogue, history = catalogue_of(rng), np.array([[2, 3, 4]])
    catalogue.readers = Readers(np.full(20, 7), np.full(20, 5 * HOUR), history.repeat(20, 0))
    with_readers, without = (
        ranker_of(model, each).rerank(
            history.repeat(4, 0), np.array([4, 5, 28, 29]) * HOUR, np.tile([7, 8], 4), np.full(4, 2)
        )
        for each in (catalogue, replace(catalogue, readers=Readers.none()))
    )
    assert np.sign(with_readers - without).tolist() == [0, 0, 1, 0, 1, 0, 0, 0]


def test_the_statistics_know_an_articles_topic_and_are_scaled_to_what_was_shown():
    rng, model = np.random.default_rng(0), model_of(coarse="none", fine="none")
    catalogue, examples = catalogue_of(rng), examples_of(rng, 50)
    calibrate(model, catalogue, [examples])
    frozen, shown = model.describe(catalogue), np.c_[examples["clicked"], examples["skipped"]]
    features = torch.as_tensor(frozen.features(shown.clip(0), examples["as_of"][:, None]))
    measures = model.measures(frozen.meanings[shown], features)[shown >= 0]
    torch.testing.assert_close(measures.mean(0), model.statistics.mean)

    commonest = model.similarity.topics[0].item()
    has_it = (catalogue.tokens[:, : SHAPE.lengths[0]] == commonest).any(1)
    assert frozen.marks[:, 0].tolist() == has_it.tolist()
    with_marks, without = (
        model.standing(each, torch.as_tensor(shown), features, pool=False)
        for each in (frozen, frozen._replace(marks=torch.zeros_like(frozen.marks)))
    )
    assert torch.equal((with_marks != without).any(2), frozen.marks[shown].any(2))


def test_older_clicks_reach_the_similarity_and_not_fum():
    rng, model = np.random.default_rng(0), model_of()
    ranker, histories = ranker_of(model, catalogue_of(rng)), examples_of(rng, 40)["history"]
    histories = histories[histories[:, SHAPE.history] > 0]
    whole, recent = ranker.users(histories), ranker.users(histories[:, : SHAPE.history])
    torch.testing.assert_close(whole[:, : model.width], recent[:, : model.width])
    assert (whole != recent)[:, model.width :].any(1).all()
