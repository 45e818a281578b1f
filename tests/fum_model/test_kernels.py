"""The fast forms of plain operations, against PyTorch's own."""

import platform
import threading

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from fum_model.attention import mix
from fum_model.dropout import Dropout
from fum_model.kernels.linear import linear
from fum_model.lookups import add_onto, dots, gates
from fum_model.packing import Segments
from fum_model.products import Avx2, OneDnn, product
from fum_model.threads import share_out


@pytest.fixture
def three_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("library", [Avx2, OneDnn][: 1 + (platform.machine() == "x86_64")])
@pytest.mark.parametrize("rows", [(67,), (9, 70), (1024,), (2500,), (11_001,)])
@pytest.mark.parametrize("biased", [False, True])
def test_large_products_and_their_gradients_are_those_of_linear(library, rows, biased, monkeypatch):
    monkeypatch.setattr("fum_model.products.LIBRARY", library())
    monkeypatch.setattr("fum_model.hardware._COMPILED_FROM", 0)
    torch.manual_seed(0)
    shapes = [(*rows, 200), (300, 200), (300,)][: 2 + biased]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    ours, theirs = product(*inputs), F.linear(*inputs)
    pull = torch.randn_like(ours) / 100
    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert_close(
        *(torch.autograd.grad(y, inputs, pull) for y in (ours, theirs)), atol=1e-4, rtol=1e-4
    )


@pytest.fixture
def both_ways(monkeypatch, three_threads):
    """Checks a compiled operation against PyTorch's form, and that threads change no bit of it."""
    monkeypatch.setattr("fum_model.kernels.running.WORK_FOR_A_THREAD", 1)
    torch.manual_seed(0)

    def run(operation, inputs, compiled_from, threads):
        monkeypatch.setattr("fum_model.hardware._COMPILED_FROM", compiled_from)
        torch.set_num_threads(threads)
        result = operation(*inputs)
        pull = torch.linspace(-1, 1, result.numel()).view_as(result)
        return type(result.grad_fn).__name__, (result, *torch.autograd.grad(result, inputs, pull))

    def check(operation, *shapes, spread=1):
        inputs = [(spread * torch.randn(shape)).requires_grad_() for shape in shapes]
        ways = (run(operation, inputs, *way) for way in ((2**62, 1), (1, 1), (1, 3)))
        (plain_name, plain), (name, alone), (_, shared) = ways
        assert name != plain_name
        assert_close(alone, plain, atol=1e-4 * spread**2, rtol=1e-4)
        assert_close(shared, alone, atol=0, rtol=0)

    return check


@pytest.mark.parametrize("outputs", [16, 17, 24, 25, 200, 431])
@pytest.mark.parametrize(("rows", "inputs"), [(1, 1), (5, 400), (6, 37), (43, 401), (20, 1203)])
def test_compiled_linear(rows, inputs, outputs, monkeypatch, three_threads):
    """Small whole numbers make every sum exact."""
    monkeypatch.setattr("fum_model.kernels.running.WORK_FOR_A_THREAD", 1)
    torch.manual_seed(0)
    shapes = (rows, inputs), (inputs, outputs), (outputs,)
    x, turned, bias = (torch.randint(-9, 9, shape).float() for shape in shapes)
    assert torch.equal(linear(x, turned.T, bias), x @ turned + bias)
    assert torch.equal(linear(x, turned.T, None), x @ turned)


@pytest.mark.parametrize("weight", [(15, 8), (16, 9)])
def test_compiled_linear_refuses_a_weight_that_it_would_read_beyond(weight):
    with pytest.raises(ValueError, match="cannot multiply"):
        linear(torch.ones(6, 8), torch.ones(weight), None)


@pytest.mark.parametrize(("head", "spread"), [(20, 1), (20, 8), (16, 1), (32, 1)])
def test_compiled_attention(both_ways, head, spread):
    sequences = Segments(torch.tensor([1, 50, 0, 5, 16, 17, 2]))
    rows = torch.randint(30, (91,))
    both_ways(lambda table: mix(table, rows, sequences, 4), (30, 3 * 4 * head), spread=spread)


@pytest.mark.parametrize(("width", "heads"), [(400, 1), (400, 20), (400, 400), (64, 2), (3, 1)])
def test_compiled_sums_and_dots(both_ways, width, heads):
    rows, others = torch.randint(30, (100,)), torch.randint(17, (100,))
    tables = (30, width), (17, width)
    both_ways(lambda a, b, w: add_onto(a.clone(), rows, b, others, w), *tables, (100, heads))
    both_ways(lambda a, b: add_onto(a.clone(), rows, b, others), *tables)
    both_ways(lambda a, b: dots(a, rows, b, others, heads), *tables)


@pytest.mark.parametrize(("width", "terms", "spread"), [(200, 2, 1), (200, 1, 100), (32, 1, 1)])
def test_compiled_gates(both_ways, width, terms, spread):
    rows, weight = torch.randint(30, (100, terms)), (1, width)
    both_ways(lambda table, w: gates(spread * table, rows, w), (30, width), weight)


def test_compiled_operations_pass_on_a_nan_and_refuse_a_row_outside_the_table(monkeypatch):
    monkeypatch.setattr("fum_model.hardware._COMPILED_FROM", 1)
    table, pairs = torch.ones(4, 48), Segments(torch.tensor([2, 2]))
    table[0, 0] = torch.nan
    for operation in (
        lambda rows: mix(table, rows, pairs, 1),
        lambda rows: gates(table, rows[:, None], torch.ones(1, 48)),
        lambda rows: dots(table, rows, table, pairs.rows, 1),
        lambda rows: add_onto(torch.zeros(4, 48), pairs.rows, table, rows),
    ):
        assert operation(pairs.rows).isnan().any(1).tolist() == [True, False, False, False]
        for shift in (-1, 1):
            with pytest.raises(IndexError):
                operation(pairs.rows + shift)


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


@pytest.mark.parametrize("parts", [1, 2, 7])
def test_each_part_runs_once_and_an_error_reaches_the_caller(parts):
    done = []
    share_out(done.append, parts)
    assert sorted(done) == list(range(parts))
    with pytest.raises(ZeroDivisionError):
        share_out(lambda part: 1 / (parts - 1 - part), parts)


@pytest.mark.skipif(platform.system() != "Linux", reason="needs PyTorch's build with OpenMP")
@pytest.mark.usefixtures("three_threads")
def test_parts_run_side_by_side():
    meeting, arrivals = threading.Barrier(2), []
    share_out(lambda part: arrivals.append(meeting.wait(60)), 2)
    assert sorted(arrivals) == [0, 1]
