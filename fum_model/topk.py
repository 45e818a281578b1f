"""The exact top k of a pool for each user, in blocks. Ties go to the lower article number."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from fum_model.hardware import compiled
from fum_model.packing import Segments
from fum_model.products import LIBRARY, product

if TYPE_CHECKING:
    from fum_model.kernels.shortlist import Shortlister

BLOCK = 32_768  # candidates scored at once
GROUP = 5
SHORTLISTED_FROM = 32  # candidates for each place


class Ranked(NamedTuple):
    """Both [users, places]. A place that holds nothing has the score -inf."""

    articles: Tensor
    scores: Tensor


@dataclass
class Block:
    articles: Tensor  # ascending
    vectors: Tensor

    def leaders(self, users: Tensor, k: int, read: Tensor) -> list[Ranked]:
        """Between them, at least each user's k best that are not `read`, in any order."""
        size = len(self.articles)
        column = torch.searchsorted(self.articles, read[1]).clamp_max(size - 1)
        read = torch.stack([read[0], column])[:, self.articles[column] == read[1]]
        if not (LIBRARY and size >= SHORTLISTED_FROM * k and compiled(users, len(users) * size)):
            return [self._in_full(users, k, read)]
        scores, columns, crowded = self._shortlister(users, k, read)
        found = [Ranked(self.articles[columns], scores)]
        if crowded.any():
            places = crowded.cumsum(0) - 1
            theirs = torch.stack([places[read[0]], read[1]])[:, crowded[read[0]]]
            articles, scores = (x[places] for x in self._in_full(users[crowded], k, theirs))
            found.append(Ranked(articles, scores.masked_fill(~crowded[:, None], -torch.inf)))
        return found

    def _in_full(self, users: Tensor, k: int, read: Tensor) -> Ranked:
        scores = product(users, self.vectors)
        scores[read[0], read[1]] = -torch.inf
        best, columns = _best(scores, k)
        return Ranked(self.articles[columns], best)

    @cached_property
    def _shortlister(self) -> "Shortlister":
        from fum_model.kernels.shortlist import Shortlister

        return Shortlister(self.vectors)


class Pool:
    """Candidates that all users share. With a cap, no category gets more than `cap` places."""

    def __init__(self, articles: Tensor, vectors: Tensor, categories: Tensor, cap: int | None):
        """`vectors` and `categories` cover the whole catalogue; `articles` picks from them."""
        self.vectors, self.categories, self.cap = vectors, categories, cap
        groups = [articles]
        if cap:
            groups = [articles[categories[articles] == c] for c in categories[articles].unique()]
        self.blocks = [
            Block(rows, vectors[rows])
            for group in groups
            for rows in group.split(BLOCK)
            if len(rows)
        ]

    def top(self, users: Tensor, k: int, read: Tensor, listed: Tensor) -> Ranked:
        """`read` [2, n] holds (user, article) pairs to leave out, `listed` pairs to add.

        `listed` is sorted by user, and holds nothing that is read or in the pool.
        """
        found = [self._listed(users, listed)]
        for block in self.blocks:
            found += block.leaders(users, min(k, self.cap or k), read)
        articles, scores = (torch.cat(part, 1) for part in zip(*found, strict=True))
        articles, order = articles.sort(1)
        ranked = _by_score(Ranked(articles, scores.gather(1, order)))
        if self.cap:
            over = _earlier_of_kind(self.categories[ranked.articles]) >= self.cap
            over &= ranked.scores > -torch.inf
            ranked = _by_score(Ranked(ranked.articles, ranked.scores.masked_fill(over, -torch.inf)))
        return Ranked(ranked.articles[:, :k], ranked.scores[:, :k])

    def _listed(self, users: Tensor, listed: Tensor) -> Ranked:
        own = Segments(torch.bincount(listed[0], minlength=len(users)))
        scores = users.new_full((len(users), int(own.lengths.max())), -torch.inf)
        scores[own.owner, own.position] = (users[listed[0]] * self.vectors[listed[1]]).sum(1)
        return Ranked(own.pad(listed[1], scores.shape[1]), scores)


def _best(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k best of each row and their columns, in any order."""
    users, width = scores.shape
    if width <= k:
        return scores, torch.arange(width, device=scores.device).expand(users, -1)
    columns = _leading(scores, k + 1)
    best, chosen = scores.gather(1, columns).sort(descending=True)
    tied = (best[:, k] == best[:, k - 1]) & (best[:, k] > -torch.inf)
    best, columns = best[:, :k], columns.gather(1, chosen[:, :k])
    if tied.any():  # `topk` breaks ties at random
        exact = scores[tied].sort(dim=1, descending=True, stable=True)
        best[tied], columns[tied] = exact.values[:, :k], exact.indices[:, :k]
    return best, columns


def _leading(scores: Tensor, k: int) -> Tensor:
    """The columns of the k best. They lie in the k groups with the best maxima, or in none."""
    users, width = scores.shape
    groups = width // GROUP
    if groups < 2 * k:
        return scores.topk(k, sorted=False).indices
    every = torch.arange(width, device=scores.device)
    maxima = scores[:, : groups * GROUP].unflatten(1, (GROUP, groups)).amax(1)
    members = _leading(maxima, k)[:, :, None] + every[:GROUP] * groups
    columns = torch.cat([members.flatten(1), every[groups * GROUP :].expand(users, -1)], 1)
    return columns.gather(1, scores.gather(1, columns).topk(k, sorted=False).indices)


def _by_score(ranked: Ranked) -> Ranked:
    scores, order = ranked.scores.sort(dim=1, descending=True, stable=True)
    return Ranked(ranked.articles.gather(1, order), scores)


def _earlier_of_kind(kinds: Tensor) -> Tensor:
    """For each place, how many earlier places of its row hold the same kind."""
    ordered, order = kinds.sort(dim=1, stable=True)
    places = torch.arange(kinds.shape[1], device=kinds.device)
    return torch.empty_like(order).scatter_(1, order, places - torch.searchsorted(ordered, ordered))
