from collections import Counter

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from fum_model import topk


@pytest.fixture
def shortlisted(monkeypatch):
    monkeypatch.setattr(topk, "LIBRARY", True)
    monkeypatch.setattr(topk, "SHORTLISTED_FROM", 0)
    monkeypatch.setattr("fum_model.hardware._COMPILED_FROM", 0)
    monkeypatch.setattr("fum_model.kernels.running.WORK_FOR_A_THREAD", 1)


def top_of(users, vectors, k):
    every, nothing = torch.arange(len(vectors)), torch.zeros(2, 0).long()
    return topk.Pool(every, vectors, every, None).top(users, k, nothing, nothing)


@pytest.mark.usefixtures("shortlisted")
@pytest.mark.parametrize("width", [2, 33, 401])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_shortlists_hold_the_best_where_rounding_changes_the_order(width, scale):
    """Sixty leaders differ by less than 16 bits can tell, and columns differ greatly in size."""
    torch.manual_seed(width)
    sizes = 10 ** torch.linspace(-3, 3, width) * scale
    vectors, lead = torch.rand(2000, width) - 0.5, torch.randn(width).sign()
    vectors[torch.randperm(2000)[:60]] = lead + 3e-5 * torch.randn(60, width)
    users, vectors = (lead + 0.2 * torch.randn(23, width)) / sizes, vectors * sizes
    exact = users.double() @ vectors.double().T
    found, best = top_of(users, vectors, 10), exact.topk(10).values
    spread = (exact.topk(60).values[:, -1:] - best[:, :1]).abs()
    assert ((exact.gather(1, found.articles) - best).abs() < spread / 10).all()
    assert_close(found.scores, best.float())


@pytest.mark.usefixtures("shortlisted")
def test_users_with_too_many_ties_for_a_shortlist_still_get_the_first_unread():
    torch.manual_seed(0)
    every, users, vectors = torch.arange(900), torch.randn(4, 8), torch.randn(900, 8)
    users[[1, 3]] = 0
    read = torch.tensor([[0, 1, 2, 3], [2, 0, 3, 1]])
    found = topk.Pool(every, vectors, every, None).top(users, 3, read, read[:, :0])
    scores = (users @ vectors.T).index_put(tuple(read), torch.tensor(-torch.inf))
    assert found.articles[[1, 3]].tolist() == [[1, 2, 3], [0, 2, 3]]
    assert found.articles[[0, 2]].tolist() == scores[[0, 2]].topk(3).indices.tolist()


@pytest.mark.usefixtures("shortlisted")
@pytest.mark.parametrize("broken", [torch.nan, torch.inf])
def test_shortlists_do_not_hide_scores_that_are_not_finite(broken):
    torch.manual_seed(0)
    users, vectors = torch.rand(3, 8), torch.rand(900, 8)
    users[1, 2] = broken
    assert top_of(users, vectors, 3).scores.isfinite().all(1).tolist() == [True, False, True]
    vectors[500, 0] = broken
    assert not top_of(users, vectors, 3).scores.isfinite().all(1).any()


@pytest.mark.parametrize("seed", range(80))
def test_blocks_give_what_sorting_everything_gives(seed, monkeypatch, request):
    """Whole-number vectors make ties common."""
    if seed >= 40:
        request.getfixturevalue("shortlisted")
    rng = np.random.default_rng(seed)
    size, k, cap = rng.choice([3, 60, 1500]), rng.integers(1, 12), [None, 2][seed % 2]
    monkeypatch.setattr(topk, "BLOCK", int(rng.choice([40, 700])))
    spread = rng.choice([2, 50])
    users, vectors = (
        torch.tensor(rng.integers(-spread, spread, (n, 4))).float() for n in (5, size)
    )
    categories, shared = rng.integers(3, size=size), rng.random(size) < 0.8
    read = rng.random((5, size)) < 0.2
    listed = (rng.random((5, size)) < 0.3) & ~shared & ~read

    pool = topk.Pool(torch.tensor(np.flatnonzero(shared)), vectors, torch.tensor(categories), cap)
    found = pool.top(users, k, torch.tensor(read).nonzero().T, torch.tensor(listed).nonzero().T)

    for user, scores in enumerate((users @ vectors.T).tolist()):
        allowed, taken, expected = (
            np.flatnonzero((shared | listed[user]) & ~read[user]),
            Counter(),
            [],
        )
        for _, article in sorted((-scores[a], a) for a in allowed):
            taken[categories[article]] += 1
            if not cap or taken[categories[article]] <= cap:
                expected.append(article)
        real = found.scores[user] > -torch.inf
        assert found.articles[user][real].tolist() == expected[:k]
        assert found.scores[user][real].tolist() == [scores[a] for a in expected[:k]]
