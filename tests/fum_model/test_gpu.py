"""A GPU against the CPU. These need no Spark: `pytest --noconftest tests/fum_model/test_gpu.py`."""

import copy

import numpy as np
import pytest
import torch
import torch.distributed as dist

from fum_model.config import FitConfig
from fum_model.objective import Objective
from fum_model.topk import Pool
from fum_model.training import Course, fit
from jobs.experiment import MODELS
from tests.fum_model.made_up import (
    ARTICLES,
    PAPER_SHAPE,
    PAPER_SIZES,
    PLAIN,
    catalogue_of,
    examples_of,
    model_of,
    ranker_of,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SETTINGS = MODELS | {"paper": {"shape": PAPER_SHAPE} | PLAIN | PAPER_SIZES}
CONFIG = FitConfig(batch=8, max_steps=4, checkpoint_steps=2)
EXAMPLES = 10**9  # or the penalty on random weights would hide the rest of the loss


@pytest.fixture(params=SETTINGS)
def model(request):
    return model_of(**SETTINGS[request.param])


def data(model):
    rng = np.random.default_rng(0)
    return catalogue_of(rng, model.shape), examples_of(rng, 40, model.shape)


def course_of(model):
    catalogue, examples = data(model)
    return Course(catalogue, lambda seed: [examples], EXAMPLES, 10**12)


def error(actual, expected):
    actual, expected = (torch.as_tensor(x).cpu() for x in (actual, expected))
    return float((actual - expected).norm() / expected.norm())


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def loss_and_gradient(model):
    catalogue, batch = data(model)
    loss = Objective(model, catalogue, model.describe(catalogue), CONFIG, EXAMPLES)(batch)
    found = torch.autograd.grad(loss.sum(), list(model.parameters()), materialize_grads=True)
    return loss.detach(), torch.cat([gradient.flatten() for gradient in found])


def scores(model):
    catalogue, batch = data(model)
    shown, lengths = np.tile(np.arange(ARTICLES), 40), np.full(40, ARTICLES)
    return ranker_of(model, catalogue).rerank(batch["history"], batch["as_of"], shown, lengths)


def test_in_float32_losses_and_gradients_are_the_cpus(model):
    expected = loss_and_gradient(model.train())
    assert max(map(error, loss_and_gradient(model.cuda()), expected)) < 1e-3


def test_in_bf16_scores_are_near_the_cpus(model):
    expected = scores(model)
    assert error(scores(model.cuda()), expected) < 0.02


def test_training_follows_the_cpus(model):
    on_gpu = copy.deepcopy(model).cuda()
    assert error(*(fit(m, course_of(m), CONFIG).losses for m in (on_gpu, model))) < 0.02


def test_a_resumed_run_ends_like_an_unbroken_one():
    unbroken, resumed, states = model_of(dropout=0.2).cuda(), model_of(dropout=0.2).cuda(), []
    start, config = weights(unbroken), CONFIG.model_copy(update={"head_epochs": 0})
    fit(unbroken, course_of(unbroken), config, None, lambda s: states.append(copy.deepcopy(s)))
    fit(resumed, course_of(resumed), config, states[0])
    assert error(weights(resumed) - start, weights(unbroken) - start) < 0.05


def test_a_rank_trains_through_nccl():
    alone, rank = model_of().cuda(), model_of().cuda()
    expected = fit(alone, course_of(alone), CONFIG).losses
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert error(fit(rank, course_of(rank), CONFIG).losses, expected) < 0.01
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("cap", [None, 20])
def test_lists_are_the_cpus(cap):
    """Whole-number vectors make scores exact, and ties common."""
    torch.manual_seed(0)
    users, vectors = (torch.randint(-9, 9, (n, 4)).float() for n in (30, 40_000))
    categories = torch.randint(5, (len(vectors),))
    read = torch.stack([torch.arange(30), (users @ vectors[100:].T).argmax(1) + 100])
    listed = torch.stack([torch.arange(30), torch.randint(100, (30,))])

    def lists(device):
        pool = Pool(*(x.to(device) for x in (torch.arange(100, 40_000), vectors, categories)), cap)
        return [
            x.tolist() for x in pool.top(users.to(device), 50, read.to(device), listed.to(device))
        ]

    assert lists("cuda") == lists("cpu")
