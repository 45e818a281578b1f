"""The baseline: FUM at the paper's sizes, dense and padded, with nothing shared or cached."""

import statistics
import time
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, scaled_dot_product_attention

LENGTHS, WORD, TAG, HEADS, WIDTH, HIDDEN = (4, 30, 50, 10), 300, 20, 20, 400, 200


def shares(logits: Tensor, real: Tensor, dim: int) -> Tensor:
    return torch.where(real, logits, -1e9).softmax(dim) * real


class Att(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Linear(WIDTH, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1, bias=False))

    def pool(self, x: Tensor, real: Tensor) -> Tensor:
        return (shares(self(x), real.unsqueeze(-1), -2) * x).sum(-2)


class Reader(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.project, self.att = nn.Linear(inputs, 3 * WIDTH, bias=False), Att()

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        q, k, v = (p.unflatten(2, (HEADS, -1)).transpose(1, 2) for p in self.project(x).chunk(3, 2))
        mixed = scaled_dot_product_attention(q, k, v, (~real * -1e9).to(x.dtype)[:, None, None])
        return self.att.pool(mixed.transpose(1, 2).reshape(*real.shape, WIDTH), real)


class Textbook(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        head = WIDTH // HEADS
        self.words = nn.Embedding(vocabulary, WORD)
        self.tags = nn.Parameter(torch.randn(sum(LENGTHS), 2 * TAG))
        self.genres = nn.ModuleList(Reader(WORD) for _ in LENGTHS)
        self.coarse = Reader(WIDTH)
        self.project = nn.Linear(WORD + 2 * TAG, 3 * WIDTH, bias=False)
        self.probes = nn.Parameter(torch.randn(2, HEADS, head) / head)
        self.out = nn.Parameter(torch.randn(HEADS, head, head) / head)
        self.over_genres, self.over_tokens, self.over_clicks = Att(), Att(), Att()

    def news(self, tokens: Tensor) -> Tensor:
        """[users, articles, slots] -> [users, articles, width]"""
        texts = tokens.flatten(0, 1).split(LENGTHS, 1)
        vectors = [read(self.words(t), t != 0) for read, t in zip(self.genres, texts, strict=True)]
        real = torch.stack([text.any(1) for text in texts], 1)
        return self.over_genres.pool(torch.stack(vectors, 1), real).view(*tokens.shape[:2], WIDTH)

    def users(self, tokens: Tensor) -> Tensor:
        real, clicked = tokens != 0, tokens.any(2)
        h = torch.cat([self.words(tokens), self.tags.expand(*tokens.shape, -1)], 3).flatten(1, 2)
        q, k, v = (part.unflatten(2, (HEADS, -1)) for part in self.project(h).chunk(3, 2))

        def pooled(x: Tensor, probe: Tensor) -> Tensor:
            weights = shares((x * probe).sum(3, True), real.view(len(x), -1, 1, 1), 1)
            return (weights * x).sum(1, True)

        key = pooled(pooled(q, self.probes[0]) * k, self.probes[1])
        g = (torch.einsum("uthi,hio->utho", key * v, self.out) + q).reshape(*tokens.shape, WIDTH)
        fine = self.over_clicks.pool(self.over_tokens.pool(g, real), clicked)
        return fine + self.coarse(self.news(tokens), clicked)


def textbook_rates(
    tokens: Tensor, histories: Tensor, batch: int, seconds: float
) -> tuple[float, float]:
    """Users encoded and clicks trained in a second, each by the median batch of `seconds`."""
    model = Textbook(int(tokens.max()) + 1).to(tokens.device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    documents = (tokens[histories[: 13 * batch]] * (histories[: 13 * batch, :, None] >= 0)).long()
    offered = tokens[: 5 * batch].view(batch, 5, -1).long()

    def learn(document: Tensor) -> Tensor:
        optimizer.zero_grad()
        scores = (model.news(offered) @ model.users(document)[..., None])[..., 0]
        (loss := -logsigmoid(scores[:, :1] - scores[:, 1:]).mean()).backward()
        optimizer.step()
        return loss

    def rate(step: Callable[[Tensor], Tensor]) -> float:
        times = [time.perf_counter()]
        while times[-1] - times[0] < seconds:
            for document in documents.split(batch):
                step(document).sum().item()
                times.append(time.perf_counter())
        return batch / statistics.median(b - a for a, b in pairwise(times[1:]))

    return rate(torch.no_grad()(model.users)), rate(learn)
