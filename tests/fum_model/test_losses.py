import pytest
import torch

from fum_model.losses import LOSSES, MISORDER_WEIGHT, SOFTMAX_WEIGHT, auc, softmax


@pytest.mark.parametrize("loss", LOSSES.values())
def test_padding_does_not_count_and_a_higher_click_costs_less(loss):
    scores = torch.tensor([[0.5, 1.0, -1.0, 50.0], [0.6, 1.0, -1.0, -50.0]])
    real = torch.tensor([True, True, True, False]).expand(2, 4)
    padded = loss(scores, real)
    torch.testing.assert_close(padded, loss(scores[:, :3], real[:, :3]))
    assert padded[1] < padded[0]
    assert loss(scores[:, :2], real[:, 2:]).tolist() == [0, 0]


def test_the_auc_loss_counts_the_share_of_pairs_out_of_order():
    scores, real = torch.tensor([[0.0, 20, -20, -20, -20]]), torch.ones(1, 5, dtype=torch.bool)
    share = (auc(scores, real) - SOFTMAX_WEIGHT * softmax(scores, real)) / MISORDER_WEIGHT
    assert share.item() == pytest.approx(0.25)
