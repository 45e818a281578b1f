"""The frozen similarity of an article to all that a user has read. docs/model.md has the method."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fum_model.config import Shape
from fum_model.packing import Segments
from fum_model.products import product

WIDTH, TOPICS, TOPIC_WEIGHT = 64, 256, 0.3
RIDGE = 0.008  # a direction with less variance than this is mostly noise
FLOOR = 0.005  # the loyalty that every direction is granted
DOUBT = 1000  # measured on this many reads, a loyalty counts half
LOYALTY_SCALE, TASTE_SCALE = 1.5, 0.1875
MARKS, AGREEMENTS = 24, 3  # the widths of what the statistics' network is told


class Similarity(nn.Module):
    """An article's traits are its sentence vector and its topic words.

    `basis` holds the directions among traits that readers keep to, and `loyalty` the correlation,
    along each, of two reads by one user. `prior` joins every user's vector: it is what readers
    like in general, and it ranks articles that are too new to have statistics.
    """

    topics: Tensor
    sentence_centre: Tensor
    centre: Tensor
    basis: Tensor
    loyalty: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.topic_slots, traits = shape.lengths[0], shape.sentence_width + TOPICS
        self.register_buffer("topics", torch.arange(1, TOPICS + 1))
        self.register_buffer("sentence_centre", torch.zeros(shape.sentence_width))
        self.register_buffer("centre", torch.zeros(traits))
        self.register_buffer("basis", torch.eye(WIDTH, traits))
        self.register_buffer("loyalty", torch.full((WIDTH,), FLOOR))
        self.log_scale = nn.Parameter(torch.zeros(1))
        self.prior = nn.Parameter(torch.zeros(WIDTH))

    def marks(self, tokens: Tensor, count: int = MARKS) -> Tensor:
        """Which of the commonest topic words each article has: [articles, count]."""
        return (tokens[:, : self.topic_slots, None] == self.topics[:count]).any(1)

    def _traits(self, tokens: Tensor, sentences: Tensor) -> Tensor:
        meaning = F.normalize(sentences.float() - self.sentence_centre)
        return torch.cat([meaning, TOPIC_WEIGHT * self.marks(tokens, TOPICS)], 1)

    def calibrate(self, tokens: Tensor, sentences: Tensor, clicks: Tensor, users: Segments) -> None:
        """Fit the directions to these users' reads, in closed form.

        They maximize the covariance of two reads by one user, over the variance of any read.
        Where there are too few reads to tell, they are the principal components.
        """
        reads = torch.bincount(clicks, minlength=len(tokens)) + 1 / len(tokens)
        share = reads / reads.sum()
        words = tokens[:, : self.topic_slots]
        use = torch.bincount(words.flatten(), reads.sqrt().repeat_interleave(self.topic_slots))
        use = F.pad(use[1:], (0, TOPICS))
        self.topics.copy_(use.argsort(descending=True, stable=True)[:TOPICS] + 1)
        self.sentence_centre.copy_(sentences.float().mean(0))
        traits = self._traits(tokens, sentences)
        self.centre.copy_(share @ traits)
        traits -= self.centre

        def second_moment(rows: Tensor, weights: Tensor) -> Tensor:
            return product((rows * weights[:, None]).T, rows.T).double()

        # Each read is paired with the mean of its user's other reads.
        others = (users.lengths > 1) / (users.lengths - 1).clamp_min(1)
        with_itself = torch.bincount(clicks, users.spread(others), len(tokens))
        sums = users.sum_from(traits, clicks[:, None])
        shared = second_moment(sums, others) - second_moment(traits, with_itself)
        total = second_moment(traits, share)
        shared = shared / (len(clicks) + DOUBT) + FLOOR * total
        whiten = torch.linalg.cholesky(total + RIDGE * torch.eye(len(total))).inverse()
        loyalty, directions = torch.linalg.eigh(whiten @ shared @ whiten.T)
        self.basis.copy_(directions.T[-WIDTH:] @ whiten)
        self.loyalty.copy_(LOYALTY_SCALE * loyalty[-WIDTH:].clamp_min(0))

    def articles(self, tokens: Tensor, sentences: Tensor) -> Tensor:
        """Vectors are brought halfway to one length, so that no unusual article dominates."""
        vectors = product(self._traits(tokens, sentences) - self.centre, self.basis)
        return vectors / (vectors.square() @ self.loyalty).clamp_min(1e-4)[:, None] ** 0.25

    def agreements(self, vectors: Tensor, tastes: Tensor) -> Tensor:
        """How distinctive articles are, how distinctive their audiences, and how alike the two."""
        products = vectors * vectors, tastes * tastes, vectors * tastes
        return torch.stack([(each * self.loyalty).sum(-1) for each in products], -1)

    def general_taste(self) -> Tensor:
        return TASTE_SCALE * self.prior

    def as_article(self, vectors: Tensor, clicks: Tensor, users: Segments) -> Tensor:
        """Each user's reads, summed into something of an article's scale: [users, WIDTH]."""
        return users.sum_from(vectors, clicks[:, None]) * self.damping(users)

    def damping(self, users: Segments) -> Tensor:
        """A few reads say little where loyalty is low; with many, the sum becomes their mean."""
        return 1 / (1 + users.lengths[:, None] * self.loyalty)

    def weights(self) -> Tensor:
        return self.log_scale.exp() * self.loyalty

    def forward(self, vectors: Tensor, clicks: Tensor, users: Segments) -> Tensor:
        return self.general_taste() + self.as_article(vectors, clicks, users) * self.weights()
