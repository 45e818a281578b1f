"""The part of the score that comes from an article's views, clicks and age."""

import torch
from torch import Tensor, nn

from fum_model.packing import Segments
from fum_model.similarity import AGREEMENTS, MARKS
from fum_model.timeline import FEATURES

WIDTH, HIDDEN = 4, 64
TRUST_AT_START, TRUST_PACE = (1.0, 0.5), 0.5
MARK_SCALE = 2.0


class Statistics(nn.Module):
    """A few numbers learned from an article's statistics, and each user's weights for them.

    A click needs the article to be shown, then chosen. `appeal` models the choice. `exposure`
    models being shown, so it counts when ranking a pool and not when reranking an impression.

    With an audience, `appeal` also reads the similarity's agreements and topic marks.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, audience: bool) -> None:
        super().__init__()
        measures = FEATURES + AGREEMENTS * audience
        self.register_buffer("mean", torch.zeros(measures))
        self.register_buffer("deviation", torch.ones(measures))
        self.appeal = _perceptron(measures + MARKS * audience, WIDTH + 2)
        self.exposure = _perceptron(FEATURES, WIDTH)
        self.taste = nn.Linear(2, WIDTH)
        self.reread = nn.Parameter(torch.zeros(1))

    def calibrate(self, measures: Tensor) -> None:
        self.mean.copy_(measures.mean(0))
        self.deviation.copy_(measures.std(0, correction=0).clamp_min(0.01))

    def articles(self, measures: Tensor, marks: Tensor, pool: bool) -> tuple[Tensor, Tensor]:
        """Those numbers, and how far to trust the article's [text, audience] in the similarity."""
        scaled = ((measures - self.mean) / self.deviation).clamp(-8, 8)
        appeal = self.appeal(torch.cat([scaled, MARK_SCALE * marks], -1)).float()
        numbers, trust = (appeal.detach() if pool else appeal).split([WIDTH, 2], -1)
        trust = trust.new_tensor(TRUST_AT_START) + TRUST_PACE * trust
        return numbers + self.exposure(scaled[..., :FEATURES]) if pool else numbers, trust

    def if_read(self, histories: Tensor, shown: Tensor) -> Tensor:
        """What a shown article [n, m] loses by being in the history [n, length] already.

        A list never holds such an article, so this counts only within impressions.
        """
        return 3 * self.reread * (shown[:, :, None] == histories[:, None]).any(2)

    def forward(self, users: Segments) -> Tensor:
        traits = torch.stack([users.lengths.log1p() / 4, (users.lengths == 0).float()], 1)
        return self.taste(traits).float()


def _perceptron(inputs: int, outputs: int) -> nn.Sequential:
    last = nn.Linear(HIDDEN, outputs, bias=False)
    nn.init.zeros_(last.weight)
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU(), last
    )
