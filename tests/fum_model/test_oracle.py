import numpy as np
import pytest
import torch

from fum_model.config import FitConfig
from fum_model.objective import Objective
from tests.fum_model import oracle
from tests.fum_model.made_up import (
    PAPER_SHAPE,
    PAPER_SIZES,
    PLAIN,
    catalogue_of,
    examples_of,
    model_of,
    ranker_of,
)


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: p.grad.clone() for name, p in model.named_parameters()}


def check_against_oracle(model, rng, count):
    catalogue, batch = catalogue_of(rng, model.shape), examples_of(rng, count, model.shape)
    tokens = torch.tensor(catalogue.tokens)
    ranker = ranker_of(model, catalogue)
    recent = batch["history"][:, : model.shape.history]
    with torch.no_grad():
        users = [oracle.user_vector(model, tokens[h[h >= 0]]) for h in recent]
        news = [oracle.news_vector(model, article) for article in tokens]
    close(ranker.users(batch["history"]), torch.stack(users))
    close(ranker.summaries[:, : model.width], torch.stack(news))

    rows = zip(recent, batch["clicked"], batch["skipped"], strict=True)
    expected = torch.stack([oracle.bpr_loss(model, tokens, *row) for row in rows])
    actual = Objective(model, catalogue, model.describe(catalogue), FitConfig(loss="bpr"), count)(
        batch
    )
    close(actual, expected)
    expected_gradients = gradients(model, expected.sum())
    assert all(gradient.any() for gradient in expected_gradients.values())
    close(gradients(model, actual.sum()), expected_gradients)


@pytest.mark.parametrize("fine", ["fastformer", "longformer", "poolingformer"])
@pytest.mark.parametrize("seed", range(5))
def test_outputs_and_gradients_equal_the_dense_equations(seed, fine):
    model = model_of(seed, fine=fine, **PLAIN | {"share_words": seed % 2 == 1})
    check_against_oracle(model, np.random.default_rng(seed), 9)


@pytest.mark.parametrize("compiled_from", [1, 2**62])
def test_they_do_at_the_papers_sizes_too(compiled_from, monkeypatch):
    monkeypatch.setattr("fum_model.hardware._COMPILED_FROM", compiled_from)
    check_against_oracle(
        model_of(0, PAPER_SHAPE, **PLAIN, **PAPER_SIZES), np.random.default_rng(1), 5
    )


def test_the_convolution_equals_a_dense_one():
    model = model_of(news="convolution", genres=["title"], **PLAIN)
    tokens = torch.tensor(catalogue_of(np.random.default_rng(0)).tokens)
    layer = model.news.texts[0]
    kernel = layer.kernel.weight.view(3, model.width, -1).permute(1, 2, 0)
    for article, actual in zip(tokens, model.encode_news(model.words(tokens)), strict=True):
        words = dict(oracle.texts(model, article)).get(1)
        if words is not None:
            mixed = torch.nn.functional.conv1d(words.T, kernel, layer.bias, padding=1).T.relu()
            close(actual, oracle.att(layer.pool, mixed))


def test_bf16_stays_close_to_float32():
    rng = np.random.default_rng(0)
    model, catalogue, batch = model_of(), catalogue_of(rng), examples_of(rng, 9)
    objective = Objective(model, catalogue, model.describe(catalogue), FitConfig(), 9)
    with torch.autocast("cpu", torch.bfloat16):
        rough = objective(batch)
    rough.sum().backward()
    torch.testing.assert_close(rough, objective(batch), atol=0.1, rtol=0.05)
