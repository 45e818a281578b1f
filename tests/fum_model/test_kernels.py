"""The fast forms of plain operations, against PyTorch's own."""

import platform

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from fum_model.dropout import Dropout
from fum_model.hardware import product
from fum_model.mixing import mix
from fum_model.packing import Segments


@pytest.mark.parametrize("rows", [(9, 70), (1024,), (2500,), (11_001,)])
@pytest.mark.parametrize("biased", [False, True])
def test_large_products_and_their_gradients_are_those_of_linear(rows, biased, monkeypatch):
    monkeypatch.setattr("fum_model.hardware._ONEDNN", platform.machine() == "x86_64")
    torch.manual_seed(0)
    shapes = [(*rows, 200), (300, 200), (300,)][: 2 + biased]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    ours, theirs = product(*inputs), F.linear(*inputs)
    pull = torch.randn_like(ours) / 100
    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert_close(
        *(torch.autograd.grad(y, inputs, pull) for y in (ours, theirs)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("sequences", [1, 3])
def test_self_attention_over_a_table_and_its_gradient_are_pytorchs(sequences):
    torch.manual_seed(0)
    table = torch.randn(9, 2 * 3 * 4, requires_grad=True)
    groups = [torch.randint(9, (sequences, length)) for length in (1, 5, 16, 23)]

    def plain(rows):
        q, k, v = table[rows].unflatten(2, (2, 3, 4)).permute(3, 0, 2, 1, 4)
        return F.scaled_dot_product_attention(q, k, v, scale=1).transpose(1, 2).reshape(-1, 8)

    ours, theirs = mix(table, groups, heads=2), torch.cat([plain(rows) for rows in groups])
    pull = torch.randn_like(ours)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(y, table, pull) for y in (ours, theirs)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("shift", [0, -25, 25, -500, 500])
def test_a_softmax_by_segment_holds_for_logits_of_any_size(shift):
    torch.manual_seed(0)
    logits = (torch.randn(9, 2) + shift).requires_grad_()
    weights, log_mass = Segments(torch.tensor([4, 0, 5])).softmax(logits)
    expected = torch.cat([part.softmax(0) for part in logits.split([4, 5])])
    assert_close(weights, expected)
    assert_close(log_mass[2], logits[4:].logsumexp(0))
    assert_close(*(torch.autograd.grad(w.square().sum(), logits) for w in (weights, expected)))


@pytest.mark.parametrize("share", [0.05, 0.2, 0.7])
def test_dropout_drops_its_share_of_every_column_and_keeps_the_mean(share):
    torch.manual_seed(0)
    ones = torch.ones(40_001, 4)
    dropped = Dropout(share)(ones)
    assert_close((dropped == 0).float().mean(0), torch.full((4,), share), atol=0.01, rtol=0)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert torch.equal(Dropout(share).eval()(ones), ones)
