"""What the `default` preset adds to FUM's score. Each part is itself a dot product."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fum_model.config import Shape
from fum_model.hardware import product
from fum_model.packing import Segments
from fum_model.timeline import FEATURES

SENTENCE_WIDTH, STATISTICS_WIDTH = 128, 4


class Similarity(nn.Module):
    """The mean frozen sentence vector of the history, times the candidate's.

    `prior` joins every user's vector: it is what readers like in general, and it ranks articles
    that are too new to have statistics.
    """

    centre: Tensor
    basis: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.width = min(SENTENCE_WIDTH, shape.sentence_width)
        self.register_buffer("centre", torch.zeros(shape.sentence_width))
        self.register_buffer("basis", torch.eye(self.width, shape.sentence_width))
        self.log_scale = nn.Parameter(torch.zeros(2))  # a constant, and the power of the length
        self.recency = nn.Parameter(torch.zeros(1))
        self.prior = nn.Parameter(torch.zeros(self.width))

    def calibrate(self, sentences: Tensor) -> None:
        """Keep the main directions in which articles differ, the stronger ones a little longer."""
        self.centre.copy_(sentences.float().mean(0))
        centred = sentences.float() - self.centre
        variance, directions = torch.linalg.eigh((centred.T @ centred).double())
        self.basis.copy_((directions * variance.clamp_min(0) ** 0.25).T[-self.width :])

    def articles(self, sentences: Tensor) -> Tensor:
        return F.normalize(product(sentences.float() - self.centre, self.basis))

    def general_taste(self) -> Tensor:
        return 0.3 * self.prior  # learned more slowly than the other weights

    def weights(self, users: Segments) -> Tensor:
        """How much each click counts, by its position and the history's length."""
        share = users.softmax(-self.recency * users.position[:, None].log1p())[0][:, 0]
        length = users.spread(users.lengths).log()
        return share * (self.log_scale[0] + (0.5 + self.log_scale[1]) * length + 0.5).exp()

    def forward(self, vectors: Tensor, clicks: Tensor, users: Segments) -> Tensor:
        return self.general_taste() + users.sum_from(vectors, clicks[:, None], self.weights(users))


class Statistics(nn.Module):
    """A few numbers learned from an article's statistics, and each user's weights for them.

    A click needs the article to be shown, then chosen. `appeal` models the choice. `exposure`
    models being shown, so it counts when ranking a pool and not when reranking an impression.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(FEATURES))
        self.register_buffer("deviation", torch.ones(FEATURES))
        self.appeal, self.exposure = _perceptron(), _perceptron()
        self.taste = nn.Linear(2, STATISTICS_WIDTH)
        self.reread = nn.Parameter(torch.zeros(1))

    def calibrate(self, features: Tensor) -> None:
        self.mean.copy_(features.mean(0))
        self.deviation.copy_(features.std(0, correction=0).clamp_min(0.01))

    def articles(self, features: Tensor, pool: bool) -> Tensor:
        scaled = ((features - self.mean) / self.deviation).clamp(-8, 8)
        appeal = self.appeal(scaled).float()
        return appeal.detach() + self.exposure(scaled) if pool else appeal

    def if_read(self, histories: Tensor, shown: Tensor) -> Tensor:
        """What a shown article [n, m] loses by being in the history [n, length] already.

        A list never holds such an article, so this counts only within impressions.
        """
        return 3 * self.reread * (shown[:, :, None] == histories[:, None]).any(2)

    def forward(self, users: Segments) -> Tensor:
        traits = torch.stack([users.lengths.log1p() / 4, (users.lengths == 0).float()], 1)
        return self.taste(traits).float()


def _perceptron() -> nn.Sequential:
    last = nn.Linear(32, STATISTICS_WIDTH, bias=False)
    nn.init.zeros_(last.weight)
    return nn.Sequential(nn.Linear(FEATURES, 32), nn.SiLU(), last)
