from collections import Counter

import numpy as np
import pytest
import torch

from fum_model import topk


@pytest.mark.parametrize("seed", range(40))
def test_blocks_give_what_sorting_everything_gives(seed, monkeypatch):
    """Whole-number vectors make ties common."""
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
